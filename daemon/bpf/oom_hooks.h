/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The hooks that report OOM kills. The OOM killer sends SIGKILL and then marks its victim, without
 * being preempted. Neither tracepoint suffices: the kernel also marks tasks that were exiting
 * anyway, and before Linux 6.9 mark_victim has only a thread id.
 */
#ifndef BPF_OOM_HOOKS_H
#define BPF_OOM_HOOKS_H
#include "daemon/bpf/capture.h"
#include "daemon/bpf/memory_process.h"

#define SIGKILL 9
#define SEND_SIG_PRIV 1
#define KILL_TO_MARK_MAX_NS 100000000
#define OOM_SEARCH_SIZE 2048
#define CGROUP_NAME_SIZE 256

enum oom_constraint {
	CONSTRAINT_MEMCG
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct page_counter {
	unsigned long max;
};

struct mem_cgroup {
	struct cgroup_subsys_state css;
	struct page_counter memory;
};

struct oom_control {
	struct zonelist *zonelist;
	struct mem_cgroup *memcg;
	unsigned long totalpages;
	enum oom_constraint constraint;
};
#pragma clang attribute pop

struct oom_state {
	/* The last SIGKILL that the kernel has sent on this CPU. */
	__u64 kill_ns, killer, victim;
	__u64 names_size;
	struct copy_header header;
	struct oom_event event;
};

DEFINE_ARRAY(oom_states, BPF_MAP_TYPE_PERCPU_ARRAY, struct oom_state, 1)

SEC("raw_tp/signal_generate") int handle_signal(__u64 *arguments)
{
	if ((int)arguments[0] != SIGKILL || arguments[1] != SEND_SIG_PRIV)
		return 0;
	struct oom_state *state = oom_states_at(0);
	if (state) {
		state->kill_ns = bpf_ktime_get_ns();
		state->killer = bpf_get_current_task();
		state->victim = arguments[2];
	}
	return 0;
}

/* Return the cgroup of the struct oom_control at @address, if that applies to @victim; or 0. */
__noinline __u64 get_oom_cgroup(__u64 address, __u64 victim)
{
	struct oom_control *control = (void *)address;
	if (BPF_CORE_READ(control, constraint) !=
		    bpf_core_enum_value(enum oom_constraint, CONSTRAINT_MEMCG) ||
	    BPF_CORE_READ(control, zonelist) || !BPF_CORE_READ(control, totalpages))
		return 0;
	__u64 cgroup = (__u64)BPF_CORE_READ(control, memcg);
	struct cgroup_subsys_state *ancestor = GET_CGROUP((void *)victim, memory_cgrp_id);
	for (int depth = 0; ancestor && depth < CGROUP_DEPTH_MAX; depth++) {
		if ((__u64)ancestor == cgroup + bpf_core_field_offset(struct mem_cgroup, css))
			return cgroup;
		ancestor = BPF_CORE_READ(ancestor, parent);
	}
	return 0;
}

/*
 * Return the cgroup at whose limit @victim is killed, or 0 if there is none. The OOM killer's
 * arguments are on the stack, above @context_address.
 */
__noinline __u64 find_oom_cgroup(__u64 context_address, __u64 victim)
{
	for (__u64 offset = 0; offset < OOM_SEARCH_SIZE; offset += sizeof(__u64)) {
		__u64 cgroup = get_oom_cgroup(context_address + offset, victim);
		if (cgroup)
			return cgroup;
	}
	return 0;
}

/* Append the name of the cgroup at @state_address to the event. Returns false if it is full. */
__noinline int append_cgroup_name(__u64 state_address)
{
	struct oom_state *state = oom_states_at(0);
	if (!state)
		return false;
	__u64 offset = state->names_size;
	if (offset > OOM_CGROUP_NAMES_SIZE - CGROUP_NAME_SIZE)
		return false;
	long size = bpf_probe_read_kernel_str(
		state->event.cgroup_names + offset, CGROUP_NAME_SIZE,
		BPF_CORE_READ((struct cgroup_subsys_state *)state_address, cgroup, kn, name));
	if (size <= 0)
		return false;
	state->names_size += size;
	state->event.cgroup_depth++;
	return true;
}

static __always_inline void describe_limit(struct oom_state *state, struct mem_cgroup *cgroup)
{
	state->event.limit_bytes = BPF_CORE_READ(cgroup, memory.max) * PAGE_SIZE;
	struct cgroup_subsys_state *ancestor =
		(void *)cgroup + bpf_core_field_offset(struct mem_cgroup, css);
	for (int depth = 0; depth < CGROUP_DEPTH_MAX; depth++) {
		if (!BPF_CORE_READ(ancestor, parent) || !append_cgroup_name((__u64)ancestor))
			break;
		ancestor = BPF_CORE_READ(ancestor, parent);
	}
}

SEC("raw_tp/mark_victim") int handle_oom_victim(__u64 *arguments)
{
	struct oom_state *state = oom_states_at(0);
	struct hook_control *control = get_hook_control();
	__u64 now = bpf_ktime_get_ns();
	if (!state || !control || state->killer != bpf_get_current_task() ||
	    now - state->kill_ns > KILL_TO_MARK_MAX_NS)
		return 0;
	state->killer = 0;
	struct task_struct *victim = (void *)state->victim;
	__u32 pid = find_namespace_id((__u64)BPF_CORE_READ(victim, group_leader));
	if ((arguments[0] != state->victim && arguments[0] != (__u64)BPF_CORE_READ(victim, pid)) ||
	    !should_record_process(victim, pid, control))
		return 0;

	state->header =
		(struct copy_header){ .size = sizeof(state->event), .kind = COPY_OOM_EVENT };
	state->event.time = now;
	state->event.pid = pid;
	state->event.counters = read_memory_counters(BPF_CORE_READ(victim, mm));
	state->names_size = state->event.cgroup_depth = state->event.limit_bytes = 0;
	if (bpf_core_enum_value_exists(enum cgroup_subsys_id, memory_cgrp_id)) {
		__u64 cgroup = find_oom_cgroup(get_address(arguments), state->victim);
		if (cgroup)
			describe_limit(state, (void *)cgroup);
	}
	write_event_record(&state->header, sizeof(state->header) + sizeof(state->event));
	notify_recorder();
	return 0;
}

#endif
