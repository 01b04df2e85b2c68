/*
 * Trimming symbol indexes to the functions that the store's samples reference. This requires
 * reading every segment, so a job runs incrementally and the recorder commits between its steps.
 * Internal to libdb.
 */
#ifndef INDEX_TRIM_H
#define INDEX_TRIM_H
#include "libdb/maintenance/retention_plan.h"
#include "libsym/symbol_files.h"

struct index_trim;

/* Create an empty job, copying @reason for the deletion log. Returns NULL when out of memory. */
struct index_trim *index_trim_create(const char *reason);
void index_trim_destroy(struct index_trim *job);
DEFINE_CLEANUP(struct index_trim *, index_trim_destroy)

/*
 * Add the index @file in the directory @symbols_fd to @job. Returns 1, 0 if the index is damaged,
 * or -ENOMEM. An index that a recorder touches before the job finishes is not trimmed.
 */
int index_trim_add_target(struct index_trim *job, int symbols_fd, const struct symbol_file *file);

/*
 * Scan segments for one time slice, and replace the indexes after the last segment. Returns 1 if
 * work remains, 0 when finished, or -errno.
 */
int index_trim_run_step(struct index_trim *job, struct retention_plan *plan);

#endif
