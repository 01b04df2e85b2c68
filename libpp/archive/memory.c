#include "libpp/archive/memory.h"

#include "libpp/query/scan.h"
#include "libpp/query/select.h"
#include "libpp/query/stored_memory.h"

#define EXCLUDED_REASON "the archive's specification excluded it"
#define RESIDENT_ROLES (1U << MEMORY_ROLE_TOUCHED | 1U << MEMORY_ROLE_RELEASED)
#define MALLOC_ROLES (1U << MEMORY_ROLE_ALLOCATED | 1U << MEMORY_ROLE_FREED)

void selected_memory_free(struct selected_memory *selected)
{
	array_free(&selected->rows);
	array_free(&selected->usage);
	array_free(&selected->oom_kills);
}

void archive_select_memory_roles(struct archive_context *archive)
{
	static const enum spec_tag other_tags[] = { TAG_CPU, TAG_COUNT, TAG_UNIT_MASK, TAG_STATE };
	const struct spec *spec = archive->spec;
	for (size_t i = 0; i < ARRAY_SIZE(other_tags); i++)
		if (spec_has_tag(spec, other_tags[i]))
			return;
	if (!spec_has_tag(spec, TAG_EVENT))
		archive->memory.roles = RESIDENT_ROLES | MALLOC_ROLES;
	if (select_matches_text(spec, TAG_EVENT, "malloc"))
		archive->memory.roles |= MALLOC_ROLES;
	for (enum memory_metric metric = 0; metric < MEMORY_METRIC_COUNT; metric++)
		if (select_matches_text(spec, TAG_EVENT, memory_metric_get_name(metric)))
			archive->memory.roles |=
				metric == METRIC_RESIDENT ? RESIDENT_ROLES : MALLOC_ROLES;
}

void archive_begin_memory_input(struct archive_context *archive)
{
	archive->memory.input_start_ms = INT64_MAX;
	map_free(&archive->memory.sampled_processes);
	map_free(&archive->memory.measured_processes);
}

static bool is_event_selected(const struct archive_context *archive, const struct event_info *event)
{
	return event->unit != UNIT_BYTES ||
	       archive->memory.roles & 1U << memory_get_event_role(event);
}

void archive_remove_memory_events(const struct archive_context *archive, struct run_info *run,
				  uint8_t event_indexes[static STORE_EVENTS_MAX])
{
	if (run->has_memory && !(archive->memory.roles & RESIDENT_ROLES))
		run->no_memory_reason = EXCLUDED_REASON;
	run->has_memory &= archive->memory.roles != 0;
	uint32_t count = 0;
	for (uint32_t i = 0; i < run->event_count; i++) {
		event_indexes[i] = count;
		if (is_event_selected(archive, &run->events[i]))
			run->events[count++] = run->events[i];
	}
	run->event_count = count;
}

struct memory_selector {
	struct archive_context *archive;
	struct stored_memory stored;
	struct selected_memory *selected;
	struct map tasks_by_tgid; /* the task of the latest archived record, plus 1 */
};

static void memory_selector_free(struct memory_selector *selector)
{
	stored_memory_free(&selector->stored);
	map_free(&selector->tasks_by_tgid);
}

static const struct task_info *get_task(const struct memory_selector *selector, uint32_t index)
{
	return &selector->stored.reader.segment->tasks.items[index];
}

static uint64_t get_process_key(const struct task_info *task)
{
	return map_mix_hash(task->tgid, task->start_ms);
}

/* Return 1 if the tags that select by stack accept @row, 0 if not, or -ENOMEM. */
static int accepts_stack(struct stack_loader *stacks, const struct stored_byte_row *row)
{
	if (!stack_loader_matches_symbol(stacks, row->stack))
		return 0;
	return stack_loader_accepts_images(stacks, row->stack, row->task);
}

/* Returns false if out of memory. */
static bool select_row(struct memory_selector *selector, const struct stored_byte_row *row)
{
	struct archive_context *archive = selector->archive;
	struct stack_loader *stacks = stored_memory_get_stacks(&selector->stored);
	const struct event_info *event =
		&selector->stored.reader.segment->run.events[row->row.event];
	if (!is_event_selected(archive, event))
		return true;
	int is_accepted = accepts_stack(stacks, row);
	selector->selected->is_partial |= !is_accepted;
	if (is_accepted <= 0)
		return is_accepted == 0;
	archive->memory.sampled_roles |= 1U << memory_get_event_role(event);
	long node = stack_loader_find_credited_function(stacks, row->stack);
	return node >= 0 &&
	       archived_builds_add_function(&archive->builds,
					    stack_loader_get_location(stacks, node)->function) &&
	       map_put(&archive->memory.sampled_processes,
		       get_process_key(get_task(selector, row->row.task)), 1) &&
	       array_push(&selector->selected->rows, row->row);
}

