#include "libpp/query/scan_memory.h"

#include <errno.h>

#include "libpp/query/segment_reader.h"
#include "libpp/query/select.h"
#include "libpp/query/usage_pruning.h"

struct memory_reader {
	struct segment_reader *reader;
	struct memory_history *history; /* NULL if only the OOM kills are read. */
	uint32_t *process_numbers; /* For each task: its process plus 1, or 0 if not yet added. */
	ARRAY(struct process_usage) records;
	/* The indexes of the segment's events for the profile's metric; -1 if it has none. */
	int acquired_event, released_event;
	struct memory_events events;
};

static void memory_reader_free(struct memory_reader *memory)
{
	free(memory->process_numbers);
	array_free(&memory->records);
}

static const char *get_executable(const struct segment *segment, uint32_t task)
{
	return segment->images.items[segment->tasks.items[task].executable_image].info.path;
}

/* Return the index in the history of the process of the segment's task @task_index, or -ENOMEM. */
static long add_process(struct memory_reader *memory, uint32_t task_index)
{
	if (memory->process_numbers[task_index])
		return memory->process_numbers[task_index] - 1;
	const struct segment *segment = memory->reader->segment;
	const struct task_info *task = &segment->tasks.items[task_index];
	struct pool *strings = &memory->history->profile->strings;
	const struct memory_process process = {
		.executable = pool_intern_string(strings, get_executable(segment, task_index)),
		.script = pool_intern_string(strings, task->script),
		.tgid = task->tgid,
		.scope = segment->run.scope,
		.start_ms = task->start_ms,
		.boot_ms = segment->run.boot_ms,
	};
	if (!process.executable || !process.script)
		return -ENOMEM;
	long index = memory_history_add_process(memory->history, &process);
	if (index >= 0)
		memory->process_numbers[task_index] = index + 1;
	return index;
}

static int add_usage(const struct memory_usage *usage, void *context)
{
	struct memory_reader *memory = context;
	long process = add_process(memory, usage->task);
	long task = PROFILE_ALL;
	if (segment_reader_accepts_process(memory->reader, usage->task))
		task = segment_reader_add_task(memory->reader, usage->task);
	const struct process_usage record = { usage->second, usage->sizes, process, task };
	return process >= 0 && task >= 0 && array_push(&memory->records, record) ? 0 : -ENOMEM;
}

static int add_oom_kill(const struct oom_kill *kill, void *context)
{
	struct memory_reader *memory = context;
	struct segment_reader *reader = memory->reader;
	if (!segment_reader_accepts_oom_kill(reader, kill))
		return 0;

	struct profile *profile = reader->scan->profile;
	const struct task_info *victim = &reader->segment->tasks.items[kill->task];
	struct service_names names;
	service_names_init(&names, victim, get_executable(reader->segment, kill->task));
	struct profile_oom_kill prototype = {
		.kill = *kill, .service = names.service, .comm = victim->comm, .tgid = victim->tgid
	};
	long task = segment_reader_add_task(reader, kill->task);
	prototype.kill.task = task;
	if (task < 0 || profile_add_oom_kill(profile, reader->scan->diff_index, &prototype) < 0)
		return -ENOMEM;
	if (!memory->history)
		return 0;
	long process = add_process(memory, kill->task);
	if (process >= 0)
		memory_history_set_killed(memory->history, process);
	return MIN(process, 0);
}

static int add_segment_usage(struct memory_reader *memory)
{
	const struct segment_reader *reader = memory->reader;
	const struct segment_info *info = &reader->segment->info;
	int64_t start = times_round_down(info->start_ms / 1000, MAX(info->bucket_seconds, 1));
	const struct memory_segment segment = {
		.start_ms = info->start_ms,
		.tracking_since_ms = reader->segment->run.memory_since_ms,
		.resolution_seconds = MAX(info->bucket_seconds, 1),
		.since = MAX(reader->since, start),
		.until = reader->until,
		.end_second = info->end_ms / 1000,
		.records = memory->records.items,
		.record_count = memory->records.count,
	};
	return memory_history_add_segment(memory->history, &segment);
}

static int add_row_to_batch(struct memory_reader *memory, const struct sample_row *stored,
			    const struct profile_event *event, struct memory_row *row)
{
	struct segment_reader *reader = memory->reader;
	struct profile_class prototype = segment_reader_make_class(reader, event, stored->task, 0);
	long class = profile_add_class(reader->scan->profile, &prototype, reader->err);
	if (class < 0)
		return class;
	row->class = class;
	return memory_rows_add(&reader->scan->batch.memory_rows, row);
}

