/*
 * Reads how a process's program was started: its script, the name that was run and its command
 * line. /proc is read at the process's first sample, and only if the perf records do not suffice.
 * By then the pid may belong to another program or process, so each read is verified afterwards.
 */
#ifndef INVOCATION_H
#define INVOCATION_H
#include "daemon/target/process.h"

struct procfs_stat;

/* Complete @process->invocation if that is due, and then invalidate the process's tasks. */
void invocation_update(struct process *process);

/*
 * Return the base name by which the program of @process was run, or else that of its executable;
 * NULL if both are unknown.
 */
const char *invocation_get_name(const struct process *process);

/*
 * Return the name that replaces the executable's as the application's name, or NULL. That is the
 * case for a multi-call binary, but not for a shortened name such as python3 for python3.11.
 */
const char *invocation_get_alias(const struct process *process);

/* Free the strings of @invocation. @exec_comm is the name in the new exec record, or "". */
void invocation_reset(struct invocation *invocation, const char *exec_comm);

/*
 * Discard @process->invocation if an exec or a reuse of the pid may be among lost records. @stat is
 * the current /proc/PID/stat, or NULL if the process has exited.
 */
void invocation_handle_rescan(struct process *process, const struct procfs_stat *stat);

#endif
