/* The attributes that say whose a task is; doc/services.md gives the rules. */
#ifndef TASK_LABELS_H
#define TASK_LABELS_H
#include "daemon/target/process.h"
#include "libutil/cgroup_owner.h"

/*
 * Set the service, container, script, command line, parent and start time of @task, a thread of
 * @process whose cgroup is already set. Call invocation_update() first. The strings refer to
 * @process and @storage, and are valid until the next call.
 */
void task_labels_fill(struct process *process, struct task_info *task,
		      struct cgroup_owner *storage);

#endif
