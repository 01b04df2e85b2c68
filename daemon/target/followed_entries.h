/*
 * The entries of followed processes in struct shared_status, from which a restarted recorder
 * restores the set (recorder/followed.h).
 */
#ifndef FOLLOWED_ENTRIES_H
#define FOLLOWED_ENTRIES_H
#include "daemon/target/process.h"

struct procfs_stat;

/* Add or update @process, which owned its pid at @time on CLOCK_MONOTONIC. */
void followed_add_process(struct process *process, int64_t time);
void followed_remove_process(struct process *process);

/*
 * Return true if @stat, read for the pid of @process, describes a later process that reused the
 * pid.
 */
bool followed_detect_pid_reuse(struct process *process, const struct procfs_stat *stat);

/* Clear the detached state: an exec record shows that @process still has its perf events. */
void followed_cancel_detach(struct process *process);

/* Record that the kernel removed the perf events of @process at @time. @stat is current. */
void followed_mark_detached(struct process *process, const struct procfs_stat *stat, int64_t time);

#endif
