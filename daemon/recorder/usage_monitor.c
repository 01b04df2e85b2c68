#include "daemon/recorder/usage_monitor.h"

#include <errno.h>

#include "daemon/ipc/status.h"
#include "libutil/procfs.h"

#define PASS_INTERVAL_NS NSEC_PER_SEC
/* The ring buffers are not drained during a pass. */
#define PASS_DURATION_MAX_NS (5 * NSEC_PER_MSEC)
#define FLUSH_PASS_DURATION_MAX_NS (50 * NSEC_PER_MSEC)
/* A token bucket for reads of /proc. The first read of a process that predates it is exempt. */
#define READS_PER_SECOND 50
#define READ_CREDIT_MAX 256
/*
 * Both values without privilege. The broker then competes with the profiled threads for a CPU, so
 * a read can block the drain for a whole round of the scheduler.
 */
#define UNPRIVILEGED_READ_LIMIT 2
/* Only reclaim or another process changes the usage of a process that does not run. */
#define IDLE_INTERVAL_PER_PROCESS_NS (NSEC_PER_SEC / 2)
#define IDLE_INTERVAL_MAX_NS (600 * NSEC_PER_SEC)
/* The factors by which the time since a process's last measurement gives its priority. */
#define ACTIVE_PRIORITY 16
#define CHANGING_PRIORITY 2048

/* A change is significant if it reaches both this size and this fraction of the usage. */
#define CHANGE_MIN_BYTES (256 << 10)
#define CHANGE_MIN_DIVISOR 1000
#define LABEL_AGE_MAX_NS (600 * NSEC_PER_SEC)

struct candidate {
	struct process *process;
	struct usage_state *state;
	double priority;
};

struct candidate_list {
	ARRAY(struct candidate) entries;
};

static struct process_table *get_table(const struct usage_monitor *monitor)
{
	return monitor->processor->table;
}

static uint64_t get_distance(uint64_t a, uint64_t b)
{
	return a > b ? a - b : b - a;
}

static bool is_significant(const struct memory_sizes *before, const struct memory_sizes *after)
{
	uint64_t total = before->anon_bytes + before->shared_bytes + before->swap_bytes;
	uint64_t change = get_distance(before->anon_bytes, after->anon_bytes) +
			  get_distance(before->shared_bytes, after->shared_bytes) +
			  get_distance(before->swap_bytes, after->swap_bytes);
	return change >= MAX(CHANGE_MIN_BYTES, total / CHANGE_MIN_DIVISOR);
}

/* Add a record with the task and the stored sizes of @state, no earlier than @second. */
static void write_record(struct usage_monitor *monitor, struct usage_state *state, int64_t second)
{
	state->stored_second = MAX(second, MAX(state->stored_second, monitor->segment_second));
	struct interned_stack stack;
	if (retained_stacks_resolve(monitor->stacks, state->task, &stack))
		writer_add_memory_usage(
			get_table(monitor)->output->writer,
			&(struct memory_usage){ state->stored_second, state->stored, stack.task });
}

/* With @needs_new_task, store nothing unless the process's task has changed. */
static void store_measurement(struct usage_monitor *monitor, struct process *process,
			      struct usage_state *state, bool needs_new_task, int64_t time)
{
	/* The segment will be discarded, and is not flushed until then. */
	if (monitor->processor->is_dropping && !state->is_final)
		return;
	struct sample sample = { .time = time, .pid = process->pid, .tid = process->pid };
	long task = sample_processor_intern_task(monitor->processor, &sample);
	/* Interning can rescan the process, and clear @state because of a lost exec record. */
	if (task < 0 || !state->measured_ns)
		return;
	state->labeled_ns = time;
	struct interned_stack previous;
	if (needs_new_task && retained_stacks_resolve(monitor->stacks, state->task, &previous) &&
	    previous.task == task)
		return;
	state->task = (struct stack_reference){ .task = task };
	state->stored = state->latest;
	write_record(monitor, state, scheduler_to_unix_seconds(process->scheduler, time));
}

