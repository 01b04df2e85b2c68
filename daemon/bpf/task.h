/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The fields of the kernel's task structure that the programs read. libbpf relocates them. */
#ifndef BPF_TASK_H
#define BPF_TASK_H
#include "daemon/bpf/program.h"

#include <bpf/bpf_core_read.h>

#define PF_EXITING 0x00000004
#define PF_KTHREAD 0x00200000
#define KERNEL_STACK_SIZE 16384
#define USER_CODE_SEGMENT_64 0x33

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct rw_semaphore {
	struct {
		long counter;
	} count;
};

struct maple_tree {
	unsigned int ma_flags;
};

struct percpu_counter {
	__s64 count;
};

struct mm_struct {
	struct maple_tree mm_mt;
	struct rw_semaphore mmap_lock;
	struct percpu_counter rss_stat[4];
	unsigned long start_code, end_code, brk, start_stack;
	struct {
		__u64 ctx_id;
	} context;
};

struct thread_struct {
	unsigned long fsbase;
};

struct cred {
	struct {
		__u32 val;
	} euid;
};

struct sched_info {
	unsigned long long run_delay;
};

struct sched_entity {
	struct cfs_rq *cfs_rq;
};

struct task_struct {
	unsigned int __state, flags;
	void *stack;
	unsigned int on_cpu;
	int wake_cpu;
	struct sched_entity se;
	bool throttled;
	struct sched_info sched_info;
	struct mm_struct *mm;
	unsigned int in_execve : 1, in_memstall : 1, in_iowait : 1;
	int pid, tgid;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct completion *vfork_done;
	struct signal_struct *signal;
	__u64 start_time;
	unsigned long min_flt;
	const struct cred *cred;
	char comm[16];
	struct files_struct *files;
	unsigned long sas_ss_sp, sas_ss_size;
	struct css_set *cgroups;
	void *perf_event_ctxp;
	struct thread_struct thread;
};

/* The layout before Linux 6.2. */
struct task_struct___two_contexts {
	void *perf_event_ctxp[2];
};
#pragma clang attribute pop

/*
 * In a recording of a command or a process, every target task has per-task perf events. Few other
 * tasks do, so this serves as a filter.
 */
static __always_inline bool task_may_be_followed(struct task_struct *task)
{
	/* An exiting task loses its events before it has finished freeing its resources. */
	if (BPF_CORE_READ(task, flags) & PF_EXITING)
		return true;
	struct task_struct___two_contexts *legacy_task = (void *)task;
	if (bpf_core_field_exists(legacy_task->perf_event_ctxp[1]))
		return BPF_CORE_READ(legacy_task, perf_event_ctxp[1]);
	return BPF_CORE_READ(task, perf_event_ctxp);
}

/*
 * Fill @thread for @task, whose user registers are at the kernel address @user_regs. Returns false
 * if @task has no user stack.
 */
static __always_inline bool task_read_context(struct task_struct *task, void *user_regs,
					      struct thread_context *thread)
{
	struct mm_struct *mm = BPF_CORE_READ(task, mm);
	if (!mm || (BPF_CORE_READ(task, flags) & PF_KTHREAD) ||
	    bpf_probe_read_kernel(&thread->regs, sizeof(thread->regs), user_regs) < 0 ||
	    thread->regs.sp < PAGE_SIZE)
		return false;
	thread->fs_base = BPF_CORE_READ(task, thread.fsbase);
	thread->start_stack = BPF_CORE_READ(mm, start_stack);
	thread->alternate_stack = BPF_CORE_READ(task, sas_ss_sp);
	thread->alternate_stack_size = BPF_CORE_READ(task, sas_ss_size);
	return true;
}

#endif
