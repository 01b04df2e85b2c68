#include "daemon/recorder/task_times.h"

#include "daemon/ipc/status.h"
#include "daemon/recorder/ring.h"
#include "daemon/target/process.h"
#include "libutil/procfs.h"

/*
 * A thread that has not run for this long is removed, because its exit record may have been lost.
 */
#define THREAD_TIMEOUT_NS (600 * NSEC_PER_SEC)
#define NOT_READ (-1)
/* /proc truncates both the user and the system time of children to a tick of 10 ms. */
#define ROUNDING_ERROR_NS (20 * NSEC_PER_MSEC)
/* clock_getcpuclockid() makes a system call that the sandbox forbids. This is the kernel's ABI. */
#define PROCESS_CPU_CLOCK(pid) ((clockid_t)(~(uint32_t)(pid) << 3 | 2))

static struct process_time *add_process(struct task_times *times, uint32_t pid)
{
	struct process_time *previous = map_get_pointer(&times->processes_by_pid, pid);
	struct process_time *process = malloc(sizeof(*process));
	if (!process || !array_reserve(&times->processes, times->processes.count + 1) ||
	    !map_put_pointer(&times->processes_by_pid, pid, process)) {
		free(process);
		return NULL;
	}
	if (previous)
		previous->has_exited = true;
	*process = (struct process_time){ .pid = pid,
					  .kernel_self_ns = NOT_READ,
					  .kernel_children_ns = NOT_READ };
	times->processes.items[times->processes.count++] = process;
	return process;
}

static struct thread_time *get_or_create_thread(struct task_times *times, uint32_t pid,
						uint32_t tid)
{
	struct thread_time *thread = map_get_pointer(&times->threads_by_tid, tid);
	if (thread)
		return thread;
	struct process_time *process =
		map_get_pointer(&times->processes_by_pid, pid) ?: add_process(times, pid);
	thread = process ? malloc(sizeof(*thread)) : NULL;
	if (!thread || !array_reserve(&times->threads, times->threads.count + 1) ||
	    !map_put_pointer(&times->threads_by_tid, tid, thread)) {
		free(thread);
		return NULL;
	}
	*thread = (struct thread_time){ .process = process, .tid = tid };
	times->threads.items[times->threads.count++] = thread;
	process->thread_count++;
	return thread;
}

static void free_thread(struct thread_time *thread)
{
	array_free(&thread->cpus);
	free(thread);
}

void task_times_free(struct task_times *times)
{
	array_for_each(thread, &times->threads)
		free_thread(*thread);
	array_for_each(process, &times->processes)
		free(*process);
	array_free(&times->threads);
	array_free(&times->processes);
	map_free(&times->threads_by_tid);
	map_free(&times->processes_by_pid);
}

static struct cpu_time *get_cpu_time(struct thread_time *thread)
{
	array_for_each(time, &thread->cpus)
		if (time->cpu == thread->cpu)
			return time;
	struct cpu_time *time = array_add(&thread->cpus);
	if (time)
		time->cpu = thread->cpu;
	return time;
}

/* Add the time from thread->running_since_ns to @end, and mark @thread as off the CPU. */
static void mark_thread_stopped(struct task_times *times, struct thread_time *thread, int64_t end)
{
	int64_t start = thread->running_since_ns;
	thread->running_since_ns = 0;
	/* Discard the time slice if the switch record that ended it may have been lost. */
	if (!start || start < times->table->last_loss_ns || end < start)
		return;
	thread->process->self_ns += end - start;
	thread->process->is_active = true;
	thread->last_active_ns = end;

	const struct shared_status *status = times->table->status;
	if (!status->sampling_start_ns)
		return;
	int64_t sampled_ns =
		MIN(end, status->sampling_stop_ns ?: end) - MAX(start, status->sampling_start_ns);
	struct cpu_time *time = sampled_ns > 0 ? get_cpu_time(thread) : NULL;
	if (time)
		time->total_ns += sampled_ns;
}

