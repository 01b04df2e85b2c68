/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Capturing the current task in a hook: its event, its kernel stack and its user state. */
#ifndef BPF_HOOK_CAPTURE_H
#define BPF_HOOK_CAPTURE_H
#include "daemon/bpf/capture.h"
#include "daemon/bpf/hook_target.h"

/* A new process may exit soon, so the recorder handles its samples at once. */
#define NEW_PROCESS_AGE_MAX_NS 60000000000ULL
#define DRAIN_DELAY_MAX_NS 1000000000

/*
 * The runtime programs for raw tracepoints. A tail call needs its caller's program type, and
 * runtime_programs may have that of a kprobe.
 */
struct program_array tracepoint_programs SEC(".maps");

/* Clear @event, and fill the fields that describe @task but not its wait or its kernel stack. */
static __always_inline void describe_task(struct hook_event *event, struct task_struct *task,
					  enum hook_event_type type, __u64 now)
{
	__builtin_memset(event, 0, HOOK_EVENT_FIXED_SIZE);
	event->type = type;
	event->time = now;
	event->cpu = bpf_get_smp_processor_id();
	event->uid = BPF_CORE_READ(task, cred, euid.val);
	event->cgroup_id = get_cgroup_id(get_perf_cgroup(task));
	identify_task(task, &event->task);
	if (task_read_context(task, (void *)bpf_task_pt_regs(task), &event->thread))
		event->flags = HOOK_HAS_CONTEXT;
}

/* Begin an event of @type for the current task. Returns NULL if this interrupts another capture. */
static __always_inline struct hook_capture *begin_capture(void *context, enum hook_event_type type,
							  __u64 now)
{
	struct hook_capture *capture = hook_captures_at(0);
	if (!capture || capture->start_ns)
		return NULL;
	capture->start_ns = bpf_ktime_get_ns();
	asm volatile("" ::: "memory");
	struct hook_event *event = &capture->event;
	describe_task(event, bpf_get_current_task_btf(), type, now);
	capture->header.capture_id =
		(capture->header.capture_id / HOOK_CPUS_MAX + 1) * HOOK_CPUS_MAX + event->cpu;
	/* The kernel frames of a memory sample are only those of the page fault handler. */
	if (type == HOOK_EVENT_MEMORY && event->flags & HOOK_HAS_CONTEXT)
		return capture;
	long size = bpf_get_stack(context, event->kernel_stack, sizeof(event->kernel_stack), 0);
	event->kernel_depth = size > 0 ? (__u64)size / sizeof(__u64) : 0;
	return capture;
}

/* Send the event of @capture, after the current task's user state unless @programs is NULL. */
static __always_inline int end_capture(void *context, struct hook_capture *capture,
				       struct program_array *programs)
{
	struct hook_event *event = &capture->event;
	struct scratch *scratch = program_get_scratch();
	if (programs && scratch && event->flags & HOOK_HAS_CONTEXT) {
		event->flags |= HOOK_HAS_MEMORY;
		scratch->thread = event->thread;
		scratch->header.capture_id = capture->header.capture_id;
		if (!capture_user_state(context, scratch, bpf_get_current_task_btf(), event->uid,
					programs))
			event->flags &= ~HOOK_HAS_MEMORY;
	}
	return program_finish_capture();
}

static __always_inline void notify_recorder_if_due(struct task_struct *task,
						   const struct hook_control *control, __u64 now)
{
	if (config.is_task_scope || (__s64)(now - control->drained_ns) > DRAIN_DELAY_MAX_NS ||
	    now - BPF_CORE_READ(task, group_leader, start_time) < NEW_PROCESS_AGE_MAX_NS ||
	    get_hook_ring_usage())
		notify_recorder();
}

#endif
