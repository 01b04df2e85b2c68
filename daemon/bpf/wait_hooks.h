/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The scheduler hooks and the sweep, which record off-CPU time. Most context switches only update a
 * few counters. A stack is captured as a sampled wait ends, when its duration is known and the user
 * stack is still unchanged.
 */
#ifndef BPF_WAIT_HOOKS_H
#define BPF_WAIT_HOOKS_H
#include "daemon/bpf/hook_capture.h"
#include "daemon/bpf/wait_thread.h"

#define STRATA_MAX 8192
#define MEDIUM_WAIT_NS 100000000
#define CPU_HISTORY_SIZE 64
/* A prime, so that the timed calls are not always those of the same hook. */
#define TIMING_INTERVAL 251
/* A longer wakeup latency is sampled as a part of its own wait. */
#define CARRIED_LATENCY_MAX_NS 100000
#define RWSEM_WRITER_OR_WAITERS 3
#define CALL_OPCODE 0xe8

struct stratum_key {
	__u32 tgid;
	__u16 system_call;
	__u8 duration_class, state_class;
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, STRATA_MAX);
	__uint(key_size, sizeof(struct stratum_key));
	__uint(value_size, sizeof(struct wait_stratum));
} strata SEC(".maps");

struct cpu_state {
	__u64 switch_ns; /* the time of the last context switch */
	__u32 switch_count, calls_until_timing;
	bool is_idle;
	/* The wakeup in progress, if its waker is to be captured; otherwise @wake_ns is 0. */
	__u64 wake_ns, wakee_start_ns;
	__u32 wakee_pid, wakee_tid;
	struct time_slice {
		__u64 start_ns;
		struct hook_task task; /* its pid is IDLE_PID for the idle task */
	} history[CPU_HISTORY_SIZE];
};

#define IDLE_PID 0xffffffff

DEFINE_ARRAY(cpu_states, BPF_MAP_TYPE_PERCPU_ARRAY, struct cpu_state, 1)
/* A hook can interrupt the sweep, so the sweep has its own event. */
DEFINE_ARRAY(sweep_events, BPF_MAP_TYPE_ARRAY, struct hook_event, 1)

/* Return the time if this call of a hook is to be timed, and otherwise 0. */
static __always_inline __u64 begin_timing(struct cpu_state *cpu)
{
	if (cpu->calls_until_timing--)
		return 0;
	cpu->calls_until_timing = TIMING_INTERVAL - 1;
	return bpf_ktime_get_ns();
}

static __always_inline void end_timing(__u64 start_ns)
{
	if (!start_ns)
		return;
	__u64 duration_ns = bpf_ktime_get_ns() - start_ns;
	struct hook_control *control = get_hook_control();
	if (control)
		__sync_fetch_and_add(&control->hook_ns, duration_ns * TIMING_INTERVAL);
}

/* Apply the second stage of sampling to a wait of @weight_ns in the stratum that is described. */
__noinline __u64 thin_sample(__u64 tgid, __u64 system_call, __u64 state, __u64 weight_ns, __u64 now)
{
	struct stratum_key key = {
		.tgid = tgid,
		.system_call = system_call,
		.duration_class = (weight_ns > 2 * config.period_ns) +
				  (weight_ns >= MEDIUM_WAIT_NS) + (weight_ns >= WAIT_LONG_NS),
		.state_class = state & (TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE),
	};
	struct wait_stratum *stratum = bpf_map_lookup_elem(&strata, &key);
	if (!stratum) {
		bpf_map_update_elem(&strata, &key, &(struct wait_stratum){}, BPF_NOEXIST);
		stratum = bpf_map_lookup_elem(&strata, &key);
	}
	struct hook_control *control = get_hook_control();
	if (!stratum || !control)
		return weight_ns;
	return wait_stratum_thin(stratum, now, weight_ns, config.stratum_rate,
				 control->thinning ?: 1);
}

/* Return the weight, or 0, of @duration_ns that @task spent in @state, which is 0 for runnable. */
static __always_inline __u64 sample_wait(struct task_struct *task, struct wait_sampler *sampler,
					 __u32 state, __u64 duration_ns, __u64 now)
{
	__u64 weight_ns = wait_sample_duration(sampler, duration_ns, config.period_ns);
	if (!weight_ns || is_idle_kernel_thread(task, state))
		return 0;
	__u64 system_call = 0;
	if (state)
		bpf_probe_read_kernel(&system_call, sizeof(system_call),
				      (void *)bpf_task_pt_regs(task) +
					      __builtin_offsetof(struct user_regs, orig_ax));
	return thin_sample(task->tgid, system_call, state, weight_ns, now);
}