/* With `tid:`, a report needs the records of an unselected task, to know that its process lives. */
static bool is_usage_selected(const struct memory_selector *selector, uint32_t task)
{
	const struct archive_context *archive = selector->archive;
	return segment_reader_accepts_process(&selector->stored.reader, task) ||
	       (!spec_selects_whole_processes(archive->spec) &&
		map_get(&archive->memory.sampled_processes,
			get_process_key(get_task(selector, task))));
}

/*
 * A report takes the first usage of a process that predates the first segment for its initial
 * usage. If the process only predates the archive's part of the recording, a record of 0 must
 * therefore precede @record. Returns false if out of memory.
 */
static bool mark_process_start(struct memory_selector *selector, const struct memory_usage *record)
{
	struct archived_memory *memory = &selector->archive->memory;
	const struct task_info *task = get_task(selector, record->task);
	if (map_get(&memory->measured_processes, get_process_key(task)))
		return true;
	if (!map_put(&memory->measured_processes, get_process_key(task), 1))
		return false;
	if (task->start_ms < memory->input_start_ms ||
	    record->second < selector->stored.reader.since)
		return true;
	return array_push(&selector->selected->usage,
			  (struct memory_usage){ .second = record->second, .task = record->task });
}

/* Returns false if out of memory. */
static bool select_record(struct memory_selector *selector, struct memory_usage record)
{
	uint32_t tgid = get_task(selector, record.task)->tgid;
	uint64_t previous_task_number = map_get(&selector->tasks_by_tgid, tgid);
	if (is_usage_selected(selector, record.task))
		return map_put(&selector->tasks_by_tgid, tgid, record.task + 1ULL) &&
		       mark_process_start(selector, &record) &&
		       array_push(&selector->selected->usage, record);
	selector->selected->is_partial = true;
	if (!previous_task_number)
		return true;
	/* The process has changed to a task that is not selected, which ends its usage. */
	map_remove(&selector->tasks_by_tgid, tgid);
	return array_push(
		&selector->selected->usage,
		(struct memory_usage){ .second = record.second, .task = previous_task_number - 1 });
}

/*
 * Of a process's records before the time range, only the last one is selected, and moved to the
 * second before the range. Returns false if out of memory.
 */
static bool select_usage(struct memory_selector *selector)
{
	const struct segment_reader *reader = &selector->stored.reader;
	cleanup(map_free) struct map initial_records = {}; /* by tgid */
	array_for_each(record, &selector->stored.usage)
		if (record->second < reader->since &&
		    !map_put_pointer(&initial_records, get_task(selector, record->task)->tgid,
				     record))
			return false;
	array_for_each(record, &selector->stored.usage) {
		if (record ==
		    map_get_pointer(&initial_records, get_task(selector, record->task)->tgid))
			record->second = reader->since - 1;
		else if (record->second < reader->since || record->second >= reader->until)
			continue;
		if (!select_record(selector, *record))
			return false;
	}
	return true;
}

static bool select_oom_kills(struct memory_selector *selector)
{
	const struct segment_reader *reader = &selector->stored.reader;
	array_for_each(kill, &reader->segment->oom_kills)
		if (segment_reader_accepts_oom_kill(reader, kill) &&
		    !array_push(&selector->selected->oom_kills, *kill))
			return false;
	return true;
}

int archive_select_memory(struct archive_context *archive, struct populator *populator,
			  struct segment *segment, struct selected_memory *selected)
{
	archive->memory.input_start_ms =
		MIN(archive->memory.input_start_ms, segment->info.start_ms);
	if (!segment->memory_length && !segment->oom_kills.count)
		return 0;
	cleanup(profile_destroy_p) struct profile *profile = profile_create(1);
	if (!profile)
		return error_no_memory(archive->err);
	profile->measure = MEASURE_MEMORY;
	cleanup(memory_selector_free) struct memory_selector selector = { archive,
									  .selected = selected };
	scan_init(&selector.stored.scan, profile, archive->spec, 0, archive->load);
	selector.stored.scan.batch.populator = populator;
	int ret = stored_memory_read(&selector.stored, segment, archive->err);
	if (ret < 0)
		return ret;
	array_for_each(row, &selector.stored.rows)
		if (!select_row(&selector, row))
			return error_no_memory(archive->err);
	if (!select_oom_kills(&selector) || (archive->memory.roles && !select_usage(&selector)))
		return error_no_memory(archive->err);
	archive->memory.has_usage |= selected->usage.count &&
				     spec_selects_whole_processes(archive->spec) &&
				     !archive->load->exclude_dependent;
	return 0;
}

int archive_copy_memory_usage(const struct selected_memory *selected, struct segment_copier *copier,
			      struct writer *writer, struct error *err)
{
	array_for_each(record, &selected->usage) {
		long task = segment_copier_copy_task(copier, record->task, err);
		if (task < 0)
			return task;
		if (writer_add_memory_usage(
			    writer, &(struct memory_usage){ record->second, record->sizes, task }) <
		    0)
			return error_no_memory(err);
	}
	array_for_each(kill, &selected->oom_kills) {
		int ret = segment_copier_copy_oom_kill(copier, kill, err);
		if (ret < 0)
			return ret;
	}
	return 0;
}
