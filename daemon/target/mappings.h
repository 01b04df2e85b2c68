/* Maintains a process's sorted list of executable mappings. */
#ifndef MAPPINGS_H
#define MAPPINGS_H
#include "daemon/target/process.h"
#include "libutil/procfs.h"

/*
 * Add @proc_mapping, created at @time. It replaces the ranges that it overlaps, because the kernel
 * does not report munmap().
 */
void mappings_add(struct process *process, const struct procfs_mapping *proc_mapping, int64_t time);

/* Copy the mappings of @parent to its newly forked @child. */
void mappings_inherit(struct process *child, const struct process *parent);

void mappings_clear(struct process *process);

/*
 * Add the mappings in @maps, the contents of /proc/PID/maps, which is modified in place. Returns
 * true if @process still runs the same executable. Otherwise its previous mappings are removed.
 */
bool mappings_rescan(struct process *process, char *maps, const struct procfs_stat *stat);

#endif
