#include "libpp/model/memory_history.h"

#include <errno.h>

/* Each recorder converts a process's start to Unix time itself, so the results differ slightly. */
#define START_TOLERANCE_MS 1000

void memory_history_begin_recording(struct memory_history *history)
{
	history->recording++;
	history->has_records = false;
	map_free(&history->latest_processes);
	map_free(&history->running_processes);
	array_free(&history->intervals);
}

void memory_history_free(struct memory_history *history)
{
	memory_history_begin_recording(history);
	array_for_each(process, &history->processes)
		array_free(&process->successors);
	array_free(&history->processes);
}

static bool is_within_tolerance(uint64_t difference_ms)
{
	return difference_ms + START_TOLERANCE_MS <= 2 * START_TOLERANCE_MS;
}

/* A step of the wall clock changes the boot time, and may change the start time with it. */
static bool has_same_start(const struct memory_process *a, const struct memory_process *b)
{
	uint64_t difference_ms = (uint64_t)a->start_ms - b->start_ms;
	return is_within_tolerance(difference_ms) ||
	       is_within_tolerance(difference_ms - a->boot_ms + b->boot_ms);
}

long memory_history_add_process(struct memory_history *history,
				const struct memory_process *prototype)
{
	uint32_t latest_number = map_get(&history->latest_processes, prototype->tgid);
	for (uint32_t number = latest_number; number;) {
		struct memory_process *process = &history->processes.items[number - 1];
		if (process->executable == prototype->executable &&
		    has_same_start(process, prototype))
			return number - 1;
		number = process->previous_number;
	}
	struct memory_process process = *prototype;
	process.recording = history->recording;
	process.previous_number = latest_number;
	process.task = PROFILE_ALL;
	if (!array_push(&history->processes, process) ||
	    !map_put(&history->latest_processes, process.tgid, history->processes.count))
		return -ENOMEM;
	return history->processes.count - 1;
}

/* Return the index of the last successor of the process @first, or @first if it has none. */
static uint32_t get_latest_index(const struct memory_history *history, uint32_t first)
{
	auto successors = &history->processes.items[first].successors;
	return successors->count ? successors->items[successors->count - 1] : first;
}

static struct memory_process *get_latest_process(struct memory_history *history, uint32_t first)
{
	return &history->processes.items[get_latest_index(history, first)];
}

void memory_history_set_killed(struct memory_history *history, uint32_t process)
{
	get_latest_process(history, process)->kill_number = history->source->oom_kills.count;
}

static bool add_change(struct profile_source *source, int64_t second, uint32_t task,
		       const struct memory_sizes *before, const struct memory_sizes *after)
{
	if (task == PROFILE_ALL || memcmp(before, after, sizeof(*before)) == 0)
		return true;
	const struct usage_change change = {
		.second = second,
		.delta = { .anon_bytes = after->anon_bytes - before->anon_bytes,
			   .shared_bytes = after->shared_bytes - before->shared_bytes,
			   .swap_bytes = after->swap_bytes - before->swap_bytes },
		.task = task,
		.sequence = source->usage_changes.count,
	};
	return array_push(&source->usage_changes, change);
}

/* Set the usage and the task of @process from @second on. Returns false when out of memory. */
static bool set_usage(struct memory_history *history, struct memory_process *process,
		      int64_t second, uint32_t task, const struct memory_sizes *sizes)
{
	static const struct memory_sizes no_sizes;
	if (task != process->task) {
		if (!add_change(history->source, second, process->task, &process->sizes, &no_sizes))
			return false;
		process->sizes = no_sizes;
		process->task = task;
	}
	if (!add_change(history->source, second, task, &process->sizes, sizes))
		return false;
	process->sizes = *sizes;
	if (second == USAGE_INITIAL)
		process->initial_sizes = *sizes;
	return true;
}

static bool end_process(struct memory_history *history, struct memory_process *process,
			int64_t second)
{
	process->is_alive = false;
	return set_usage(history, process, second, process->task, &(struct memory_sizes){});
}

static const struct oom_kill *get_kill(const struct memory_history *history,
				       const struct memory_process *process)
{
	return process->kill_number
		       ? &history->source->oom_kills.items[process->kill_number - 1].kill
		       : NULL;
}

/* The kill has the victim's final usage, which is usually its peak. */
static bool end_victim(struct memory_history *history, struct memory_process *process)
{
	const struct oom_kill *kill = get_kill(history, process);
	int64_t second = kill->time_ms / 1000;
	return set_usage(history, process, second, kill->task, &kill->sizes) &&
	       end_process(history, process, second);
}