static void mark_thread_running(struct task_times *times, struct thread_time *thread, uint32_t cpu,
				int64_t time)
{
	mark_thread_stopped(times, thread, time);
	thread->running_since_ns = thread->last_active_ns = time;
	thread->cpu = cpu;
	thread->process->is_active = true;
}

static void remove_thread(struct task_times *times, struct thread_time *thread)
{
	thread->has_exited = true;
	thread->process->thread_count--;
	map_remove(&times->threads_by_tid, thread->tid);
}

static void handle_fork(struct task_times *times, const struct record *record)
{
	struct cursor body = record->body;
	uint32_t pid = cursor_read_u32(&body), parent_pid = cursor_read_u32(&body);
	struct process_time *process = pid == parent_pid ? NULL : add_process(times, pid);
	if (process) {
		process->parent_pid = parent_pid;
		process->is_followed_from_start = true;
		process->has_self_baseline = process->has_children_baseline = true;
	}
	struct thread_time *thread = get_or_create_thread(times, pid, cursor_read_u32(&body));
	if (thread) {
		thread->has_fork_record = true;
		thread->last_active_ns = record->time;
	}
}

static void handle_exit(struct task_times *times, const struct record *record)
{
	struct thread_time *thread = get_or_create_thread(times, record->pid, record->tid);
	if (!thread)
		return;
	mark_thread_stopped(times, thread, record->time);
	remove_thread(times, thread);
}

/* A non-leader thread takes the leader's tid in execve(), and its old tid gets no exit record. */
static void remove_other_threads(struct task_times *times, const struct thread_time *exec_thread,
				 int64_t time)
{
	if (exec_thread->process->thread_count == 1)
		return;
	array_for_each(entry, &times->threads) {
		struct thread_time *thread = *entry;
		if (thread->process == exec_thread->process && thread != exec_thread &&
		    !thread->has_exited) {
			mark_thread_stopped(times, thread, time);
			remove_thread(times, thread);
		}
	}
}

struct thread_time *task_times_handle_record(struct task_times *times, const struct record *record,
					     uint32_t cpu)
{
	bool is_sample = record->type == PERF_RECORD_SAMPLE;
	bool is_switch = record->type == PERF_RECORD_SWITCH;
	bool is_exec =
		record->type == PERF_RECORD_COMM && record->misc & PERF_RECORD_MISC_COMM_EXEC;
	if (record->type == PERF_RECORD_FORK)
		handle_fork(times, record);
	if (record->type == PERF_RECORD_EXIT)
		handle_exit(times, record);
	/*
	 * Each of these records implies a running thread, which may have been scheduled before the
	 * events were opened.
	 */
	struct thread_time *thread = NULL;
	if (is_sample || is_switch || is_exec)
		thread = get_or_create_thread(times, record->pid, record->tid);
	if (!thread)
		return NULL;

	if (is_exec)
		remove_other_threads(times, thread, record->time);
	if (is_switch && record->misc & PERF_RECORD_MISC_SWITCH_OUT) {
		mark_thread_stopped(times, thread, record->time);
		return NULL;
	}
	if (is_switch) {
		thread->running_since_ns = 0;
		thread->switch_count++;
		thread->process->switch_count++;
	}
	mark_thread_running(times, thread, cpu, record->time);
	return is_sample ? thread : NULL;
}

static void read_children_total(struct task_times *times, struct process_time *process)
{
	cleanup(buffer_free) struct buffer text = {};
	struct procfs_stat stat;
	if (access_read_file(times->table->access, BROKER_STAT, process->pid, &text) != 0 ||
	    !procfs_parse_stat(buffer_get_text(&text), &stat))
		return;
	process->kernel_children_ns = stat.children_ticks * (NSEC_PER_SEC / sysconf(_SC_CLK_TCK));
	process->parent_pid = process->parent_pid ?: stat.parent_pid;
}

