/* The layout of the records in the perf ring buffers, and the events that they come from. */
#ifndef RING_SOURCES_H
#define RING_SOURCES_H
#include <linux/perf_event.h>

#include "daemon/ipc/event.h"
#include "libdb/format/model.h"
#include "libutil/map.h"

/* A sample starts with the identifier; other records end in pid and tid, time, identifier. */
#define RING_COMMON_FIELDS (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)
#define RING_SOURCE_STACK_CAPTURE UINT64_MAX

/*
 * The role of a perf event in sampling one event. The first two values are also the timer indexes
 * of a clock event.
 */
enum source_kind {
	SOURCE_SAMPLER,
	SOURCE_SECOND_TIMER,
	SOURCE_BLOCKED_SAMPLES, /* see bpf/blocked_samples.h */
	SOURCE_TIME_REFERENCE,	/* see multiplexing.h */
	SOURCE_TASK_TIME,	/* see perf_events_estimate_sample_count() */
};

/* A source combines an event's index with a source_kind, and is never 0. */
static inline uint64_t source_make(uint32_t event_index, enum source_kind kind)
{
	return (uint64_t)kind << 32 | (event_index + 1);
}

/*
 * Return the event index of @source; at least STORE_EVENTS_MAX if @source is 0 or
 * RING_SOURCE_STACK_CAPTURE.
 */
static inline uint32_t source_get_event(uint64_t source)
{
	return (uint32_t)source - 1;
}

static inline enum source_kind source_get_kind(uint64_t source)
{
	return source >> 32;
}

/* Maps the identifiers in records to sources, and describes how each event is sampled. */
struct ring_sources {
	struct map by_id; /* perf event id -> source, or RING_SOURCE_STACK_CAPTURE */
	uint64_t sample_types[STORE_EVENTS_MAX]; /* each event's sample_type */
	/* The CPU time in ns between two samples of each timer, as configured; 0 if unknown. */
	uint64_t intervals[STORE_EVENTS_MAX][CLOCK_TIMER_COUNT];
	/* The following masks have one bit per event index. */
	/* Clock events that cover user and kernel code and have only per-task timers. */
	uint32_t task_timer_mask;
	uint32_t kernel_only_mask;
	/* Without PERF_FORMAT_LOST, the count of lost samples includes records of other types. */
	bool has_inexact_loss_count;
};

#endif
