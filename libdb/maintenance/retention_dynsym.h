/*
 * Retention jobs that shrink the dynamic symbol tables of JIT and interpreted code. Each job
 * rewrites the oldest segment of the user or cgroup with the highest usage, and preserves all
 * samples. A job returns 1 if it changed the store or has more segments to measure, 0 if it had no
 * work, or -errno. Internal to libdb.
 */
#ifndef RETENTION_DYNSYM_H
#define RETENTION_DYNSYM_H
#include "libdb/maintenance/retention_plan.h"

/* Drop stored machine code, which is needed only for annotation. */
int retention_drop_code(struct retention_plan *plan);

/* Drop the symbol names of an owner whose names exceed RETENTION_RESERVE_PERCENT of --max-size. */
int retention_drop_names(struct retention_plan *plan);

void retention_dynsym_cache_destroy(struct retention_dynsym_cache *cache);

#endif
