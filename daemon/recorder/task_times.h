/*
 * Measures the CPU time of followed tasks, for recordings that have only per-task timers.
 *
 * Context switch records give each thread's time on each CPU. They omit the cost of switches and
 * exits, and include hypervisor steal time. At the end of each interval, the kernel's accounting
 * corrects this: from the CPU clock of a running process, and from the parent's total for reaped
 * children after it exits.
 */
#ifndef TASK_TIMES_H
#define TASK_TIMES_H
#include "daemon/ipc/event.h"
#include "daemon/target/process_table_state.h"

struct record;

struct process_time {
	uint32_t pid, parent_pid;
	uint32_t thread_count;
	bool has_exited;
	bool is_active; /* a thread has run in this interval */

	/* The accounted totals. Each is comparable with the kernel's once it has a baseline. */
	int64_t self_ns, children_ns;
	bool has_self_baseline, has_children_baseline;
	/* The kernel's totals at the end of this interval; negative if they were not read. */
	int64_t kernel_self_ns, kernel_children_ns;
	int64_t unverified_children_ns; /* CPU time of children whose exit was recorded */
	/*
	 * This recorder has followed the process since its start, so no child has earlier CPU time.
	 */
	bool is_followed_from_start;
	bool has_lost_events; /* the process continued to run after its exit record */
	/* These describe exited children that ->kernel_children_ns does not include yet. */
	bool has_unfollowed_child, has_child_without_baseline;

	/* The results of task_times_end_interval(): time that no switch record covers. */
	int64_t correction_ns, exited_children_ns, unfollowed_ns;
	uint64_t switch_count; /* of all threads in this interval */
};

/* The time that a thread has run on one CPU while sampling was on. */
struct cpu_time {
	uint32_t cpu;
	/* current total, and total at the interval's start */
	int64_t total_ns, previous_ns;
};

struct thread_time {
	struct process_time *process;
	uint32_t tid, cpu;
	bool has_exited;
	bool has_fork_record; /* so its timers started with its first instruction */
	/* For each clock event: the index in deferred_samples.threads plus 1, or 0. */
	uint32_t deferred_numbers[CLOCK_EVENTS_MAX];
	int64_t running_since_ns; /* 0 while it is off the CPU */
	int64_t last_active_ns;
	ARRAY(struct cpu_time) cpus;
	/* These counters are reset in each interval. */
	uint64_t switch_count, sample_counts[CLOCK_EVENTS_MAX];
};

/*
 * A zero-initialized struct is inactive. An exited task stays in the arrays until its interval
 * ends.
 */
struct task_times {
	struct process_table *table;
	struct process_time *target; /* the command, or the process of --pid */
	ARRAY(struct process_time *) processes;
	ARRAY(struct thread_time *) threads;
	struct map processes_by_pid, threads_by_tid;
};

/* Start measuring the process @target_pid and its descendants. Returns false when out of memory. */
bool task_times_start(struct task_times *times, struct process_table *table, uint32_t target_pid);
void task_times_free(struct task_times *times);

/*
 * Process @record from the ring buffer of @cpu. Records must be in timestamp order. Returns the
 * thread of a sample, and NULL for other records.
 */
struct thread_time *task_times_handle_record(struct task_times *times, const struct record *record,
					     uint32_t cpu);

/*
 * Ending an interval takes three calls. Read the kernel's totals just before the scheduler's
 * now_ns is set. End the interval once the ring buffers are drained up to that time. Begin the next
 * interval after using the results.
 */
void task_times_read_kernel_totals(struct task_times *times);
void task_times_end_interval(struct task_times *times, bool is_last);
void task_times_begin_interval(struct task_times *times);

#endif
