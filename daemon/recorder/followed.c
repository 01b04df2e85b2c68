#include "daemon/recorder/followed.h"

#include "daemon/ipc/perf_event_set.h"
#include "daemon/ipc/status.h"
#include "daemon/target/followed_entries.h"
#include "daemon/target/process_table.h"
#include "daemon/target/sample.h"
#include "libutil/procfs.h"

#define ANCESTOR_DEPTH_MAX 64
#define UNRELATED_PIDS_MAX 65536

/* Add the running process @pid, treating its CPU time so far as already accounted for. */
static struct process *add_running_process(struct process_table *table, uint32_t pid)
{
	struct process *process = process_table_get(table, pid);
	if (process)
		process->followed.accounted_ns = procfs_read_cpu_clock(pid);
	return process;
}

static void restore_entry(struct process_table *table, uint32_t index)
{
	struct followed_entry *entry = &table->status->followed[index];
	struct procfs_stat stat;
	bool exists = process_table_read_stat(table, entry->pid, &stat);
	struct process *process = NULL;
	/* The ring buffers may still contain samples of a process that no longer exists. */
	if (!exists || procfs_convert_ticks_to_ns(stat.start_ticks) <= entry->max_start_ns)
		process = add_running_process(table, entry->pid);
	if (!process || process->followed.entry_number) {
		entry->pid = 0;
		return;
	}
	process->followed.entry_number = index + 1;
	process->followed.latest_start = entry->max_start_ns;
	if (entry->is_detached && exists)
		followed_mark_detached(process, &stat, table->scheduler->now_ns);
}

void followed_load_set(struct process_table *table, const struct perf_events *perf_events)
{
	struct followed_set *set = &table->followed;
	struct shared_status *status = table->status;
	set->target_pid = perf_events->target;
	set->is_command = perf_events->scope == SCOPE_COMMAND;
	for (uint32_t i = 0; perf_events->uses_cpu_timers && i < perf_events->event_count; i++) {
		const struct event *event = &perf_events->events[i];
		if (event->is_clock && event->includes_user && event->includes_kernel &&
		    !set->clock_period) {
			set->clock_index = i;
			set->clock_period = event->period;
		}
	}
	uint32_t entry_count = MIN(status->followed_count, STATUS_FOLLOWED_MAX);
	if (entry_count == STATUS_FOLLOWED_MAX)
		segment_output_add_diagnostic(
			table->output,
			"the recorder restarted and could restore at most %d of "
			"the followed processes",
			STATUS_FOLLOWED_MAX);
	/* No entry is allocated until set->is_enabled is set, so each process retains its entry. */
	for (uint32_t i = 0; i < entry_count; i++) {
		if (!status->followed[i].pid)
			continue;
		status_begin_work(status, status->followed[i].pid);
		restore_entry(table, i);
		status_end_work(status);
	}
	set->is_enabled = true;
	if (entry_count)
		return;
	status_begin_work(status, set->target_pid);
	add_running_process(table, set->target_pid);
	status_end_work(status);
}

/* Detect the exit of @process or the reuse of its pid, at most once per poll cycle. */
static void detect_exit_or_pid_reuse(struct process *process)
{
	struct process_table *table = process->table;
	if (process->followed.verified_time >= table->scheduler->now_ns)
		return;
	process->followed.verified_time = table->scheduler->now_ns;
	struct procfs_stat stat;
	/*
	 * The CPU clock is cheaper to read than /proc, but is also 0 for a process that just
	 * started.
	 */
	bool is_running = (!process->exit_ns || procfs_read_cpu_clock(process->pid)) &&
			  process_table_read_stat(table, process->pid, &stat) &&
			  !followed_detect_pid_reuse(process, &stat);
	if (!is_running && !process->exit_ns)
		process_table_handle_exit(table, process->pid, process->pid,
					  table->scheduler->now_ns);
}

/*
 * Return true if @pid descends from a followed process through forks whose records may have been
 * lost.
 */