static int add_row(struct memory_reader *memory, const struct sample_row *stored)
{
	struct segment_reader *reader = memory->reader;
	const struct scan *scan = reader->scan;
	bool is_release = stored->event == memory->released_event;
	int64_t acquired_second = stored->second - (is_release ? stored->age_seconds : 0);
	if (is_release && !memory_history_is_loaded(memory->history, acquired_second))
		return 0;
	long process = add_process(memory, stored->task);
	long task = segment_reader_add_task(reader, stored->task);
	long stack = segment_reader_add_leaf_node(reader, stored->caller_node, stored->leaf_frame);
	if (process < 0 || task < 0 || stack < 0)
		return -ENOMEM;

	struct memory_row row = {
		.bytes = is_release ? -stored->value : stored->value,
		.sample_count = is_release ? -stored->sample_count : stored->sample_count,
		.process = process,
		.task = task,
		.stack = stack,
		.is_truncated = stored->is_truncated,
	};
	memory_history_assign_row(memory->history, &row, acquired_second, stored->second);
	if (scan->batch.needs & NEED_TIMES)
		row.time = profile_get_bucket_start(scan->profile, acquired_second);
	int ret = add_row_to_batch(memory, stored, memory->events.primary, &row);
	if (ret < 0 || is_release || !memory->events.allocated)
		return ret;
	return add_row_to_batch(memory, stored, memory->events.allocated, &row);
}

static int handle_rows(const struct sample_row *rows, size_t row_count, void *context)
{
	struct memory_reader *memory = context;
	for (const struct sample_row *row = rows; row < rows + row_count; row++) {
		if ((row->event != memory->acquired_event &&
		     row->event != memory->released_event) ||
		    !memory->reader->tasks[row->task].is_selected)
			continue;
		int ret = add_row(memory, row);
		if (ret < 0)
			return ret;
	}
	return 0;
}

static int read_rows(struct memory_reader *memory)
{
	struct segment_reader *reader = memory->reader;
	if (memory_loader_add_events(reader->scan->batch.memory_loader, &memory->events) < 0)
		return -ENOMEM;

	int ret = segment_reader_read_stacks(reader);
	if (ret < 0)
		return ret;
	return segment_read_memory_rows(reader->segment, reader->since, reader->until, handle_rows,
					memory, reader->err);
}

int scan_memory_find_event(const struct run_info *run, enum memory_role role)
{
	for (uint32_t i = 0; role != MEMORY_ROLE_NONE && i < run->event_count; i++)
		if (memory_get_event_role(&run->events[i]) == role)
			return i;
	return -1;
}

/* Find the segment's events for the profile's metric, and note if it has none. */
static int select_events(struct memory_reader *memory)
{
	const struct run_info *run = &memory->reader->segment->run;
	enum memory_metric metric = memory->history->profile->memory_metric;
	memory->acquired_event =
		scan_memory_find_event(run, memory_metric_get_acquired_role(metric));
	memory->released_event =
		scan_memory_find_event(run, memory_metric_get_released_role(metric));
	return memory_loader_note_event(memory->reader->scan->batch.memory_loader,
					memory->acquired_event >= 0, run->no_memory_reason);
}

int scan_memory_read(struct segment_reader *reader)
{
	const struct scan *scan = reader->scan;
	struct memory_loader *loader = scan->batch.memory_loader;
	cleanup(memory_reader_free) struct memory_reader memory = { .reader = reader };
	struct segment_memory_visitor visitor = { .visit_oom_kill = add_oom_kill,
						  .context = &memory };
	scan->profile->sources[scan->diff_index].has_memory |= reader->segment->run.has_memory;
	if (!loader)
		return segment_read_memory(reader->segment, &visitor, reader->err);

	memory.history = &loader->history;
	memory.process_numbers = calloc(reader->segment->tasks.count + 1, sizeof(uint32_t));
	if (!memory.process_numbers || select_events(&memory) < 0)
		return -ENOMEM;
	visitor.visit_usage = add_usage;
	/* The earlier records of the first segment only determine the initial usage. */
	bool can_prune = scan->options->usage_only && !memory.history->has_records;
	int ret = can_prune ? usage_pruning_read_memory(reader->segment, reader->since, &visitor,
							reader->err)
			    : segment_read_memory(reader->segment, &visitor, reader->err);
	if (ret == 0)
		ret = add_segment_usage(&memory);
	if (ret < 0 || memory.acquired_event < 0 || scan->options->usage_only ||
	    !segment_reader_has_selected_task(reader))
		return ret;
	return read_rows(&memory);
}
