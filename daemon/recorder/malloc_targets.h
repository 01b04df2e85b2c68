/*
 * Finds the processes and the allocators that `--event malloc` probes, and has the broker attach
 * the probes. A process inherits its parent's probes, so it is probed before it is found here.
 */
#ifndef MALLOC_TARGETS_H
#define MALLOC_TARGETS_H
#include "daemon/ipc/recorder_setup.h"
#include "daemon/target/broker_client.h"
#include "daemon/target/process_table.h"
#include "libutil/error.h"

#define MALLOC_WARNINGS_MAX 16

/* Set the first three fields, and zero the rest. */
struct malloc_targets {
	const struct recorder_setup *setup;
	struct process_table *table;
	struct broker_client *broker;

	struct map processes;	     /* pid -> struct malloc_target */
	struct map inspected_images; /* the set of their hashes */
	int64_t last_listing_ns;
	bool has_allocator; /* some process has mapped a supported one */
	/* The last allocator that is not supported, and the last failure to attach a probe. */
	struct error allocator_error, probe_error;
	struct error warnings[MALLOC_WARNINGS_MAX];
	size_t warning_count, logged_count;
	uint32_t segment_generation; /* of the segment that has the logged warnings */
};

/*
 * Probe the present targets, if the recording has the event. Returns 0, or -errno if the recording
 * should not begin.
 */
[[nodiscard]] int malloc_targets_start(struct malloc_targets *targets, struct error *err);

/* Probe new processes and allocators. Call it after the records of each poll cycle. */
void malloc_targets_update(struct malloc_targets *targets);

#endif