/* A process may change its name, user or cgroup, most often soon after its start. */
static bool is_label_outdated(const struct process *process, const struct usage_state *state,
			      int64_t time)
{
	int64_t age_ns = state->labeled_ns - MAX(process->origin.start_ns, process->exec_ns);
	return time - state->labeled_ns >= MIN(MAX(4 * age_ns, NSEC_PER_SEC), LABEL_AGE_MAX_NS);
}

static void update_state(struct usage_state *state, const struct memory_sizes *sizes, int64_t time)
{
	state->latest = *sizes;
	state->measured_ns = MAX(time, state->measured_ns);
	state->is_changing = !usage_state_is_stored(state) || is_significant(&state->stored, sizes);
}

static void store_if_changed(struct usage_monitor *monitor, struct process *process,
			     struct usage_state *state, int64_t time)
{
	if (state->is_changing || is_label_outdated(process, state, time))
		store_measurement(monitor, process, state, !state->is_changing, time);
}

void usage_monitor_expect_change(struct usage_monitor *monitor, struct usage_state *state,
				 int64_t time)
{
	state->is_changing = true;
	state->event_ns = time;
	monitor->deadline_ns =
		MIN(monitor->deadline_ns, MAX(time, monitor->last_pass_ns) + PASS_INTERVAL_NS);
}

void usage_monitor_add_measurement(struct usage_monitor *monitor, struct process *process,
				   const struct memory_sizes *sizes, int64_t time)
{
	struct usage_state *state = monitor->get_state(process);
	if (!state || state->is_final)
		return;
	update_state(state, sizes, time);
	if (scheduler_to_unix_seconds(process->scheduler, time) > state->stored_second)
		store_if_changed(monitor, process, state, time);
	usage_monitor_expect_change(monitor, state, time);
}

void usage_monitor_add_final_measurement(struct usage_monitor *monitor, struct process *process,
					 const struct memory_sizes *sizes, int64_t time)
{
	struct usage_state *state = monitor->get_state(process);
	if (!state || state->is_final)
		return;
	state->is_final = true;
	update_state(state, sizes, time);
	store_measurement(monitor, process, state, false, time);
}

void usage_monitor_end_address_space(struct usage_monitor *monitor, struct usage_state *state,
				     int64_t time)
{
	const struct scheduler *scheduler = get_table(monitor)->scheduler;
	if (!usage_state_is_stored(state))
		return;
	if (memcmp(&state->stored, &state->latest, sizeof(state->stored)) != 0) {
		state->stored = state->latest;
		write_record(monitor, state,
			     scheduler_to_unix_seconds(scheduler, MIN(state->measured_ns, time)));
	}
	state->stored = (struct memory_sizes){};
	write_record(monitor, state, scheduler_to_unix_seconds(scheduler, time));
}

void usage_monitor_begin_segment(struct usage_monitor *monitor, int64_t start_ns)
{
	monitor->segment_second =
		scheduler_to_unix_seconds(get_table(monitor)->scheduler, start_ns);
	if (!monitor->last_pass_ns)
		monitor->start_ns = start_ns;
}

void usage_monitor_repeat_record(struct usage_monitor *monitor, struct usage_state *state)
{
	/* The wall clock may have been set back. */
	state->stored_second = 0;
	if (usage_state_is_stored(state))
		write_record(monitor, state, monitor->segment_second);
}

enum read_result {
	READ_SIZES,
	READ_NOTHING, /* the process may still be running */
	READ_EXITED,
};