static bool is_lost_descendant(struct process_table *table, uint32_t pid)
{
	for (int depth = 0; pid && depth < ANCESTOR_DEPTH_MAX; depth++) {
		struct procfs_stat stat;
		if (!process_table_read_stat(table, pid, &stat))
			return false;
		struct process *process = map_get_pointer(&table->processes, pid);
		if (process && !followed_detect_pid_reuse(process, &stat))
			return !process->followed.detach_time;
		/* A command has no children that predate the recording. */
		int64_t earliest_start =
			table->followed.is_command ? INT64_MIN : table->status->sampling_start_ns;
		int64_t start_time = procfs_get_start_time(&stat);
		if (start_time < earliest_start || start_time > table->status->record_loss_time)
			return false;
		pid = stat.parent_pid;
	}
	return false;
}

static struct process *find_lost_descendant(struct process_table *table, uint32_t pid)
{
	struct map *unrelated_pids = &table->followed.unrelated_pids;
	int64_t loss_time = table->status->record_loss_time;
	if (!table->followed.is_enabled || !loss_time ||
	    (int64_t)map_get(unrelated_pids, pid) >= loss_time)
		return NULL;
	if (is_lost_descendant(table, pid)) {
		process_table_remove(table, pid);
		return add_running_process(table, pid);
	}
	if (unrelated_pids->count >= UNRELATED_PIDS_MAX)
		map_free(unrelated_pids);
	map_put(unrelated_pids, pid, table->scheduler->now_ns);
	return NULL;
}

bool followed_accept_sample(struct process_table *table, const struct sample *sample)
{
	if (table->is_before_exec && !table->last_loss_ns)
		return false;
	struct process *process = map_get_pointer(&table->processes, sample->pid);
	if (process && table->followed.is_enabled &&
	    (process->exit_ns || table->last_loss_ns > process->followed.verified_time))
		detect_exit_or_pid_reuse(process);
	if (!process ||
	    (process->followed.reuse_time && sample->time >= process->followed.reuse_time))
		process = find_lost_descendant(table, sample->pid);
	if (!process || process->followed.detach_time)
		return false;
	/* After its exit, a single-threaded process runs only kernel code. */
	if (process->exit_ns && sample->time >= process->exit_ns && !process->is_multithreaded &&
	    !sample->in_kernel)
		return false;
	if (sample->event == table->followed.clock_index) {
		process->followed.accounted_ns += table->followed.clock_period;
		table->status->accounted_ns += table->followed.clock_period;
	}
	return true;
}

static bool has_secondary_thread(const struct process *process)
{
	map_for_each(slot, &process->threads) {
		const struct thread *thread = slot->pointer;
		if (thread->tid != process->pid && !thread->exit_ns)
			return true;
	}
	return false;
}

bool followed_detect_detach(struct process_table *table, uint32_t pid, uint32_t tid, int64_t time)
{
	struct process *process = map_get_pointer(&table->processes, pid);
	if (!process || tid != pid)
		return false;
	bool has_changed_credentials = process_detect_credentials_change(process, time);
	/* The events of a whole machine or a cgroup continue to record the process. */
	if (!table->followed.is_enabled)
		return has_changed_credentials;
	if (!table->followed.clock_period)
		return false;
	/*
	 * The process may have exited since, in which case only the command's total has its time.
	 */
	table->status->has_detached_process |= has_changed_credentials;
	if (!process->exit_ns && has_secondary_thread(process))
		return false;
	struct procfs_stat stat;
	if (!procfs_read_cpu_clock(pid) || !process_table_read_stat(table, pid, &stat) ||
	    stat.is_exiting || followed_detect_pid_reuse(process, &stat)) {
		if (has_changed_credentials && !table->followed.is_command)
			segment_output_add_diagnostic(
				table->output,
				"programs that changed credentials exited before their CPU time "
				"was read: a recording of a command (-- COMMAND) or of a cgroup "
				"(--cgroup) includes that CPU time");
		return false;
	}
	process->exit_ns = 0;
	followed_mark_detached(process, &stat, time);
	return true;
}
