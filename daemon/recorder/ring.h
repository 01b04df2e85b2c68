/*
 * Reads one CPU's perf ring buffer without copying. In each poll cycle, call ring_update_head(),
 * then alternate ring_peek_record() and ring_read_record(). ring_release_record() returns each
 * record's space to the kernel.
 */
#ifndef RING_H
#define RING_H
#include <linux/perf_event.h>

#include "daemon/ipc/ring_sources.h"
#include "daemon/target/sample.h"
#include "libutil/cursor.h"
#include "libutil/map.h"

struct ring {
	struct perf_event_mmap_page *control;
	const uint8_t *data;
	size_t size; /* a power of two */
	uint32_t cpu;
	const struct ring_sources *sources;

	uint64_t head, tail, prefetch_position;
	uint64_t change_scan_position; /* see ring_scan_task_changes() */
	uint64_t checkpoint;	       /* @tail at the last ring_set_checkpoint() */
	/*
	 * Set by ring_peek_record(): the position of the next record after any stack capture
	 * chunks, and its timestamp.
	 */
	uint64_t next_record;
	int64_t time;

	int64_t counted_until; /* every earlier sample was either read or counted as lost */
	int64_t throttled_since[STORE_EVENTS_MAX][CLOCK_TIMER_COUNT];
	/* Throttled time that is less than a period, and has not been counted as a sample yet. */
	uint64_t throttled_remainder_ns[STORE_EVENTS_MAX][CLOCK_TIMER_COUNT];
};

struct record {
	uint32_t type;
	uint16_t misc;
	uint32_t pid, tid; /* of the task that was running */
	int64_t time;
	struct cursor body;
	/* Valid for PERF_RECORD_SAMPLE. A malformed sample has @type 0. */
	struct sample sample;
	/* A contiguous copy of a record that wraps around the end of the ring buffer. */
	uint64_t unwrapped[65536 / 8];
};

/* Initialize @ring to read the ring buffer at @mapping: one control page, then @size data bytes. */
void ring_init(struct ring *ring, void *mapping, size_t size, uint32_t cpu,
	       const struct ring_sources *sources);

/* Load the kernel's write position, which makes newly written records readable. */
void ring_update_head(struct ring *ring);

/*
 * Return true if, at the last ring_update_head(), there may have been no space for another record.
 */
bool ring_is_full(const struct ring *ring);

void ring_set_checkpoint(struct ring *ring);

/* Like ring_is_full(), but as if no record had been released since ring_set_checkpoint(). */
bool ring_is_full_since_checkpoint(const struct ring *ring);

/* Add to @pids each process whose main thread has an exit record among the unread records. */
void ring_scan_pending_exits(const struct ring *ring, struct map *pids);

/*
 * Record in @times, by pid, the latest time of the unread fork, exec and exit records of processes,
 * including those written since ring_update_head(). The scan resumes at
 * @ring->change_scan_position. Returns false if records may have been lost.
 */
bool ring_scan_task_changes(struct ring *ring, struct map *times);

/* Return true if a complete record is available, and set @ring->time to its timestamp. */
bool ring_peek_record(struct ring *ring);

/* Return the PERF_RECORD_* type of the record that ring_peek_record() found. */
uint32_t ring_get_peeked_type(const struct ring *ring);

/*
 * Parse the record that ring_peek_record() found into @record, which is valid until
 * ring_release_record().
 */
void ring_read_record(struct ring *ring, struct record *record);
void ring_release_record(struct ring *ring);

#endif
