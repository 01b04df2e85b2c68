/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The state that the scheduler hooks keep for each thread, and the description of its wait. */
#ifndef BPF_WAIT_THREAD_H
#define BPF_WAIT_THREAD_H
#include "daemon/bpf/hook_target.h"
#include "daemon/bpf/wait_object.h"
#include "daemon/bpf/wait_sampling.h"

#define TASK_INTERRUPTIBLE 0x1
#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_STOPPED_OR_TRACED 0xc
#define TASK_NOLOAD 0x400

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct cfs_rq {
	int throttle_count;
	__u64 throttled_clock_pelt_time;
};
#pragma clang attribute pop

/* The fields that every context switch uses come first. */
struct wait_thread {
	__u64 start_ns;	    /* when the thread left the CPU; 0 while it runs */
	__u64 run_delay_ns; /* the kernel's sum of run queue time, at @start_ns */
	__u64 wake_ns;	    /* 0 until the wakeup */
	__u64 blocked_weight_ns;
	__u64 claimed_start_ns; /* the value of @start_ns when a sweep claimed the wait; or 0 */
	struct wait_sampler blocked_sampler, runnable_sampler;
	__u32 state;	  /* the task's state at @start_ns; 0 if it was preempted */
	__u32 latency_ns; /* of the last wakeup, which is added to the next wait */
	bool is_throttled, has_nested_waker;
	__u64 claim_ns;
	/* The run queue of a preempted thread, and the sum of its throttled time at @start_ns. */
	__u64 run_queue, run_queue_throttled_ns;
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct wait_thread);
} wait_threads SEC(".maps");

static __always_inline __u32 wait_get_random(void)
{
	return bpf_get_prandom_u32();
}

static __always_inline struct wait_thread *get_wait_thread(struct task_struct *task)
{
	return bpf_task_storage_get(&wait_threads, task, NULL, 0);
}

/*
 * Before Linux 6.4 the allocation can wake kswapd, so this must not be called with a run queue
 * locked.
 */
static __always_inline struct wait_thread *create_wait_thread(struct task_struct *task)
{
	return bpf_task_storage_get(&wait_threads, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

/* Since Linux 6.18 each task is throttled as it returns to user mode; before, its run queue was. */
static __always_inline bool has_task_throttling(void)
{
	return bpf_core_field_exists(struct task_struct, throttled);
}

static __always_inline bool is_task_throttled(struct task_struct *task)
{
	if (has_task_throttling())
		return task->throttled;
	return bpf_core_field_exists(struct cfs_rq, throttle_count) &&
	       task->se.cfs_rq->throttle_count;
}

static __always_inline bool has_run_queue_throttled_time(void)
{
	return !has_task_throttling() &&
	       bpf_core_field_exists(struct cfs_rq, throttled_clock_pelt_time);
}

static __always_inline void begin_wait(struct wait_thread *thread, struct task_struct *task,
				       __u32 state, __u64 now)
{
	thread->run_delay_ns = task->sched_info.run_delay;
	thread->wake_ns = thread->blocked_weight_ns = 0;
	thread->state = state;
	thread->has_nested_waker = false;
	thread->is_throttled = !state && is_task_throttled(task);
	if (!state && has_run_queue_throttled_time()) {
		struct cfs_rq *run_queue = BPF_CORE_READ(task, se.cfs_rq);
		thread->run_queue = (__u64)run_queue;
		thread->run_queue_throttled_ns =
			BPF_CORE_READ(run_queue, throttled_clock_pelt_time);
	}
	thread->start_ns = now;
}

/* Return the part of @runnable_ns, which has just ended, for which @task was throttled. */
static __always_inline __u64 get_throttled_ns(const struct wait_thread *thread,
					      struct task_struct *task, __u64 runnable_ns)
{
	if (!thread->state && has_run_queue_throttled_time()) {
		struct cfs_rq *run_queue = BPF_CORE_READ(task, se.cfs_rq);
		__u64 throttled_ns = BPF_CORE_READ(run_queue, throttled_clock_pelt_time) -
				     thread->run_queue_throttled_ns;
		if ((__u64)run_queue == thread->run_queue)
			return throttled_ns < runnable_ns ? throttled_ns : runnable_ns;
	}
	return thread->is_throttled ? runnable_ns : 0;
}

/* Kernel threads that wait for work are not recorded. */
static __always_inline bool is_idle_kernel_thread(struct task_struct *task, __u32 state)
{
	return task->flags & PF_KTHREAD && state &&
	       (state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) != TASK_UNINTERRUPTIBLE;
}

static __always_inline enum wait_kind get_wait_kind(const struct wait_thread *thread,
						    struct task_struct *task)
{
	if (!thread->state)
		return thread->is_throttled ? WAIT_THROTTLED : WAIT_RUNNABLE;
	if (thread->state & TASK_STOPPED_OR_TRACED)
		return WAIT_STOPPED;
	if (bpf_core_field_exists(task->in_memstall) &&
	    BPF_CORE_READ_BITFIELD_PROBED(task, in_memstall))
		return WAIT_MEMORY_STALL;
	if (BPF_CORE_READ_BITFIELD_PROBED(task, in_iowait))
		return WAIT_IO;
	return thread->state & TASK_UNINTERRUPTIBLE ? WAIT_UNINTERRUPTIBLE : WAIT_INTERRUPTIBLE;
}

/* Add the kind and the object of the wait of @thread to @event, after describe_task(). */
static __always_inline void describe_wait(struct hook_event *event, struct task_struct *task,
					  const struct wait_thread *thread)
{
	const struct user_regs *regs = &event->thread.regs;
	event->kind = get_wait_kind(thread, task);
	if (event->kind == WAIT_INTERRUPTIBLE && regs->cs == USER_CODE_SEGMENT_64)
		event->object = find_wait_object(get_address(task),
						 get_address((void *)bpf_task_pt_regs(task)),
						 regs->orig_ax, regs->di, regs->si);
}

#endif
