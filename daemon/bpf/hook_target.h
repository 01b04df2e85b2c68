/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The identity of a task as perf events report it, and whether the hooks record the task. */
#ifndef BPF_HOOK_TARGET_H
#define BPF_HOOK_TARGET_H
#include "daemon/bpf/task.h"

#define INITIAL_PID_NAMESPACE 0xeffffffc
#define PID_NAMESPACE_DEPTH_MAX 32
#define CGROUP_DEPTH_MAX 32

enum cgroup_subsys_id {
	perf_event_cgrp_id,
	memory_cgrp_id,
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[];
};

struct kernfs_node {
	const char *name;
	__u64 id;
};

struct cgroup {
	struct kernfs_node *kn;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
};

struct css_set {
	struct cgroup_subsys_state *subsys[1];
};
#pragma clang attribute pop

const volatile struct hook_config config;

/* Return the id in the daemon's namespace of the task at @task_address, or 0 if it has none. */
__noinline __u32 find_namespace_id(__u64 task_address)
{
	struct pid *pid = BPF_CORE_READ((struct task_struct *)task_address, thread_pid);
	__u64 deepest_level = BPF_CORE_READ(pid, level);
	for (__u64 level = 0; level <= PID_NAMESPACE_DEPTH_MAX; level++) {
		/*
		 * Otherwise clang merges both bounds, and Linux 6.1 cannot prove that the loop
		 * ends.
		 */
		barrier_var(deepest_level);
		if (level > deepest_level)
			break;
		struct upid *id = (void *)pid + bpf_core_field_offset(struct pid, numbers) +
				  level * bpf_core_type_size(struct upid);
		if (BPF_CORE_READ(id, ns, ns.inum) == config.pid_namespace)
			return BPF_CORE_READ(id, nr);
	}
	return 0;
}

/* Return @pointer as a number, which the verifier lets a global function take. */
static __always_inline __u64 get_address(const void *pointer)
{
	__u64 address = 0;
	bpf_probe_read_kernel(&address, sizeof(address), &pointer);
	return address;
}

static __always_inline __u32 get_task_pid(struct task_struct *task)
{
	if (config.pid_namespace == INITIAL_PID_NAMESPACE)
		return task->tgid;
	return find_namespace_id((__u64)BPF_CORE_READ(task, group_leader));
}

static __always_inline __u32 get_task_tid(struct task_struct *task)
{
	if (config.pid_namespace == INITIAL_PID_NAMESPACE)
		return task->pid;
	return find_namespace_id(get_address(task));
}

/* Only the recording of a command or a process lacks the names of other tasks. */
static __always_inline void identify_task(struct task_struct *task, struct hook_task *identity)
{
	identity->pid = get_task_pid(task);
	identity->tid = get_task_tid(task);
	if (config.is_task_scope || config.cgroup_id)
		__builtin_memcpy(identity->comm, task->comm, sizeof(identity->comm));
}

static __always_inline struct cgroup_subsys_state *get_cgroup_state(struct task_struct *task,
								    __u64 subsystem_index)
{
	struct cgroup_subsys_state *state = NULL;
	bpf_probe_read_kernel(&state, sizeof(void *),
			      (void *)BPF_CORE_READ(task, cgroups) +
				      bpf_core_field_offset(struct css_set, subsys) +
				      sizeof(void *) * subsystem_index);
	return state;
}

/* Return the cgroup of @task in the hierarchy of @subsystem, or NULL if the kernel lacks it. */
#define GET_CGROUP(task, subsystem)                                                                \
	(bpf_core_enum_value_exists(enum cgroup_subsys_id, subsystem)                              \
		 ? get_cgroup_state(task, bpf_core_enum_value(enum cgroup_subsys_id, subsystem))   \
		 : NULL)

static __always_inline struct cgroup_subsys_state *get_perf_cgroup(struct task_struct *task)
{
	return GET_CGROUP(task, perf_event_cgrp_id);
}

static __always_inline __u64 get_cgroup_id(struct cgroup_subsys_state *state)
{
	return BPF_CORE_READ(state, cgroup, kn, id);
}

__noinline int is_in_target_cgroup(__u64 state_address)
{
	struct cgroup_subsys_state *state = (void *)state_address;
	for (int depth = 0; state && depth < CGROUP_DEPTH_MAX; depth++) {
		if (get_cgroup_id(state) == config.cgroup_id)
			return true;
		state = BPF_CORE_READ(state, parent);
	}
	return false;
}

static __always_inline bool may_be_target_task(struct task_struct *task)
{
	if (config.is_task_scope)
		return task_may_be_followed(task);
	return !config.cgroup_id || is_in_target_cgroup((__u64)get_perf_cgroup(task));
}

/* The daemon's own tasks are excluded, because their samples would wake it again. */
static __always_inline bool should_record_process(struct task_struct *task, __u32 pid,
						  const struct hook_control *control)
{
	return pid && pid != config.supervisor_pid && pid != control->recorder_pid &&
	       may_be_target_task(task);
}

static __always_inline bool should_record_task(struct task_struct *task,
					       const struct hook_control *control)
{
	return should_record_process(task, get_task_pid(task), control);
}

#endif