SEC("tp_btf/sched_process_fork") int handle_fork(__u64 *arguments)
{
	struct task_struct *child = (void *)arguments[1];
	if (config.is_task_scope && !task_may_be_followed(child))
		return 0;
	struct wait_thread *thread = create_wait_thread(child);
	if (thread)
		begin_wait(thread, child, 0, bpf_ktime_get_ns());
	return 0;
}

SEC("tp_btf/sched_switch") int handle_switch(__u64 *arguments)
{
	struct cpu_state *cpu = cpu_states_at(0);
	if (!cpu)
		return 0;
	__u64 timing_start_ns = begin_timing(cpu), now = bpf_ktime_get_ns();
	bool is_preemption = arguments[0];
	struct task_struct *previous = (void *)arguments[1], *next = (void *)arguments[2];

	struct time_slice *slice = &cpu->history[cpu->switch_count++ % CPU_HISTORY_SIZE];
	slice->start_ns = cpu->switch_ns;
	cpu->switch_ns = now;
	cpu->is_idle = !next->pid;
	if (previous->pid) {
		identify_task(previous, &slice->task);
		struct wait_thread *thread = get_wait_thread(previous);
		/* A preempted task stays on the run queue, even if it has already set its state. */
		if (thread)
			begin_wait(thread, previous, is_preemption ? 0 : previous->__state, now);
	} else {
		slice->task.pid = IDLE_PID;
	}
	end_timing(timing_start_ns);
	return 0;
}

/*
 * Return false if the hook with @context probably runs in an interrupt. This only saves the copy:
 * the recorder decides from the kernel stack.
 */
static __always_inline bool may_be_task_context(void *context, struct task_struct *task,
						const struct hook_event *event)
{
	return get_address(context) - (__u64)BPF_CORE_READ(task, stack) < KERNEL_STACK_SIZE &&
	       (__s64)event->thread.regs.orig_ax >= 0;
}

/* Sample the blocked part of the wait of @wakee. Returns its thread if the waker is required. */
static __always_inline struct wait_thread *sample_blocked_time(struct task_struct *wakee)
{
	struct wait_thread *thread = get_wait_thread(wakee);
	if (!thread || !thread->start_ns || !thread->state || thread->wake_ns)
		return NULL;
	__u64 now = bpf_ktime_get_ns();
	thread->wake_ns = now;
	if (!has_task_throttling())
		thread->is_throttled = is_task_throttled(wakee);
	thread->blocked_weight_ns = sample_wait(wakee, &thread->blocked_sampler, thread->state,
						now - thread->start_ns + thread->latency_ns, now);
	thread->latency_ns = 0;
	return thread->blocked_weight_ns || thread->claimed_start_ns ? thread : NULL;
}

SEC("tp_btf/sched_waking") int handle_waking(__u64 *arguments)
{
	struct cpu_state *cpu = cpu_states_at(0);
	if (!cpu)
		return 0;
	__u64 timing_start_ns = begin_timing(cpu);
	struct task_struct *wakee = (void *)arguments[0];
	struct wait_thread *thread = sample_blocked_time(wakee);
	end_timing(timing_start_ns);
	if (!thread)
		return 0;
	struct hook_control *control = get_hook_control();
	if (!control || !should_record_task(wakee, control))
		return 0;

	struct hook_capture *capture = hook_captures_at(0);
	thread->has_nested_waker = !capture || capture->start_ns;
	cpu->wake_ns = thread->wake_ns;
	cpu->wakee_start_ns = thread->start_ns;
	cpu->wakee_pid = get_task_pid(wakee);
	cpu->wakee_tid = get_task_tid(wakee);
	return 0;
}

/*
 * This runs after handle_waking(), with interrupts still disabled. That program's type gives access
 * to the storage of another task, but loading each runtime program with that type would cost a
 * parse of the kernel's BTF.
 */
SEC("raw_tp/sched_waking") int capture_waker(void *context)
{
	struct cpu_state *cpu = cpu_states_at(0);
	if (!cpu || !cpu->wake_ns)
		return 0;
	struct hook_capture *capture = begin_capture(context, HOOK_EVENT_WAKING, cpu->wake_ns);
	cpu->wake_ns = 0;
	if (!capture)
		return 0;
	capture->event.wakee_pid = cpu->wakee_pid;
	capture->event.wakee_tid = cpu->wakee_tid;
	capture->event.start_ns = cpu->wakee_start_ns;
	struct task_struct *waker = bpf_get_current_task_btf();
	if (!may_be_task_context(context, waker, &capture->event) || !may_be_target_task(waker))
		return program_finish_capture();
	return end_capture(context, capture, &tracepoint_programs);
}

/*
 * Set the event's CPU holder to the task that had this CPU at @time, or else to the oldest known.
 */
