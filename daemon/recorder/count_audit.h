/*
 * Detects the samples that the kernel drops silently, by comparing an event's count with its
 * samples. It covers the events that run the stack capture program and are not clocks, whose
 * samples cannot be recovered while bpf_prog_active is set (bpf/blocked_samples.h).
 */
#ifndef COUNT_AUDIT_H
#define COUNT_AUDIT_H
#include "daemon/ipc/perf_event_set.h"

struct drain;

/* Totals since the event was opened, in samples. */
struct audit_totals {
	int64_t expected_count, missing_count;
};

struct event_audit {
	int64_t expected_count, lost_count; /* from the last read */
	struct audit_totals last_check, segment_start;
};

/* Zero-initialize it. */
struct count_audit {
	struct event_audit events[STORE_EVENTS_MAX];
	int64_t last_read_ns;
	uint32_t pending_mask; /* the events that were read in this poll cycle */
	bool has_baseline;
	uint32_t segment_generation;
};

/*
 * Read the counts of @perf_events, once per second or if @is_flushing is set. Call it before the
 * scheduler's now_ns is set, so that the poll cycle drains every sample that the counts include.
 */
void count_audit_begin_cycle(struct count_audit *audit, const struct perf_events *perf_events,
			     bool is_flushing);

/* Add a diagnostic for each event that lacks a significant part of its samples in the segment. */
void count_audit_end_cycle(struct count_audit *audit, const struct perf_events *perf_events,
			   const struct drain *drain);

#endif
