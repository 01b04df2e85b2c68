/*
 * Records memory: the usage of each target process, OOM kills, and the bytes that each stack has
 * acquired and released (libdb/format/memory.h).
 *
 * Times are in ns on CLOCK_MONOTONIC. Events must be supplied in timestamp order with the perf
 * records, so that a pid identifies the same address space as in the process table. A function
 * whose @tracker is NULL does nothing.
 */
#ifndef MEMORY_TRACKER_H
#define MEMORY_TRACKER_H
#include "daemon/recorder/memory_state.h"

/* The budget of live samples of each kind, over all processes. */
#define MEMORY_LIVE_SAMPLES_MAX 131072

struct memory_tracker;

struct memory_sample {
	int64_t time;
	uint32_t pid;
	uint64_t address; /* of a base page, or of an allocation */
	uint64_t weight_bytes;
	struct interned_stack stack; /* from sample_processor_intern_stack() */
};

/* The addresses of the process @pid from @start up to, but excluding, @end. */
struct memory_extent {
	uint32_t pid;
	uint64_t start, end;
};

struct oom_victim {
	int64_t time;
	uint32_t pid;
	struct memory_sizes sizes;
	const char *limit_cgroup; /* see struct oom_kill; the tracker copies it */
	uint64_t limit_bytes;
};

/* Return whether @run records anything that needs a tracker. */
bool memory_tracker_is_needed(const struct run_info *run);

/*
 * Create a tracker for the processes and the run of @processor. Samples of a kind are ignored
 * unless the run has both of its events. Returns NULL when out of memory.
 */
struct memory_tracker *memory_tracker_create(struct sample_processor *processor);
void memory_tracker_destroy(struct memory_tracker *tracker);

/* Add @sample. A live sample of @kind at the same address is released first. */
void memory_tracker_add_sample(struct memory_tracker *tracker, enum memory_kind kind,
			       const struct memory_sample *sample);

/*
 * Release the live samples of @kind in @extent. For an allocation, pass its first byte; a block
 * that was allocated after @time is kept.
 */
void memory_tracker_release_extent(struct memory_tracker *tracker, enum memory_kind kind,
				   const struct memory_extent *extent, int64_t time);

/*
 * Move the live samples of @kind in @extent so that it begins at @new_start, as mremap() does. The
 * live samples at the destination are released first.
 */
void memory_tracker_move_extent(struct memory_tracker *tracker, enum memory_kind kind,
				const struct memory_extent *extent, uint64_t new_start,
				int64_t time);

/* Releases of pages may have been lost, so compare all live samples with the page tables. */
void memory_tracker_handle_lost_events(struct memory_tracker *tracker);

/*
 * Return the power of two by which the caller multiplies the sampling period of @kind. It exceeds
 * 1 while the table of live samples is near its budget.
 */
uint32_t memory_tracker_get_period_factor(const struct memory_tracker *tracker,
					  enum memory_kind kind);

/*
 * Supply the kernel's counters @sizes of the process @pid at @time. The tracker reads them from
 * /proc too, but cannot do so for the last moment before an exit or exec.
 */
void memory_tracker_set_usage(struct memory_tracker *tracker, uint32_t pid,
			      const struct memory_sizes *sizes, int64_t time);

/* Store the OOM kill of @victim, which must be a target process. */
void memory_tracker_add_oom_kill(struct memory_tracker *tracker, const struct oom_victim *victim);

/* Do the periodic work that is due. Call it after the records of each poll cycle. */
void memory_tracker_end_cycle(struct memory_tracker *tracker);

/* Return the time at which memory_tracker_end_cycle() has work to do, or INT64_MAX. */
int64_t memory_tracker_get_deadline(const struct memory_tracker *tracker);

/* Measure the processes that may have changed, because a report will follow the next flush. */
void memory_tracker_prepare_flush(struct memory_tracker *tracker);

/* Add the buffered rows and records to the segment. Call it before each batch is finalized. */
void memory_tracker_flush(struct memory_tracker *tracker);

/* Copy what outlives the current segment. Call it before the segment's writer is destroyed. */
void memory_tracker_end_segment(struct memory_tracker *tracker);

/* Continue in the segment that began at @start_ns. */
void memory_tracker_begin_segment(struct memory_tracker *tracker, int64_t start_ns);

#endif