static enum read_result read_sizes(struct process *process, struct memory_sizes *sizes)
{
	cleanup(buffer_free) struct buffer buffer = {};
	int ret =
		access_read_file(process->table->access, BROKER_STATUS, process->proc_tid, &buffer);
	if (ret < 0) {
		bool is_missing = ret == -ENOENT || ret == -ESRCH;
		if (!is_missing)
			return READ_NOTHING;
		/* The thread that stood in for an exited main thread has exited too. */
		bool was_main_thread = process->proc_tid == process->pid;
		process->proc_tid = process->pid;
		return was_main_thread ? READ_EXITED : READ_NOTHING;
	}
	const char *text = buffer_get_text(&buffer);
	uint64_t anon_kb, shared_kb, swap_kb, thread_count = 0;
	if (procfs_parse_status_number(text, "RssAnon", 0, &anon_kb) &&
	    procfs_parse_status_number(text, "RssShmem", 0, &shared_kb) &&
	    procfs_parse_status_number(text, "VmSwap", 0, &swap_kb)) {
		*sizes = (struct memory_sizes){ anon_kb << 10, shared_kb << 10, swap_kb << 10 };
		return READ_SIZES;
	}
	procfs_parse_status_number(text, "Threads", 0, &thread_count);
	return thread_count > 1 ? READ_NOTHING : READ_EXITED;
}

/* The usage at the start is the baseline from which reports compute growth. */
static bool needs_baseline(const struct usage_monitor *monitor, const struct process *process,
			   const struct usage_state *state)
{
	return !monitor->has_baselines && !state->measured_ns &&
	       MAX(process->fork_ns, process->exec_ns) < monitor->start_ns;
}

static void measure_process(struct usage_monitor *monitor, struct process *process,
			    struct usage_state *state)
{
	struct process_table *table = get_table(monitor);
	int64_t now_ns = table->scheduler->now_ns;
	bool is_baseline = needs_baseline(monitor, process, state);
	monitor->read_credit -= !is_baseline;
	int64_t previous_ns = state->measured_ns;
	state->measured_ns = now_ns;
	state->is_changing = false;

	struct memory_sizes sizes;
	enum read_result result = read_sizes(process, &sizes);
	if (result == READ_NOTHING)
		return;
	/* The counters may be those of another program, or the exit's own events may be unread. */
	if (table->has_unread_change && table->has_unread_change(table->context, process)) {
		state->is_changing = true;
		return;
	}
	if (result == READ_EXITED || (monitor->processor->run->scope == SCOPE_CGROUP &&
				      !process_update_membership(process, previous_ns))) {
		usage_monitor_end_address_space(monitor, state, process->exit_ns ?: now_ns);
		return;
	}
	/* A release and the decrease that it causes must fall on the same side of a range's end. */
	int64_t time = is_baseline ? monitor->start_ns : (state->event_ns ?: now_ns);
	state->event_ns = 0;
	update_state(state, &sizes, time);
	store_if_changed(monitor, process, state, time);
	state->is_changing &= !is_baseline && usage_state_is_stored(state);
}

static bool is_target(const struct usage_monitor *monitor, const struct process *process)
{
	if (!process_has_address_space(process) || process->pending_exec_ns ||
	    process->table->is_before_exec || (!process->memory && process_has_exited(process)))
		return false;
	return monitor->processor->run->scope != SCOPE_CGROUP || process->membership.is_member;
}

/* Return the priority of a measurement of @process, or 0 if none is due. */
static double get_priority(struct usage_monitor *monitor, struct process *process,
			   struct usage_state *state)
{
	struct process_table *table = get_table(monitor);
	int64_t now_ns = table->scheduler->now_ns;
	if (process->exit_ns && (!process->is_multithreaded || state->is_final)) {
		usage_monitor_end_address_space(monitor, state, process->exit_ns);
		state->is_final = true;
	}
	if (state->is_final || !(monitor->processor->run->has_memory || state->has_memory_samples))
		return 0;
	if (needs_baseline(monitor, process, state))
		return __builtin_inf();

	/* The first record of a process without samples would need further reads, for its task. */
	if (table->shared_identity.is_enabled && !process->last_sample_ns && !state->measured_ns)
		return 0;

