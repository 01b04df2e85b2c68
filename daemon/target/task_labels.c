#include "daemon/target/task_labels.h"

#include "daemon/target/containers.h"
#include "daemon/target/invocation.h"
#include "daemon/target/process_table_state.h"
#include "libutil/clocks.h"
#include "libutil/procfs.h"

#define KERNEL_SERVICE "[kernel]"

/* Complete the origin of a process whose fork was not recorded. */
static void read_parent(struct process *process)
{
	struct process_origin *origin = &process->origin;
	struct procfs_stat stat;
	/* A younger process has reused the parent's pid. */
	if (!process->parent_pid ||
	    !access_read_stat(process->table->access, process->parent_pid, &stat) ||
	    process_is_pid_reused(process, &stat))
		return;
	origin->parent_pid = process->parent_pid;
	memcpy(origin->parent_comm, stat.comm, sizeof(origin->parent_comm));
}

/*
 * Reports identify a process by its pid and start time, so the result must be the same in every
 * recording. It therefore has the resolution of /proc, which also hides the jitter of the clocks.
 */
static int64_t get_start_ms(const struct process *process)
{
	int64_t tick_ns = procfs_convert_ticks_to_ns(1), suspended_ns = clocks_get_suspended_ns();
	int64_t boot_ticks = (process->scheduler->realtime_offset_ns - suspended_ns) / tick_ns;
	return (boot_ticks + (int64_t)process->origin.start_ticks) * tick_ns / NSEC_PER_MSEC;
}

static void complete_origin(struct process *process)
{
	struct process_origin *origin = &process->origin;
	if (origin->start_ms || !origin->start_ns)
		return;
	origin->start_ms = get_start_ms(process);
	if (!origin->parent_pid)
		read_parent(process);
}

/*
 * A recorded command inherits the cgroup of the terminal, cron daemon or CI runner that started the
 * recording, which says nothing about its processes.
 */
static bool is_inherited_owner(const struct process *process, const char *cgroup,
			       const struct cgroup_owner *owner)
{
	const char *launch_cgroup = process->table->launch_cgroup;
	return launch_cgroup && owner->kind != CGROUP_OWNER_NONE &&
	       cgroup_is_within(launch_cgroup, cgroup, owner->path_length);
}

static const char *choose_service(const struct process *process, const struct task_info *task,
				  const struct cgroup_owner *owner)
{
	if (process->is_kernel_thread)
		return KERNEL_SERVICE;
	if (!is_inherited_owner(process, task->cgroup, owner)) {
		if (task->container)
			return task->container;
		if (owner->kind == CGROUP_OWNER_SERVICE)
			return owner->name;
	}
	return task->script ?: invocation_get_name(process);
}

void task_labels_fill(struct process *process, struct task_info *task, struct cgroup_owner *storage)
{
	complete_origin(process);
	task->parent_tgid = process->origin.parent_pid;
	task->parent_comm = process->origin.parent_comm;
	task->start_ms = process->origin.start_ms;
	task->script = process->invocation.script;
	task->cmdline = process->invocation.cmdline;
	cgroup_owner_find(task->cgroup, storage);
	task->container = containers_find_name(process, task->cgroup, storage);
	task->service = choose_service(process, task, storage);
}