__noinline int find_cpu_holder(__u64 time)
{
	struct cpu_state *cpu = cpu_states_at(0);
	struct hook_capture *capture = hook_captures_at(0);
	if (!cpu || !capture)
		return 0;
	__u32 index = cpu->switch_count - 1;
	for (int i = 1; i < CPU_HISTORY_SIZE; i++, index--)
		if (cpu->history[index % CPU_HISTORY_SIZE].start_ns <= time)
			break;
	capture->event.cpu_holder = cpu->history[index % CPU_HISTORY_SIZE].task;
	capture->event.is_cpu_idle = capture->event.cpu_holder.pid == IDLE_PID;
	return 0;
}

/* The wait that has just ended. */
struct ended_wait {
	__u64 start_ns, runnable_ns, runnable_weight_ns;
};

/* Sample the rest of the wait of the current task, which has ended at @now. */
static __always_inline struct ended_wait end_wait(struct wait_thread *thread,
						  struct task_struct *task, __u64 now)
{
	struct ended_wait wait = { .start_ns = thread->start_ns };
	thread->start_ns = 0;
	__u64 duration_ns = (__s64)(now - wait.start_ns) > 0 ? now - wait.start_ns : 0;
	wait.runnable_ns = task->sched_info.run_delay - thread->run_delay_ns;
	if (!thread->state || wait.runnable_ns > duration_ns)
		wait.runnable_ns = duration_ns;
	wait.runnable_weight_ns =
		sample_wait(task, &thread->runnable_sampler, 0, wait.runnable_ns, now);

	/* The time from a wakeup to the run queue is known only after sched_waking has returned. */
	__s64 remaining_ns = now - wait.runnable_ns - (thread->wake_ns ?: wait.start_ns);
	if (remaining_ns <= 0)
		return wait;
	if (thread->wake_ns && remaining_ns < CARRIED_LATENCY_MAX_NS)
		thread->latency_ns = remaining_ns;
	else
		thread->blocked_weight_ns += sample_wait(task, &thread->blocked_sampler,
							 thread->state, remaining_ns, now);
	return wait;
}

static __always_inline int capture_wait(void *context, struct wait_thread *thread,
					const struct ended_wait *wait, __u64 now)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct hook_control *control = get_hook_control();
	__u64 claimed_start_ns = thread->claimed_start_ns;
	thread->claimed_start_ns = 0;
	if (!control || (!claimed_start_ns && !should_record_task(task, control)))
		return 0;
	struct hook_capture *capture = begin_capture(context, HOOK_EVENT_RESUMED, now);
	if (!capture)
		return 0;

	struct hook_event *event = &capture->event;
	describe_wait(event, task, thread);
	event->start_ns = wait->start_ns;
	event->claimed_start_ns = claimed_start_ns;
	event->runnable_ns = wait->runnable_ns;
	event->throttled_ns = get_throttled_ns(thread, task, wait->runnable_ns);
	event->blocked_weight_ns = thread->blocked_weight_ns;
	event->runnable_weight_ns = wait->runnable_weight_ns;
	event->flags |= thread->has_nested_waker ? WAIT_NESTED_WAKER : 0;
	find_cpu_holder(now - 1 - (wait->runnable_ns * (wait_get_random() & 0xffff) >> 16));
	notify_recorder_if_due(task, control, now);

	bool has_stack = claimed_start_ns == wait->start_ns &&
			 thread->claim_ns >= control->claims_valid_ns &&
			 thread->claim_ns <= control->claims_confirmed_ns;
	if (has_stack && !wait->runnable_weight_ns)
		return program_finish_capture();
	return end_capture(context, capture, &runtime_programs);
}

/* This runs in the task that has just been switched to. */
static __always_inline int handle_resume(void *context)
{
	struct cpu_state *cpu = cpu_states_at(0);
	if (!cpu || cpu->is_idle)
		return 0;
	__u64 timing_start_ns = begin_timing(cpu), now = cpu->switch_ns;
	struct task_struct *task = bpf_get_current_task_btf();
	struct wait_thread *thread = get_wait_thread(task);
	if (!thread || !thread->start_ns) {
		end_timing(timing_start_ns);
		return 0;
	}
	struct ended_wait wait = end_wait(thread, task, now);
	end_timing(timing_start_ns);
	if (!thread->blocked_weight_ns && !wait.runnable_weight_ns && !thread->claimed_start_ns)
		return 0;
	return capture_wait(context, thread, &wait, now);
}

/* The loader uses the kprobe only if the kernel lacks this tracepoint. */
SEC("raw_tp/sched_exit_tp") int handle_scheduler_exit(void *context)
{
	return handle_resume(context);
}

SEC("kprobe") int handle_finish_task_switch(void *context)
{
	return handle_resume(context);
}

