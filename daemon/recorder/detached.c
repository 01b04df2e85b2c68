#include "daemon/recorder/detached.h"

#include "daemon/ipc/status.h"
#include "daemon/target/followed_entries.h"
#include "libutil/procfs.h"

/*
 * An exec in a non-leader thread also causes an exit record. The comm record follows within this
 * timeout.
 */
#define EXEC_TIMEOUT_NS (10 * NSEC_PER_MSEC)
#define DETACHED_ROW_NAME "[unsampled: programs that changed credentials]"

/*
 * Store @missing_ns, rounded down to a multiple of the period, for @pid. Returns the stored time in
 * ns.
 */
static int64_t store_detached_time(struct sample_processor *processor, uint32_t pid,
				   int64_t missing_ns)
{
	struct process_table *table = processor->table;
	int64_t period = table->followed.clock_period, period_count = missing_ns / period;
	if (period_count <= 0)
		return 0;
	struct sample sample = { .time = table->scheduler->now_ns,
				 .pid = pid,
				 .tid = pid,
				 .event = table->followed.clock_index };
	sample_processor_add_unsampled_time(processor, &sample, DETACHED_ROW_NAME, period_count);
	segment_output_add_diagnostic(table->output,
				      "the kernel detaches perf events from a program that changes "
				      "credentials, such as sudo: a recording of the machine or of "
				      "a cgroup (--cgroup) samples such a program");
	table->status->accounted_ns += period_count * period;
	return period_count * period;
}

/* Store the new CPU time of @process. Returns false if it has exited or is no longer detached. */
static bool poll_detached_process(struct sample_processor *processor, struct process *process)
{
	struct process_table *table = processor->table;
	struct followed_process *state = &process->followed;
	if (!state->detach_time)
		return false;
	if (table->scheduler->now_ns - state->detach_time < EXEC_TIMEOUT_NS)
		return true;
	table->status->has_detached_process = true;
	int64_t self_ns = procfs_read_cpu_clock(process->pid);
	struct procfs_stat stat;
	if (!process_table_read_stat(table, process->pid, &stat) ||
	    followed_detect_pid_reuse(process, &stat)) {
		process_table_handle_exit(table, process->pid, process->pid,
					  table->scheduler->now_ns);
		return false;
	}
	if (strcmp(stat.comm, process->comm) != 0)
		process_table_handle_comm(table, process->pid, process->pid, stat.comm, false,
					  table->scheduler->now_ns);
	int64_t total_ns =
		self_ns + procfs_convert_ticks_to_ns(stat.children_ticks - state->children_ticks);
	state->accounted_ns +=
		store_detached_time(processor, process->pid, total_ns - state->accounted_ns);
	return true;
}

void detached_record_time(struct sample_processor *processor, bool is_last)
{
	struct process_table *table = processor->table;
	struct shared_status *status = table->status;
	struct followed_set *set = &table->followed;
	if (!set->clock_period)
		return;
	status_begin_work(status, 0);
	struct map remaining_pids = {};
	map_for_each(slot, &set->detached_pids) {
		struct process *process = map_get_pointer(&table->processes, slot->key);
		if (process && poll_detached_process(processor, process))
			map_put(&remaining_pids, slot->key, 1);
	}
	map_free(&set->detached_pids);
	set->detached_pids = remaining_pids;

	/* The command's total CPU time also includes each process's time after its last poll. */
	if (is_last && status->has_detached_process && status->command_cpu_ns) {
		int64_t lost_ns = (status->losses[LOSS_OVERRUN] + status->losses[LOSS_THROTTLED]) *
				  set->clock_period;
		store_detached_time(processor, set->target_pid,
				    status->command_cpu_ns - status->accounted_ns - lost_ns);
	}
	status_end_work(status);
}
