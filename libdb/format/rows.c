/*
 * Rows with the same second, task, CPU, event and flags form a group. Within a group, leaf offsets
 * are sorted and delta-encoded. The columns from VALUES onwards are optional: each is omitted if it
 * would contain only zeros, which is always the case for CPU samples of the nominal weight.
 */
#include "libdb/format/rows.h"

enum {
	GROUPS,
	TASKS,
	SIZES,
	LEAVES,
	CALLERS,
	COUNTS,
	VALUES,
	AGES,
	COLUMN_COUNT
};

/* The layout of a group's flags byte. The event index occupies the bits above the two flags. */
#define GROUP_TRUNCATED 1
#define GROUP_INTERPRETER_INTERNAL 2
#define GROUP_EVENT_SHIFT 2

static uint8_t get_group_flags(const struct sample_row *row)
{
	return row->event << GROUP_EVENT_SHIFT |
	       (row->leaf_frame & FRAME_INTERPRETER_INTERNAL ? GROUP_INTERPRETER_INTERNAL : 0) |
	       row->is_truncated;
}

static inline int compare_groups(const struct sample_row *a, const struct sample_row *b)
{
	if (a->second != b->second)
		return COMPARE(a->second, b->second);
	if (a->task != b->task)
		return COMPARE(a->task, b->task);
	return COMPARE(a->cpu, b->cpu) ?: COMPARE(get_group_flags(a), get_group_flags(b));
}

/*
 * Return a value that identifies the binary order of magnitude of the mean sample weight in @row.
 * Rows of different magnitudes are never merged, because reports estimate a row's variance from its
 * mean weight.
 */
static int get_weight_magnitude(const struct sample_row *row)
{
	if (!row->sample_count)
		return -1;
	uint64_t weight = row->sample_count == 1 ? row->value : row->value / row->sample_count;
	return __builtin_clzg(weight, 64);
}

static int compare_attributes(const struct sample_row *a, const struct sample_row *b)
{
	if (a->age_seconds != b->age_seconds)
		return COMPARE(a->age_seconds, b->age_seconds);
	return get_weight_magnitude(a) - get_weight_magnitude(b);
}

static void add_weights(struct sample_row *sum, const struct sample_row *row)
{
	sum->sample_count += row->sample_count;
	sum->value += row->value;
}

static int compare_rows(const void *left, const void *right)
{
	const struct sample_row *a = left, *b = right;
	int order = COMPARE(frame_get_image(a->leaf_frame), frame_get_image(b->leaf_frame))
			    ?: compare_groups(a, b);
	if (order)
		return order;
	if (frame_get_offset(a->leaf_frame) != frame_get_offset(b->leaf_frame))
		return COMPARE(frame_get_offset(a->leaf_frame), frame_get_offset(b->leaf_frame));
	return COMPARE(a->caller_node, b->caller_node) ?: compare_attributes(a, b);
}

size_t rows_merge(struct sample_row *rows, size_t row_count)
{
	if (row_count < 2)
		return row_count;
	qsort(rows, row_count, sizeof(*rows), compare_rows);
	struct sample_row *last = rows;
	for (const struct sample_row *row = rows + 1; row < rows + row_count; row++) {
		if (compare_rows(last, row) == 0)
			add_weights(last, row);
		else
			*++last = *row;
	}
	return last + 1 - rows;
}

void row_set_free(struct row_set *set)
{
	array_free(&set->entries);
	map_free(&set->index_by_hash);
}

static uint64_t hash_row(const struct sample_row *row)
{
	uint64_t hash = map_mix_hash(
		map_mix_hash(row->leaf_frame, (uint64_t)row->task << 32 | row->caller_node),
		map_mix_hash(row->second, (uint64_t)row->cpu << 8 | get_group_flags(row)));
	return hash ^ map_mix_hash(row->age_seconds, get_weight_magnitude(row));
}

static struct sample_row *find_hashed_row(const struct row_set *set, const struct sample_row *row,
					  uint64_t hash)
{
	uint64_t stored_index = map_get(&set->index_by_hash, hash);
	if (!stored_index || compare_rows(&set->entries.items[stored_index - 1], row) != 0)
		return nullptr;
	return &set->entries.items[stored_index - 1];
}

struct sample_row *row_set_find_row(const struct row_set *set, const struct sample_row *row)
{
	return find_hashed_row(set, row, hash_row(row));
}

bool row_set_add(struct row_set *set, const struct sample_row *row)
{
	uint64_t hash = hash_row(row);
	struct sample_row *stored = find_hashed_row(set, row, hash);
	if (!stored)
		return array_push(&set->entries, *row) &&
		       map_put(&set->index_by_hash, hash, set->entries.count);
	add_weights(stored, row);
	return true;
}

/* Encode the first group in @rows, and return its row count. */
static size_t encode_group(const struct sample_row *rows, size_t row_count, struct block *block)
{
	size_t encoded_count = 0;
	uint64_t offset = 0;
	uint32_t callers = 0;
	for (; encoded_count < row_count && compare_groups(rows, &rows[encoded_count]) == 0;
	     encoded_count++) {
		const struct sample_row *row = &rows[encoded_count];
		/* Adjacent leaf frames are often in the same function and have the same callers. */
		buffer_add_uleb(&block->columns[LEAVES],
				frame_get_offset(row->leaf_frame) - offset);
		buffer_add_uleb(&block->columns[CALLERS],
				row->caller_node == callers ? 0 : row->caller_node + 1ULL);
		buffer_add_uleb(&block->columns[COUNTS], row->sample_count);
		offset = frame_get_offset(row->leaf_frame);
		callers = row->caller_node;
		block->value += row->value;
	}
	buffer_add_uleb(&block->columns[SIZES], encoded_count);
	return encoded_count;
}

