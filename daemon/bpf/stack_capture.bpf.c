// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The stack capture program. At each sample it copies the used part of the user stack, and then
 * runs the process's runtime BPF programs.
 */
#include "daemon/bpf/blocked_samples.h"
#include "daemon/bpf/callee_saved.h"
#include "daemon/bpf/capture.h"

const volatile struct stack_capture_config config;

static __always_inline bool may_be_target_task(struct task_struct *task)
{
	return !config.is_task_scope || task_may_be_followed(task);
}

static __always_inline void *get_user_regs(struct task_struct *task)
{
	if (bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_task_pt_regs))
		return (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
	/* Before Linux 5.15 there is no bpf_task_pt_regs(), so compute the address. */
	return BPF_CORE_READ(task, stack) + KERNEL_STACK_SIZE - sizeof(struct user_regs);
}

SEC("raw_tp/hrtimer_expire_exit") int handle_hrtimer_exit(struct bpf_raw_tracepoint_args *context)
{
	struct perf_event *event = get_blocked_event((void *)context->args[0], config.timer_cookie);
	if (!event || !may_be_target_task((void *)bpf_get_current_task()))
		return 0;
	notify_recorder();
	write_blocked_sample(context, event);
	return 0;
}

/* Returning 1 makes the kernel write the perf sample as well. */
SEC("perf_event") int capture_stack(struct bpf_perf_event_data *context)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	record_stack_capture_run(context, config.timer_cookie);
	if (!may_be_target_task(task))
		return 0;
	notify_recorder();
	struct scratch *scratch = program_get_scratch();
	if (!scratch)
		return 1;
	scratch->header.uid = BPF_CORE_READ(task, cred, euid.val);
	if (!task_read_context(task, get_user_regs(task), &scratch->thread)) {
		/* An exiting task has no stack to copy, so an empty record carries its uid. */
		if (BPF_CORE_READ(task, flags) & PF_EXITING)
			program_send_record(context, scratch, COPY_MEMORY_RANGE, 0, 0);
		return 1;
	}
	send_callee_saved_regs(context, scratch, get_user_regs(task));
	capture_user_state(context, scratch, task, scratch->header.uid, &runtime_programs);
	return 1;
}
