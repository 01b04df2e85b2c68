#include "daemon/target/followed_entries.h"

#include "daemon/ipc/status.h"
#include "daemon/target/process_table_state.h"
#include "libutil/clocks.h"
#include "libutil/procfs.h"

static struct followed_entry *get_entry(const struct process *process)
{
	uint32_t number = process->followed.entry_number;
	return number ? &process->table->status->followed[number - 1] : NULL;
}

static uint32_t allocate_entry(struct process_table *table)
{
	struct shared_status *status = table->status;
	for (uint32_t i = table->followed.first_free_index; i < STATUS_FOLLOWED_MAX; i++) {
		if (status->followed[i].pid)
			continue;
		table->followed.first_free_index = i + 1;
		status->followed_count = MAX(status->followed_count, i + 1);
		return i + 1;
	}
	table->followed.first_free_index = STATUS_FOLLOWED_MAX;
	return 0;
}

void followed_add_process(struct process *process, int64_t time)
{
	if (!process->table->followed.is_enabled)
		return;
	struct followed_process *state = &process->followed;
	state->latest_start = time + clocks_get_suspended_ns();
	state->verified_time = time;
	state->reuse_time = 0;
	if (!state->entry_number)
		state->entry_number = allocate_entry(process->table);
	struct followed_entry *entry = get_entry(process);
	if (entry)
		*entry = (struct followed_entry){ .pid = process->pid,
						  .max_start_ns = state->latest_start };
}

void followed_remove_process(struct process *process)
{
	struct followed_entry *entry = get_entry(process);
	if (!entry)
		return;
	entry->pid = 0;
	uint32_t *first_free_index = &process->table->followed.first_free_index;
	*first_free_index = MIN(*first_free_index, process->followed.entry_number - 1);
	process->followed.entry_number = 0;
}

bool followed_detect_pid_reuse(struct process *process, const struct procfs_stat *stat)
{
	struct followed_process *state = &process->followed;
	if (!state->latest_start ||
	    procfs_convert_ticks_to_ns(stat->start_ticks) <= state->latest_start)
		return false;
	if (!state->reuse_time)
		state->reuse_time = procfs_get_start_time(stat);
	return true;
}

void followed_mark_detached(struct process *process, const struct procfs_stat *stat, int64_t time)
{
	process->followed.detach_time = time;
	process->followed.children_ticks = stat->children_ticks;
	map_put(&process->table->followed.detached_pids, process->pid, 1);
	struct followed_entry *entry = get_entry(process);
	if (entry)
		entry->is_detached = true;
}

void followed_cancel_detach(struct process *process)
{
	process->followed.detach_time = 0;
	struct followed_entry *entry = get_entry(process);
	if (entry)
		entry->is_detached = false;
}