/* End the processes that have no record in @segment. Returns false when out of memory. */
static bool end_absent_processes(struct memory_history *history,
				 const struct memory_segment *segment)
{
	for (size_t i = 0; i < segment->record_count; i++)
		get_latest_process(history, segment->records[i].process)->segment_number =
			history->segment_number;
	struct map previous = history->running_processes;
	history->running_processes = (struct map){};
	bool succeeded = true;
	map_for_each(slot, &previous) {
		struct memory_process *process = &history->processes.items[slot->value - 1];
		if (!process->is_alive || process->kill_number)
			continue;
		if (process->segment_number == history->segment_number)
			succeeded &= map_put(&history->running_processes, slot->key, slot->value);
		else
			succeeded &= end_process(history, process, segment->since);
	}
	map_free(&previous);
	return succeeded;
}

/* Return whether @record is the first measurement of a process that predates the recording. */
static bool is_first_of_older_process(const struct memory_history *history,
				      const struct memory_segment *segment,
				      const struct process_usage *record)
{
	const struct memory_process *process = &history->processes.items[record->process];
	if (history->has_records || map_get(&history->running_processes, process->tgid))
		return false;
	if (!process->start_ms)
		return process->scope != SCOPE_COMMAND && record->second <= segment->since;
	/* A recorded command is forked before the recorder starts, but runs only afterwards. */
	if (process->scope == SCOPE_COMMAND && segment->start_ms == segment->tracking_since_ms)
		return false;
	return process->start_ms < segment->start_ms;
}

/* Add a successor of the process @first, whose latest has ended. Returns false on ENOMEM. */
static bool add_successor(struct memory_history *history, const struct memory_segment *segment,
			  uint32_t first)
{
	struct memory_process *ended = get_latest_process(history, first);
	const struct memory_process successor = {
		.executable = ended->executable,
		.script = ended->script,
		.tgid = ended->tgid,
		.scope = ended->scope,
		.start_ms = ended->start_ms,
		.boot_ms = ended->boot_ms,
		.recording = ended->recording,
		.segment_number = history->segment_number,
		.task = PROFILE_ALL,
		.kill_number = ended->kill_number,
		.exec_second = ended->end_second,
		.first_row_second = roundup(ended->end_second, segment->resolution_seconds),
	};
	ended->kill_number = 0;
	uint32_t index = history->processes.count;
	return array_push(&history->processes, successor) &&
	       array_push(&history->processes.items[first].successors, index);
}

/*
 * The recorder stores a zero record at an exit or an exec, so a later nonzero record is of a new
 * process. Return the index of the process of @record, or -ENOMEM.
 */
static long find_record_process(struct memory_history *history,
				const struct memory_segment *segment,
				const struct process_usage *record)
{
	bool is_zero = !memory_sizes_get_usage(&record->sizes) && !record->sizes.shared_bytes;
	struct memory_process *process = get_latest_process(history, record->process);
	const struct oom_kill *kill = get_kill(history, process);
	if (!is_zero && process->end_second &&
	    (!kill || process->end_second <= kill->time_ms / 1000)) {
		if (!add_successor(history, segment, record->process))
			return -ENOMEM;
		process = get_latest_process(history, record->process);
	}
	process->has_usage |= !is_zero;
	if (is_zero && process->has_usage && !process->end_second)
		process->end_second = record->second;
	return process - history->processes.items;
}

static bool add_record(struct memory_history *history, const struct memory_segment *segment,
		       const struct process_usage *record)
{
	long index = find_record_process(history, segment, record);
	if (index < 0)
		return false;
	struct memory_process *process = &history->processes.items[index];
	uint32_t running_number = map_get(&history->running_processes, process->tgid);
	int64_t second = MAX(record->second, segment->since);
	if ((record->second < segment->since && !history->has_records) ||
	    is_first_of_older_process(history, segment, record))
		second = USAGE_INITIAL;
	if (second >= segment->until) {
		/* A process that has samples in the range may be first measured after it. */
		process->is_alive |= running_number != index + 1;
		return true;
	}

	struct memory_process *replaced =
		running_number ? &history->processes.items[running_number - 1] : process;
	if (replaced != process && !replaced->kill_number &&
	    !end_process(history, replaced, second))
		return false;
	if (!map_put(&history->running_processes, process->tgid, index + 1))
		return false;
	process->tracking_since_ms = segment->tracking_since_ms;
	process->last_second = MAX(process->last_second, record->second);
	process->is_alive = memory_sizes_get_usage(&record->sizes) || record->sizes.shared_bytes;
	const struct oom_kill *kill = get_kill(history, process);
	/* A zero record before the second of the kill is that of an exec. */
	if (kill &&
	    (process->is_alive ? second > kill->time_ms / 1000 : second >= kill->time_ms / 1000))
		return true;
	return set_usage(history, process, second, record->task, &record->sizes);
}

