/*
 * Retention jobs that operate on entire segments. Each returns 1 if it changed the store, 0 if it
 * had no work, or -errno. Internal to libdb.
 */
#ifndef RETENTION_SEGMENTS_H
#define RETENTION_SEGMENTS_H
#include "libdb/maintenance/retention_plan.h"

/* Delete the segments that are older than --retain. */
int retention_delete_expired_segments(struct retention_plan *plan);

/* Return the size of the store excluding the segments that retention may delete. */
uint64_t retention_get_undeletable_size(const struct retention_plan *plan);

/*
 * Delete a batch of the oldest segments, to shrink the store towards @plan->target_percent. When
 * only segments too recent for retention_roll_up_recent_segments() remain, they are rolled up
 * before any is deleted.
 */
int retention_evict_oldest_segments(struct retention_plan *plan);

/* Roll up one group of segments that are at least two days old. */
int retention_roll_up_old_segments(struct retention_plan *plan);

/*
 * Roll up one group of segments at least three hours old, or else merge hourly roll-ups that are at
 * least two days old.
 */
int retention_roll_up_recent_segments(struct retention_plan *plan);

/* Write the totals file of one large segment. */
int retention_add_totals(struct retention_plan *plan);

/* Delete the files that no segment references. Unlike the other jobs, returns only 0 or -errno. */
int retention_delete_unreferenced_files(struct retention_plan *plan);

#endif