void task_times_read_kernel_totals(struct task_times *times)
{
	/*
	 * Do the slow /proc reads first, so that the CPU clocks are read as close to
	 * the scheduler's now_ns as possible.
	 */
	array_for_each(entry, &times->processes) {
		struct process_time *process = *entry;
		bool needs_total = process->unverified_children_ns > 0 ||
				   process->has_unfollowed_child ||
				   !process->has_children_baseline || process == times->target;
		if (needs_total && process->is_active && !process->has_exited)
			read_children_total(times, process);
	}
	array_for_each(entry, &times->processes) {
		struct process_time *process = *entry;
		if (process == times->target || (process->is_active && !process->has_exited))
			process->kernel_self_ns =
				units_get_time_ns(PROCESS_CPU_CLOCK(process->pid)) ?: NOT_READ;
	}
}

static bool has_exited(const struct task_times *times, const struct process_time *process)
{
	const struct process *entry = map_get_pointer(&times->table->processes, process->pid);
	return !process->thread_count && (process->has_exited || !entry || entry->exit_ns);
}

/*
 * The execution of a setuid or unreadable program removes a process's events with an exit record.
 * A real exit costs less than the process's earlier CPU time, which distinguishes the two.
 */
static void correct_self_time(struct process_time *process)
{
	if (process->kernel_self_ns == NOT_READ)
		return;
	int64_t missing_ns =
		process->has_self_baseline ? process->kernel_self_ns - process->self_ns : 0;
	process->has_lost_events |=
		process->has_exited && missing_ns > process->self_ns + ROUNDING_ERROR_NS;
	if (process->has_lost_events)
		process->unfollowed_ns = missing_ns;
	else
		process->correction_ns = missing_ns;
	process->self_ns = process->kernel_self_ns;
	process->has_self_baseline = true;
}

/* The fork record is missing if it was lost, or if a previous recorder consumed it. */
static uint32_t get_parent_pid(const struct task_times *times, const struct process_time *process)
{
	if (process->parent_pid)
		return process->parent_pid;
	const struct process *entry = map_get_pointer(&times->table->processes, process->pid);
	return entry ? entry->parent_pid : 0;
}

/* Return the live ancestor whose kernel total will include @process, or else the target. */
static struct process_time *find_live_ancestor(const struct task_times *times,
					       const struct process_time *process)
{
	/* The depth limit guards against a cycle of reused pids. */
	for (size_t depth = 0; depth < times->processes.count; depth++) {
		struct process_time *parent =
			map_get_pointer(&times->processes_by_pid, get_parent_pid(times, process));
		if (!parent || parent == times->target)
			break;
		if (!parent->has_exited)
			return parent;
		process = parent;
	}
	return times->target;
}

static bool has_all_baselines(const struct process_time *process)
{
	return process->has_self_baseline && process->has_children_baseline &&
	       !process->has_child_without_baseline;
}

/* Add the totals of the exited @process to the ancestor whose kernel total will include them. */
static void transfer_to_ancestor(struct task_times *times, const struct process_time *process)
{
	struct process_time *ancestor = find_live_ancestor(times, process);
	int64_t total_ns = process->self_ns + process->children_ns;
	ancestor->children_ns += total_ns;
	if (process->has_lost_events || process->has_unfollowed_child)
		ancestor->has_unfollowed_child = true;
	else
		ancestor->unverified_children_ns += total_ns;
	if (!has_all_baselines(process) && !ancestor->is_followed_from_start)
		ancestor->has_child_without_baseline = true;
}

/*
 * Divide @missing_ns, by which a kernel total exceeds that of @process, between exits and processes
 * that were not followed. The exits cost at most @exit_limit_ns. Time that may predate this
 * recorder is discarded: it is outside of the recording, or a previous recorder has stored it.
 */
static void attribute_missing_time(struct process_time *process, int64_t missing_ns,
				   int64_t exit_limit_ns)
{
	if (missing_ns <= 0 || !has_all_baselines(process))
		return;
	int64_t exit_ns = MIN(missing_ns, exit_limit_ns), excess_ns = missing_ns - exit_ns;
	process->exited_children_ns += exit_ns;
	if (process->has_lost_events || process->has_unfollowed_child ||
	    (process->is_followed_from_start && excess_ns > ROUNDING_ERROR_NS))
		process->unfollowed_ns += excess_ns;
	else if (process->is_followed_from_start)
		process->exited_children_ns += excess_ns;
}