int memory_history_add_segment(struct memory_history *history, const struct memory_segment *segment)
{
	if (!array_push(&history->intervals,
			(struct loaded_interval){ segment->since,
						  MIN(segment->until, segment->end_second + 1) }))
		return -ENOMEM;
	history->tracking_since_ms = segment->tracking_since_ms;
	/* A segment that has only just begun says nothing about the processes. */
	if (!segment->record_count)
		return 0;
	history->segment_number++;
	if (!end_absent_processes(history, segment))
		return -ENOMEM;
	for (size_t i = 0; i < segment->record_count; i++)
		if (!add_record(history, segment, &segment->records[i]))
			return -ENOMEM;
	history->has_records = true;
	return 0;
}

void memory_history_assign_row(struct memory_history *history, struct memory_row *row,
			       int64_t acquired_second, int64_t second)
{
	struct memory_process *processes = history->processes.items;
	auto successors = &processes[row->process].successors;
	size_t started_count =
		bisect(i, successors->count,
		       processes[successors->items[i]].first_row_second <= acquired_second);
	if (started_count)
		row->process = successors->items[started_count - 1];
	struct memory_process *process = &processes[row->process];
	/* A roll-up can assign the rows of a successor to a process that had ended. */
	process->last_second =
		MAX(process->last_second, MIN(second, process->end_second ?: second));
	row->tracking_since_ms = process->tracking_since_ms = history->tracking_since_ms;
}

bool memory_history_is_loaded(const struct memory_history *history, int64_t second)
{
	const struct loaded_interval *intervals = history->intervals.items;
	size_t count = bisect(i, history->intervals.count, intervals[i].since <= second);
	/* The interval of a roll-up can extend beyond the start of the next one. */
	return (count > 0 && second < intervals[count - 1].until) ||
	       (count > 1 && second < intervals[count - 2].until);
}

static int compare_changes(const void *left, const void *right)
{
	const struct usage_change *a = left, *b = right;
	return COMPARE(a->second, b->second) ?: COMPARE(a->sequence, b->sequence);
}

static int compare_usage(const void *left, const void *right)
{
	const struct profile_usage *a = left, *b = right;
	return COMPARE(a->task, b->task)	     ?:
	       COMPARE(b->is_initial, a->is_initial) ?: COMPARE(a->time, b->time);
}

/* Set the source's ->usage from its changes. Returns false when out of memory. */
static bool sum_usage_by_task(const struct memory_history *history, bool has_times)
{
	struct profile_source *source = history->source;
	autofree struct {
		struct usage_summary summary;
		size_t entry_number; /* the task's latest entry plus 1, or 0 */
	} *tasks = calloc(history->profile->tasks.count + 1, sizeof(*tasks));
	if (!tasks)
		return false;
	array_for_each(change, &source->usage_changes) {
		struct profile_usage key = { .task = change->task,
					     .is_initial = change->second == USAGE_INITIAL };
		if (has_times && !key.is_initial)
			key.time = profile_get_bucket_start(history->profile, change->second);
		auto task = &tasks[change->task];
		if (!task->entry_number ||
		    compare_usage(&source->usage.items[task->entry_number - 1], &key) != 0) {
			if (!array_push(&source->usage, key))
				return false;
			task->entry_number = source->usage.count;
			usage_summary_restart(&task->summary);
		}
		usage_summary_apply(&task->summary, change);
		struct profile_usage *entry = &source->usage.items[task->entry_number - 1];
		entry->sizes = task->summary.sizes;
		entry->peak_bytes = task->summary.peak_bytes;
	}
	array_sort(&source->usage, compare_usage);
	return true;
}

int memory_history_finish(struct memory_history *history, unsigned int needs)
{
	struct profile_source *source = history->source;
	array_for_each(process, &history->processes)
		if (process->kill_number && !end_victim(history, process))
			return -ENOMEM;
	array_sort(&source->usage_changes, compare_changes);
	array_for_each(change, &source->usage_changes)
		usage_summary_apply(&source->memory.usage, change);
	if ((needs & NEED_USAGE) && !sum_usage_by_task(history, needs & NEED_TIMES))
		return -ENOMEM;
	return 0;
}
