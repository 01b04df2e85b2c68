/*
 * Beginning and ending the recorder's segments, and flushing their rows to the committer. All times
 * are in ns on CLOCK_MONOTONIC.
 */
#ifndef RECORDER_SEGMENTS_H
#define RECORDER_SEGMENTS_H
#include <stdint.h>

#include "libutil/units.h"

#define FLUSH_INTERVAL_NS (9 * NSEC_PER_SEC)

struct clock_change;
struct error;
struct event_loop;
struct sample_counts;

/*
 * Begin a segment at @start, and discard the unflushed rows of the previous one. Aborts when out of
 * memory, so that the supervisor starts a new recorder.
 */
void segments_begin_next(struct event_loop *loop, int64_t start);

/* Add the samples that the ring buffers lost since the last call to the current segment. */
void segments_count_losses(struct event_loop *loop);

/*
 * Counts in excess of @stored belong to no segment. Add them to the newly started segment: losses
 * under their own kind, and samples as LOSS_DROPPED.
 */
void segments_carry_over_losses(struct event_loop *loop, const struct sample_counts *stored);

/* Flush or end the segment if that is due. A nonzero @flush_serial is a client's flush request. */
void segments_flush_if_due(struct event_loop *loop, uint32_t flush_serial);

/* Return whether segments_flush_if_due() would flush now. */
bool segments_is_flush_due(const struct event_loop *loop, uint32_t flush_serial);

/*
 * End the segment at @change, because each segment assumes a constant realtime offset. The caller
 * has drained the records up to @change->time.
 */
void segments_handle_clock_change(struct event_loop *loop, const struct clock_change *change);

/*
 * A ring buffer was full from the last sample until @gap_end. End the segment, so that reports show
 * a gap rather than idle time. @context is the struct event_loop.
 */
void segments_end_at_overflow(void *context, int64_t gap_end);

/* End the segment at @end, where the next recorder's segment begins, and commit all batches. */
int segments_finish_recording(struct event_loop *loop, int64_t end, struct error *err);

/* Commit all rows after a hang or fault. The watchdog passes the struct event_loop as @context. */
void segments_run_emergency_flush(void *context);

#endif
