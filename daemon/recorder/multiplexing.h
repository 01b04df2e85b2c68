/*
 * Compensates for the time that a hardware event was not scheduled on the PMU. When more events are
 * open than the PMU has counters, the kernel rotates them, so each counts only part of the time.
 */
#ifndef MULTIPLEXING_H
#define MULTIPLEXING_H
#include "daemon/ipc/perf_event_set.h"

struct segment_output;

/* The scheduling statistics of one event on one CPU. */
struct event_schedule {
	uint64_t running_ns, reference_ns; /* the totals when @scale was last updated */
	double scale;			   /* 0 until it has been measured */
};

struct cpu_schedules {
	struct event_schedule events[STORE_EVENTS_MAX];
};

/* A zero-initialized struct gives every event a scale of 1. */
struct multiplexing {
	ARRAY(struct cpu_schedules) cpus; /* by CPU number */
	int64_t first_update_ns, last_update_ns;
};

/*
 * Read the hardware events of @perf_events and update their scales, at most once per update
 * interval. Call it before draining the ring buffers. Adds a diagnostic to @output for each
 * scaled event.
 */
void multiplexing_update(struct multiplexing *multiplexing, const struct perf_events *perf_events,
			 int64_t now_ns, struct segment_output *output);

/* Return the factor, at least 1, for the weight of a sample of the event @event_index on @cpu. */
static inline double multiplexing_get_scale(const struct multiplexing *multiplexing, uint32_t cpu,
					    uint32_t event_index)
{
	if (cpu >= multiplexing->cpus.count)
		return 1;
	return MAX(multiplexing->cpus.items[cpu].events[event_index].scale, 1);
}

#endif
