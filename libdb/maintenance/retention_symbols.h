/*
 * Retention jobs that trim or delete symbol files. An index is in use if an open segment references
 * it or a recorder has recently touched it. Each job returns 1 if it changed the store or started
 * trimming, 0 if it had no work, or -errno. Internal to libdb.
 */
#ifndef RETENTION_SYMBOLS_H
#define RETENTION_SYMBOLS_H
#include "libdb/maintenance/retention_plan.h"

/* Run the next step of the trim job that one of the following functions started. */
int retention_continue_trimming(struct retention_plan *plan);

/*
 * Trim the unused indexes of any user who is near the quota. Under space pressure, or when symbols
 * exceed half of --max-size, trim the unused indexes of all owners. This frees space for the index
 * of the next build.
 */
int retention_trim_unused_indexes(struct retention_plan *plan);

/* Trim in-use indexes down to RETENTION_RESERVE_PERCENT, starting with the largest owner. */
int retention_trim_used_indexes(struct retention_plan *plan);

/*
 * Decide whether to delay the eviction of samples because indexes may soon become trimmable. Sets
 * needs_new_segment once per period of space pressure. Returns 1 to delay, 0 to proceed, or -errno.
 */
int retention_delay_eviction(struct retention_plan *plan);

/* Delete one cache file written by a report, such as a build's line table. */
int retention_delete_cache_file(struct retention_plan *plan);

#endif
