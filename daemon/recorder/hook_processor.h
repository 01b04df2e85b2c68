/*
 * Dispatches the events of the hook ring to the wait processor and the memory tracker, and adjusts
 * the hooks' sampling to the daemon's cost.
 */
#ifndef HOOK_PROCESSOR_H
#define HOOK_PROCESSOR_H
#include "daemon/ipc/hook_maps.h"
#include "daemon/recorder/hook_ring.h"
#include "daemon/recorder/memory_tracker.h"
#include "daemon/recorder/wait_processor.h"

/* Zero-initialize it. Unless it is started, it does nothing. */
struct hook_processor {
	volatile struct hook_control *control; /* NULL if no hook is attached */
	struct hook_ring ring;
	struct ringbuf watermark;
	struct hook_stacks stacks;
	struct wait_processor waits;

	uint64_t lost_count;
	unsigned long cycle_position; /* of the ring, after the last poll cycle */
	int64_t busy_ns; /* the wall time spent on events since the last update of @subsampler */
	int64_t event_cpu_ns; /* the estimated sum of the recorder's CPU time for events and sweeps
			       */

	struct subsampler subsampler;
	bool has_overflowed;	 /* since the last update of @subsampler */
	int64_t counted_hook_ns; /* the part of the hooks' CPU time that @subsampler has seen */
};

/* Map @maps, and record their events through @processor from now on. Returns 0 or -errno. */
int hook_processor_start(struct hook_processor *hooks, struct sample_processor *processor,
			 const struct hook_maps *maps, struct error *err);
void hook_processor_free(struct hook_processor *hooks);

/*
 * Process the next event, unless it is later than @time, and return whether there was one. @memory
 * receives the memory events, and may be NULL.
 */
bool hook_processor_handle_next_event(struct hook_processor *hooks, struct memory_tracker *memory,
				      int64_t time);

/* Call after the events of each poll cycle. */
void hook_processor_end_cycle(struct hook_processor *hooks, struct memory_tracker *memory);

/*
 * Adjust the thinning to the daemon's cost, for which @recorder_cpu_ns is the CPU time of the
 * recorder's thread. Call it about once per second. Returns the part of @recorder_cpu_ns that was
 * not spent on the hooks' events.
 */
int64_t hook_processor_update_thinning(struct hook_processor *hooks, int64_t recorder_cpu_ns);

#endif
