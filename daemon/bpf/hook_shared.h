/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Definitions shared by the scheduler and memory hooks (hooks.bpf.c) and the daemon. All times are
 * on CLOCK_MONOTONIC. doc/internals/off-cpu.md and memory.md describe the methods.
 */
#ifndef BPF_HOOK_SHARED_H
#define BPF_HOOK_SHARED_H
#include "daemon/bpf/memory_shared.h"
#include "daemon/bpf/shared.h"

#define HOOK_KERNEL_DEPTH_MAX 127 /* one less than a power of two */
/* A capture's id is a sequence number times this, plus the number of its CPU. */
#define HOOK_CPUS_MAX 8192

/* The constants of the hooks, which the loader sets. */
struct hook_config {
	__u64 period_ns;     /* a wait of at least this duration is not sampled by duration */
	__u64 cgroup_id;     /* of the target in the perf_event hierarchy, or 0 */
	__u32 stratum_rate;  /* samples per second of one process, system call and duration */
	__u32 pid_namespace; /* the inode number of the daemon's namespace */
	__u32 supervisor_pid;
	bool is_task_scope; /* the target is a command or a process */
};

/* Memory that the hooks share with the recorder. */
struct hook_control {
	/*
	 * A sweep claims the waits that it reports. The recorder has stacks for the claims that
	 * were made between these two times, and a sweep repeats the earlier ones.
	 */
	__u64 claims_valid_ns, claims_confirmed_ns;
	__u64 sweep_min_age_ns;	   /* a sweep skips more recent waits */
	__u64 forced_claim_age_ns; /* a sweep claims older waits regardless of @claim_budget */
	__u64 drained_ns;	   /* when the recorder last read the ring */
	__s32 claim_budget;	   /* the number of waits that the sweep may still claim */
	__u32 thinning;		   /* only one in this many samples is captured; 0 means 1 */
	__u32 recorder_pid;
	/* Powers of two that multiply the sampling periods of memory; 0 means 1. */
	__u32 page_period_factor, allocation_period_factor;

	/* The hooks update the remaining fields. */
	__u64 hook_ns;	  /* the estimated CPU time of the hooks */
	__u64 lost_count; /* events that did not fit in the ring */
};

enum hook_event_type {
	HOOK_EVENT_RESUMED, /* the thread has returned to a CPU */
	HOOK_EVENT_WAKING,  /* the thread, or an interrupt on its CPU, is waking @wakee_tid */
	HOOK_EVENT_CLAIMED, /* a sweep found the thread waiting */
	HOOK_EVENT_MEMORY,  /* the thread has acquired memory */
};

enum hook_event_flag {
	HOOK_HAS_CONTEXT = 1, /* @thread is valid */
	/* The user stack and the probe data precede the event; after a sweep, they can be read. */
	HOOK_HAS_MEMORY = 2,
	WAIT_WAS_CLAIMED = 4,  /* an earlier sweep has claimed this wait */
	WAIT_NESTED_WAKER = 8, /* the waker was an interrupt, and has no event */
};

/* Ids are those in the daemon's pid namespace, and 0 for a task outside it. */
struct hook_task {
	__u32 pid, tid;
	char comm[16];
};

struct hook_event {
	__u64 time;
	union {
		struct memory_event memory; /* only for HOOK_EVENT_MEMORY */
		struct {
			__u64 start_ns; /* when the waiting thread left the CPU */
			/* The start of the thread's last claimed wait, which this event closes; or
			 * 0. */
			__u64 claimed_start_ns;
			/*
			 * The wait ends with @runnable_ns on the run queue, of which @throttled_ns
			 * was throttled.
			 */
			__u64 runnable_ns, throttled_ns;
			/* The time that this sample represents, for each of the two parts. */
			__u64 blocked_weight_ns, runnable_weight_ns;
		};
	};
	__u64 cgroup_id;
	struct thread_context thread;
	struct hook_task task;
	struct hook_task cpu_holder; /* at a random time of the runnable part */
	__u32 uid, cpu, wakee_pid, wakee_tid;
	__u8 type, flags;
	__u8 kind, object; /* enum wait_kind and enum wait_object, of the first part */
	__u8 is_cpu_idle;  /* @cpu_holder is the idle task */
	__u32 kernel_depth;
	__u64 kernel_stack[HOOK_KERNEL_DEPTH_MAX]; /* only @kernel_depth entries are written */
};

#define HOOK_EVENT_FIXED_SIZE __builtin_offsetof(struct hook_event, kernel_stack)

#endif