	int64_t elapsed_ns =
		now_ns - (state->measured_ns ?: MAX(process->fork_ns, process->exec_ns)) + 1;
	if (state->is_changing || process->exit_ns > state->measured_ns)
		return (double)elapsed_ns * CHANGING_PRIORITY;
	if (process->last_sample_ns > state->measured_ns ||
	    (!state->measured_ns && elapsed_ns >= PASS_INTERVAL_NS))
		return (double)elapsed_ns * ACTIVE_PRIORITY;
	int64_t idle_interval_ns =
		MIN((int64_t)table->processes.count * IDLE_INTERVAL_PER_PROCESS_NS,
		    IDLE_INTERVAL_MAX_NS);
	return elapsed_ns >= MAX(idle_interval_ns, PASS_INTERVAL_NS) ? (double)elapsed_ns : 0;
}

static int compare_candidates(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;
	return COMPARE(b->priority, a->priority);
}

/* During a backlog, passes are frequent, so they skip the processes that were just measured. */
static void list_candidates(struct usage_monitor *monitor, int64_t measured_before_ns,
			    struct candidate_list *list)
{
	map_for_each(slot, &get_table(monitor)->processes) {
		struct process *process = slot->pointer;
		struct usage_state *state =
			is_target(monitor, process) ? monitor->get_state(process) : NULL;
		if (!state)
			continue;
		double priority = get_priority(monitor, process, state);
		if (priority > 0 &&
		    (!state->measured_ns || state->measured_ns < measured_before_ns) &&
		    !array_push(&list->entries, (struct candidate){ process, state, priority }))
			break;
	}
	array_sort(&list->entries, compare_candidates);
}

static void add_read_credit(struct usage_monitor *monitor, int64_t elapsed_ns)
{
	bool is_unprivileged = get_table(monitor)->shared_identity.is_enabled;
	double rate = is_unprivileged ? UNPRIVILEGED_READ_LIMIT : READS_PER_SECOND;
	double credit_max = is_unprivileged ? UNPRIVILEGED_READ_LIMIT : READ_CREDIT_MAX;
	double credit = monitor->read_credit + rate * (double)elapsed_ns / 1e9;
	monitor->read_credit = monitor->last_pass_ns ? MIN(credit, credit_max) : credit_max;
}

void usage_monitor_run_pass(struct usage_monitor *monitor, bool is_flushing)
{
	struct process_table *table = get_table(monitor);
	int64_t now_ns = table->scheduler->now_ns, elapsed_ns = now_ns - monitor->last_pass_ns;
	if (monitor->last_pass_ns && !is_flushing && !monitor->has_backlog &&
	    elapsed_ns < PASS_INTERVAL_NS)
		return;
	add_read_credit(monitor, elapsed_ns);
	monitor->last_pass_ns = now_ns;
	bool is_continuing = monitor->has_backlog && !is_flushing;
	monitor->has_backlog = false;
	monitor->deadline_ns = is_continuing ? now_ns + PASS_INTERVAL_NS : INT64_MAX;

	cleanup(array_free) struct candidate_list list = {};
	list_candidates(monitor, is_continuing ? now_ns - PASS_INTERVAL_NS : INT64_MAX, &list);
	int64_t end_ns = units_get_time_ns(CLOCK_MONOTONIC) +
			 (is_flushing ? FLUSH_PASS_DURATION_MAX_NS : PASS_DURATION_MAX_NS);
	array_for_each(candidate, &list.entries) {
		if (monitor->read_credit < 1 && !__builtin_isinf(candidate->priority))
			break;
		if (candidate > list.entries.items && units_get_time_ns(CLOCK_MONOTONIC) > end_ns) {
			monitor->has_backlog = true;
			monitor->deadline_ns = now_ns;
			break;
		}
		status_begin_work(table->status, candidate->process->pid);
		measure_process(monitor, candidate->process, candidate->state);
		status_end_work(table->status);
		if (candidate->state->is_changing)
			monitor->deadline_ns = now_ns + PASS_INTERVAL_NS;
	}
	monitor->has_baselines |= !monitor->has_backlog;
}