/*
 * Return 0 for the nominal value, twice the period count for a multiple of @period, and otherwise
 * twice the value plus 1.
 */
static uint64_t encode_value(const struct sample_row *row, uint64_t period)
{
	if (row->value == row->sample_count * period)
		return 0;
	if (row->value && row->value % period == 0)
		return row->value / period << 1;
	return row->value << 1 | 1;
}

static uint64_t decode_value(uint64_t stored, uint64_t sample_count, uint64_t period)
{
	if (!stored)
		return sample_count * period;
	return stored & 1 ? stored >> 1 : (stored >> 1) * period;
}

static void encode_optional_columns(const struct sample_row *rows, size_t row_count,
				    const struct run_info *run, struct block *block)
{
	for (size_t index = 0; index < row_count; index++) {
		const struct sample_row *row = &rows[index];
		const uint64_t fields[COLUMN_COUNT] = {
			[VALUES] = encode_value(row, event_get_period(&run->events[row->event])),
			[AGES] = row->age_seconds,
		};
		for (size_t column_index = VALUES; column_index < COLUMN_COUNT; column_index++) {
			struct buffer *column = &block->columns[column_index];
			if (!column->size && !fields[column_index])
				continue;
			/*
			 * Before the column's first non-zero value, write a zero for each earlier
			 * row.
			 */
			while (column->size < index && !column->failed)
				buffer_add_u8(column, 0);
			buffer_add_uleb(column, fields[column_index]);
		}
	}
}

void rows_encode(const struct sample_row *rows, size_t row_count, const struct run_info *run,
		 int64_t start_ms, struct block *block)
{
	encode_optional_columns(rows, row_count, run, block);
	block->kind = FILE_SAMPLES;
	block->image = frame_get_image(rows[0].leaf_frame);
	block->first = rows[0].second - start_ms / 1000;
	block->count = rows[row_count - 1].second - rows[0].second + 1;

	int64_t second = rows[0].second, task = 0;
	for (size_t i = 0; i < row_count; i += encode_group(rows + i, row_count - i, block)) {
		buffer_add_uleb(&block->columns[GROUPS], rows[i].second - second);
		buffer_add_uleb(&block->columns[GROUPS], rows[i].cpu);
		buffer_add_u8(&block->columns[GROUPS], get_group_flags(&rows[i]));
		buffer_add_zigzag(&block->columns[TASKS], rows[i].task - task);
		second = rows[i].second;
		task = rows[i].task;
	}
}

static bool decode_group(struct row_decoder *decoder)
{
	struct cursor *columns = decoder->reader->columns;
	struct sample_row *row = &decoder->previous_row;
	if (!cursor_get_remaining(&columns[GROUPS]))
		return false;
	row->second += cursor_read_uleb(&columns[GROUPS]);
	row->cpu = cursor_read_uleb(&columns[GROUPS]);
	uint8_t flags = cursor_read_u8(&columns[GROUPS]);
	row->event = flags >> GROUP_EVENT_SHIFT;
	row->is_truncated = flags & GROUP_TRUNCATED;
	row->leaf_frame = frame_create(decoder->image, 0) |
			  (flags & GROUP_INTERPRETER_INTERNAL ? FRAME_INTERPRETER_INTERNAL : 0);
	row->caller_node = 0;
	row->task += (uint32_t)cursor_read_zigzag(&columns[TASKS]);
	decoder->remaining_group_rows = cursor_read_uleb(&columns[SIZES]);
	decoder->failed = columns[GROUPS].failed || columns[TASKS].failed ||
			  !decoder->remaining_group_rows || row->event >= decoder->run->event_count;
	return !decoder->failed;
}

static uint64_t read_optional_value(struct cursor *column)
{
	return cursor_get_remaining(column) ? cursor_read_uleb(column) : 0;
}

size_t rows_decode(struct row_decoder *decoder, struct sample_row *rows, size_t capacity)
{
	struct cursor *columns = decoder->reader->columns;
	struct sample_row *row = &decoder->previous_row;
	const bool has_ages = columns[AGES].size;
	size_t row_count = 0;
	while (row_count < capacity && !decoder->failed &&
	       (decoder->remaining_group_rows || decode_group(decoder))) {
		uint64_t offset_delta = cursor_read_uleb(&columns[LEAVES]);
		uint64_t callers = cursor_read_uleb(&columns[CALLERS]);
		row->sample_count = cursor_read_uleb(&columns[COUNTS]);
		row->value = decode_value(read_optional_value(&columns[VALUES]), row->sample_count,
					  event_get_period(&decoder->run->events[row->event]));
		if (has_ages)
			row->age_seconds = read_optional_value(&columns[AGES]);
		decoder->failed =
			columns[LEAVES].failed || columns[CALLERS].failed ||
			columns[COUNTS].failed ||
			offset_delta > FRAME_OFFSET_MASK - frame_get_offset(row->leaf_frame);
		if (decoder->failed)
			break;
		row->leaf_frame += offset_delta;
		if (callers)
			row->caller_node = callers - 1;
		decoder->remaining_group_rows--;
		rows[row_count++] = *row;
	}
	return row_count;
}