struct bpf_iter_meta {
	struct seq_file *seq;
} __attribute__((preserve_access_index));

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
} __attribute__((preserve_access_index));

/*
 * The kernel omits the scheduler's functions from the stack of another task, and with them the
 * functions that wait for its locks. The call instruction of the innermost frame gives the
 * outermost omitted one.
 */
static __always_inline void read_kernel_stack(struct hook_event *event, struct task_struct *task)
{
	long size = bpf_get_task_stack(task, &event->kernel_stack[1],
				       sizeof(event->kernel_stack) - sizeof(__u64), 0);
	if (size <= 0)
		return;
	__u64 return_address = event->kernel_stack[1];
	__u8 opcode = 0;
	__s32 displacement = 0;
	bpf_probe_read_kernel(&opcode, sizeof(opcode), (void *)return_address - 5);
	bpf_probe_read_kernel(&displacement, sizeof(displacement), (void *)return_address - 4);
	/* Like the other entries, this one is an address after an instruction of its function. */
	event->kernel_stack[0] = opcode == CALL_OPCODE ? return_address + displacement + 1 : 0;
	event->kernel_depth = (__u64)size / sizeof(__u64) + 1;
}

/* Return the state of @task, and begin to follow it if it predates the hooks. */
static __always_inline struct wait_thread *ensure_wait_thread(struct task_struct *task, __u64 now)
{
	struct wait_thread *thread = get_wait_thread(task);
	if (thread || (config.is_task_scope && !task_may_be_followed(task)))
		return thread;
	thread = create_wait_thread(task);
	if (thread && !task->on_cpu)
		begin_wait(thread, task, task->__state, now);
	return thread;
}

static __always_inline bool is_claim_due(const struct hook_control *control, __u64 start_ns,
					 __u64 now, bool is_memory_locked)
{
	__s64 age_ns = now - start_ns, forced_age_ns = control->forced_claim_age_ns;
	if (age_ns < (__s64)control->sweep_min_age_ns)
		return false;
	/* A memory map is usually locked only briefly, so a later sweep gets the user stack. */
	if (is_memory_locked)
		return age_ns >= forced_age_ns &&
		       (__s64)(now - control->claims_valid_ns) >= forced_age_ns;
	return control->claim_budget > 0 || age_ns >= forced_age_ns;
}

/* Report each thread that has been waiting for long enough, and that is not claimed yet. */
SEC("iter/task") int sweep_task(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct hook_control *control = get_hook_control();
	struct hook_event *event = sweep_events_at(0);
	if (!task || !control || !event || task->flags & PF_EXITING)
		return 0;
	__u64 now = bpf_ktime_get_ns();
	volatile struct wait_thread *thread = ensure_wait_thread(task, now);
	if (!thread)
		return 0;
	__u64 start_ns = thread->start_ns;
	bool was_claimed = thread->claimed_start_ns == start_ns;
	bool is_memory_locked =
		BPF_CORE_READ(task, mm, mmap_lock.count.counter) & RWSEM_WRITER_OR_WAITERS;
	if (!start_ns || thread->wake_ns ||
	    !is_claim_due(control, start_ns, now, is_memory_locked) ||
	    (was_claimed && thread->claim_ns >= control->claims_valid_ns) ||
	    is_idle_kernel_thread(task, thread->state) || !should_record_task(task, control))
		return 0;

	describe_task(event, task, HOOK_EVENT_CLAIMED, now);
	describe_wait(event, task, (void *)thread);
	read_kernel_stack(event, task);
	event->thread.mm_id = BPF_CORE_READ(task, mm, context.ctx_id);
	event->cpu = task->wake_cpu;
	event->start_ns = start_ns;
	event->flags |= was_claimed ? WAIT_WAS_CLAIMED : 0;
	event->flags |= is_memory_locked ? 0 : HOOK_HAS_MEMORY;
	/* If the event does not fit in the buffer, the kernel calls the program for @task again. */
	if (bpf_seq_write(context->meta->seq, event, get_hook_event_size(event)) < 0)
		return 0;

	__u64 previous_claim_ns = thread->claim_ns;
	thread->claim_ns = now;
	thread->claimed_start_ns = start_ns;
	/* The atomic operation also orders the claim before the check that follows. */
	__sync_fetch_and_add(&control->claim_budget, -1);
	/* If the wait has ended meanwhile, an event with start_ns 0 cancels the claim. */
	if (thread->start_ns != start_ns || task->on_cpu) {
		thread->claim_ns = previous_claim_ns;
		thread->claimed_start_ns = was_claimed ? start_ns : 0;
		event->start_ns = event->kernel_depth = 0;
		bpf_seq_write(context->meta->seq, event, HOOK_EVENT_FIXED_SIZE);
	}
	return 0;
}

#endif
