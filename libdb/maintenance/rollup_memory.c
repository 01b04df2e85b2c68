#include "libdb/maintenance/rollup_memory.h"

#include "libutil/error.h"

void rollup_memory_free(struct rollup_memory *memory)
{
	row_set_free(&memory->rows);
	usage_history_free(&memory->usage);
}

static int64_t round_down_to_bucket(const struct rollup_memory *memory, int64_t second)
{
	return second - second % memory->bucket_seconds;
}

static void round_row_times(const struct rollup_memory *memory, struct sample_row *row)
{
	enum memory_role role = memory->roles[row->event];
	int64_t acquisition_second = row->second - row->age_seconds;
	row->second = round_down_to_bucket(memory, row->second);
	if (role != MEMORY_ROLE_RELEASED && role != MEMORY_ROLE_FREED)
		return;
	acquisition_second = memory_round_acquisition_time(acquisition_second, memory->start_second,
							   memory->bucket_seconds);
	row->second = MAX(row->second, acquisition_second);
	row->age_seconds = row->second - acquisition_second;
}

/* Return whether @row releases bytes that were touched in its own bucket of the new segment. */
static bool is_released_in_bucket(const struct rollup_memory *memory, const struct sample_row *row)
{
	int64_t acquisition_second = row->second - row->age_seconds;
	return memory->roles[row->event] == MEMORY_ROLE_RELEASED &&
	       acquisition_second >=
		       MAX(memory->start_second, round_down_to_bucket(memory, row->second));
}

static uint8_t find_touched_event(const struct rollup_memory *memory)
{
	uint8_t event = 0;
	while (event < STORE_EVENTS_MAX && memory->roles[event] != MEMORY_ROLE_TOUCHED)
		event++;
	return event;
}

/*
 * Subtract each release in @rows from the touched row of the same bucket, and remove it. The rows
 * must have rounded times. Returns false when out of memory.
 */
static bool cancel_pairs(const struct rollup_memory *memory, struct row_set *rows)
{
	uint8_t touched_event = find_touched_event(memory);
	array_for_each(row, &rows->entries) {
		if (!is_released_in_bucket(memory, row))
			continue;
		struct sample_row key = *row;
		key.event = touched_event;
		key.second = round_down_to_bucket(memory, row->second);
		key.age_seconds = 0;
		struct sample_row *touched = row_set_find_row(rows, &key);
		if (!touched || touched->value < row->value ||
		    touched->sample_count < row->sample_count)
			continue;
		touched->value -= row->value;
		touched->sample_count -= row->sample_count;
		row->value = row->sample_count = 0;
	}
	cleanup(row_set_free) struct row_set uncancelled = *rows;
	*rows = (struct row_set){};
	array_for_each(row, &uncancelled.entries)
		if ((row->value || row->sample_count) && !row_set_add(rows, row))
			return false;
	return true;
}

struct row_collector {
	const struct rollup_memory *memory;
	struct row_set *rows;
	struct error *err;
};

static int add_rounded_rows(const struct sample_row *rows, size_t row_count, void *context)
{
	struct row_collector *collector = context;
	for (size_t i = 0; i < row_count; i++) {
		struct sample_row row = rows[i];
		round_row_times(collector->memory, &row);
		if (!row_set_add(collector->rows, &row))
			return error_no_memory(collector->err);
	}
	return 0;
}

static int add_rows(struct rollup_memory *memory, struct segment *source,
		    struct segment_copier *copier, struct error *err)
{
	cleanup(row_set_free) struct row_set rows = {};
	struct row_collector collector = { memory, &rows, err };
	int ret = segment_read_memory_rows(source, INT64_MIN, INT64_MAX, add_rounded_rows,
					   &collector, err);
	if (ret < 0)
		return ret;
	/* Cancel before copying, so that the stacks of cancelled rows are not copied either. */
	if (!cancel_pairs(memory, &rows))
		return error_no_memory(err);
	array_for_each(row, &rows.entries) {
		ret = segment_copier_translate_row(copier, row, err);
		if (ret < 0)
			return ret;
		if (!row_set_add(&memory->rows, row))
			return error_no_memory(err);
	}
	return 0;
}

int rollup_memory_add_segment(struct rollup_memory *memory, struct segment *source,
			      struct segment_copier *copier, struct error *err)
{
	for (uint32_t event = 0; event < source->run.event_count; event++)
		memory->roles[event] = memory_get_event_role(&source->run.events[event]);
	int ret = add_rows(memory, source, copier, err);
	array_for_each(kill, &source->oom_kills)
		if (ret == 0)
			ret = segment_copier_copy_oom_kill(copier, kill, err);
	return ret < 0 ? ret : usage_history_add_segment(&memory->usage, source, copier, err);
}

size_t rollup_memory_get_buffered_size(const struct rollup_memory *memory)
{
	return memory->rows.entries.count * sizeof(struct sample_row) +
	       map_get_memory_usage(&memory->rows.index_by_hash) +
	       memory->usage.entries.count * sizeof(struct usage_entry);
}

int rollup_memory_write_data(struct rollup_memory *memory, struct writer *writer)
{
	if (!cancel_pairs(memory, &memory->rows))
		return -ENOMEM;
	array_for_each(row, &memory->rows.entries)
		if (writer_add_row(writer, row) < 0)
			return -ENOMEM;
	return usage_history_write_records(&memory->usage, memory->bucket_seconds, writer);
}