static void correct_children_time(struct process_time *process)
{
	if (process->kernel_children_ns == NOT_READ)
		return;
	int64_t missing_ns = process->kernel_children_ns - process->children_ns;
	if (!process->has_children_baseline) {
		process->children_ns += missing_ns;
		process->has_children_baseline = true;
	} else if (missing_ns > 0) {
		attribute_missing_time(process, missing_ns, process->unverified_children_ns);
		process->children_ns += missing_ns;
		process->unverified_children_ns = 0;
		process->has_unfollowed_child = process->has_child_without_baseline = false;
	}
}

void task_times_end_interval(struct task_times *times, bool is_last)
{
	int64_t now = times->table->scheduler->now_ns;
	array_for_each(entry, &times->threads) {
		struct thread_time *thread = *entry;
		if (thread->running_since_ns &&
		    thread->running_since_ns >= times->table->last_loss_ns)
			mark_thread_running(times, thread, thread->cpu, now);
		else if (!thread->has_exited && now - thread->last_active_ns > THREAD_TIMEOUT_NS)
			remove_thread(times, thread);
	}
	array_for_each(process, &times->processes) {
		(*process)->has_exited = has_exited(times, *process);
		correct_self_time(*process);
	}
	array_for_each(process, &times->processes)
		if ((*process)->has_exited && *process != times->target)
			transfer_to_ancestor(times, *process);
	array_for_each(process, &times->processes)
		if (!(*process)->has_exited)
			correct_children_time(*process);

	/*
	 * The supervisor is the command's parent, and obtains the command's CPU time from wait4().
	 */
	struct process_time *target = times->target;
	int64_t command_ns = times->table->status->command_cpu_ns;
	if (is_last)
		attribute_missing_time(target, command_ns - target->self_ns - target->children_ns,
				       target->unverified_children_ns +
					       (target->has_lost_events ? 0 : target->self_ns));
}

static void reset_threads(struct task_times *times)
{
	size_t live_count = 0;
	array_for_each(entry, &times->threads) {
		struct thread_time *thread = *entry;
		if (thread->has_exited) {
			free_thread(thread);
			continue;
		}
		array_for_each(time, &thread->cpus)
			time->previous_ns = time->total_ns;
		thread->switch_count = 0;
		memset(thread->sample_counts, 0, sizeof(thread->sample_counts));
		thread->process->is_active |= thread->running_since_ns != 0;
		times->threads.items[live_count++] = thread;
	}
	times->threads.count = live_count;
}

void task_times_begin_interval(struct task_times *times)
{
	size_t live_count = 0;
	array_for_each(entry, &times->processes) {
		struct process_time *process = *entry;
		if (process->has_exited && process != times->target) {
			if (map_get_pointer(&times->processes_by_pid, process->pid) == process)
				map_remove(&times->processes_by_pid, process->pid);
			free(process);
			continue;
		}
		/* The target may be running in the kernel without any record that shows it. */
		process->is_active = process == times->target;
		process->kernel_self_ns = process->kernel_children_ns = NOT_READ;
		process->correction_ns = process->exited_children_ns = process->unfollowed_ns = 0;
		process->switch_count = 0;
		times->processes.items[live_count++] = process;
	}
	times->processes.count = live_count;
	reset_threads(times);
}

bool task_times_start(struct task_times *times, struct process_table *table, uint32_t target_pid)
{
	times->table = table;
	times->target = add_process(times, target_pid);
	if (!times->target)
		return false;
	times->target->is_active = true;
	times->target->is_followed_from_start = table->is_before_exec;
	task_times_read_kernel_totals(times);
	correct_self_time(times->target);
	correct_children_time(times->target);
	task_times_begin_interval(times);
	return true;
}
