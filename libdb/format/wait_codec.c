/*
 * Runs with equal wait_info, except for the CPU, form a series, which stores it once. Each block
 * can be decoded without the others. A commit writes one block, so damage cannot separate the
 * closing of an open wait from the runs that replace it. doc/internals/store.md specifies the
 * columns.
 */
#include "libdb/format/wait_codec.h"

#include <errno.h>

enum {
	/* For each opened wait, and then for each series. */
	TASKS,
	STACKS,
	ATTRIBUTES,
	WAKER_TASKS,
	WAKER_STACKS,
	/* For each series. */
	SIZES,
	/* For each run. */
	CPUS, /* also for each opened wait */
	GAPS,
	LENGTHS,
	STARTED_COUNTS,
	CONTINUED_COUNTS,
	DEFICITS,
	VALUES, /* only if the deficit is 0 */
	/* For each change. */
	OPENED_IDS,
	OFFSETS,
	CLOSED_IDS
};

#define DEFICIT_MS_LIMIT 32
#define KIND_MASK 0x0f
#define OBJECT_SHIFT 4
#define WAKER_TRUNCATED 0x10
#define STACK_TRUNCATED 0x20

void open_wait_changes_free(struct open_wait_changes *changes)
{
	array_free(&changes->opened);
	array_free(&changes->closed_ids);
}

static void encode_info(const struct wait_info *info, const struct wait_info *previous,
			struct buffer *columns)
{
	const struct waker *waker = &info->waker;
	buffer_add_zigzag(&columns[TASKS], (int64_t)info->task - previous->task);
	buffer_add_zigzag(&columns[STACKS], (int64_t)info->stack - previous->stack);
	buffer_add_u8(&columns[ATTRIBUTES], info->kind | info->object << OBJECT_SHIFT);
	buffer_add_u8(&columns[ATTRIBUTES], waker->kind | waker->is_truncated * WAKER_TRUNCATED |
						    info->is_truncated * STACK_TRUNCATED);
	if (waker_has_task(waker))
		buffer_add_uleb(&columns[WAKER_TASKS], waker->task);
	if (waker_has_stack(waker))
		buffer_add_uleb(&columns[WAKER_STACKS], waker->stack);
}

/* Replace @info, the previous wait_info, by the next one. Returns false if that is invalid. */
static bool decode_info(struct cursor *columns, struct wait_info *info)
{
	info->task += (uint32_t)cursor_read_zigzag(&columns[TASKS]);
	info->stack += (uint32_t)cursor_read_zigzag(&columns[STACKS]);
	uint8_t kinds = cursor_read_u8(&columns[ATTRIBUTES]);
	uint8_t flags = cursor_read_u8(&columns[ATTRIBUTES]);
	info->kind = kinds & KIND_MASK;
	info->object = kinds >> OBJECT_SHIFT;
	info->is_truncated = flags & STACK_TRUNCATED;
	struct waker *waker = &info->waker;
	*waker = (struct waker){ .kind = flags & KIND_MASK,
				 .is_truncated = flags & WAKER_TRUNCATED };
	if (waker_has_task(waker))
		waker->task = cursor_read_uleb(&columns[WAKER_TASKS]);
	if (waker_has_stack(waker))
		waker->stack = cursor_read_uleb(&columns[WAKER_STACKS]);
	return wait_info_is_valid(info);
}

static void encode_cpu(uint32_t cpu, uint32_t previous_cpu, struct buffer *columns)
{
	buffer_add_uleb(&columns[CPUS], cpu == previous_cpu ? 0 : cpu + 1ULL);
}

static uint32_t decode_cpu(struct cursor *columns, uint32_t previous_cpu)
{
	uint64_t stored = cursor_read_uleb(&columns[CPUS]);
	return stored ? stored - 1 : previous_cpu;
}

static bool has_failed_column(const struct cursor *columns)
{
	bool failed = false;
	for (size_t i = 0; i < BLOCK_COLUMNS_MAX; i++)
		failed |= columns[i].failed;
	return failed;
}

static uint64_t encode_value(uint64_t microseconds)
{
	unsigned int exponent = 0;
	for (; exponent < WAIT_EXPONENT_COUNT - 1 && microseconds % 10 == 0; exponent++)
		microseconds /= 10;
	return microseconds * WAIT_EXPONENT_COUNT + exponent;
}

static uint64_t decode_value(uint64_t stored)
{
	static const uint64_t units[WAIT_EXPONENT_COUNT] = { 1, 10, 100, 1000 };
	return stored / WAIT_EXPONENT_COUNT * units[stored % WAIT_EXPONENT_COUNT];
}

/* Most threads wait nearly all the time, so a run's time is often just below its length. */
static void encode_run_time(const struct wait_run *run, uint32_t bucket_seconds,
			    struct buffer *columns)
{
	uint64_t length_us = run->bucket_count * bucket_seconds * WAIT_MICROSECONDS_PER_SECOND;
	uint64_t deficit_us = length_us - run->weights.microseconds;
	bool is_small = deficit_us < DEFICIT_MS_LIMIT * 1000 && deficit_us % 1000 == 0;
	buffer_add_u8(&columns[DEFICITS], is_small ? deficit_us / 1000 + 1 : 0);
	if (!is_small)
		buffer_add_uleb(&columns[VALUES], encode_value(run->weights.microseconds));
}

static uint64_t decode_run_time(struct cursor *columns, uint64_t length_seconds)
{
	uint8_t deficit = cursor_read_u8(&columns[DEFICITS]);
	if (!deficit)
		return decode_value(cursor_read_uleb(&columns[VALUES]));
	return length_seconds * WAIT_MICROSECONDS_PER_SECOND - (deficit - 1) * 1000;
}

/* Encode the first series in @runs, whose times are relative to @second. Returns its run count. */
static size_t encode_series(const struct wait_run *runs, size_t run_count, int64_t second,
			    uint32_t bucket_seconds, struct buffer *columns)
{
	const struct wait_run *run = runs;
	for (; run < runs + run_count && wait_info_compare(&runs->info, &run->info) == 0; run++) {
		encode_cpu(run->info.cpu, run == runs ? 0 : run[-1].info.cpu, columns);
		buffer_add_zigzag(&columns[GAPS], (run->second - second) / bucket_seconds);
		buffer_add_uleb(&columns[LENGTHS], run->bucket_count - 1);
		buffer_add_uleb(&columns[STARTED_COUNTS], run->weights.started_count);
		buffer_add_uleb(&columns[CONTINUED_COUNTS], run->weights.continued_count);
		encode_run_time(run, bucket_seconds, columns);
		second = run->second + run->bucket_count * bucket_seconds;
	}
	buffer_add_uleb(&columns[SIZES], run - runs);
	return run - runs;
}

static void encode_changes(const struct open_wait_changes *changes, struct buffer *columns)
{
	const struct open_wait *previous = &(struct open_wait){};
	array_for_each(wait, &changes->opened) {
		encode_info(&wait->info, &previous->info, columns);
		encode_cpu(wait->info.cpu, previous->info.cpu, columns);
		buffer_add_uleb(&columns[OPENED_IDS], wait->id - previous->id);
		buffer_add_uleb(&columns[OFFSETS], encode_value(wait->offset_us));
		previous = wait;
	}
	uint64_t previous_id = 0;
	array_for_each(id, &changes->closed_ids) {
		buffer_add_uleb(&columns[CLOSED_IDS], *id - previous_id);
		previous_id = *id;
	}
}

void wait_codec_encode_block(const struct open_wait_changes *changes, const struct wait_run *runs,
			     size_t run_count, const struct segment_info *segment,
			     struct block *block)
{
	bool has_changes = changes->opened.count || changes->closed_ids.count;
	if (!has_changes && !run_count)
		return;
	const uint32_t bucket_seconds = segment->bucket_seconds;
	int64_t start = INT64_MAX, end = 0;
	if (has_changes) {
		start = segment->end_ms / 1000 / bucket_seconds * bucket_seconds;
		end = start + bucket_seconds;
	}
	for (size_t i = 0; i < run_count; i++) {
		start = MIN(start, runs[i].second);
		end = MAX(end, runs[i].second + (int64_t)runs[i].bucket_count * bucket_seconds);
	}
	block->kind = has_changes ? FILE_OPEN_WAITS : FILE_WAITS;
	block->first = (start - wait_codec_get_bucket_second(segment, 0)) / bucket_seconds;
	block->count = (end - start) / bucket_seconds;

	encode_changes(changes, block->columns);
	const struct wait_info *previous = &(struct wait_info){};
	for (size_t i = 0; i < run_count;) {
		encode_info(&runs[i].info, previous, block->columns);
		previous = &runs[i].info;
		i += encode_series(runs + i, run_count - i, start, bucket_seconds, block->columns);
	}
}

int wait_codec_decode_changes(struct block_reader *reader, struct open_wait_changes *changes)
{
	struct cursor *columns = reader->columns;
	for (struct open_wait wait = {}; cursor_get_remaining(&columns[OPENED_IDS]);) {
		wait.id += cursor_read_uleb(&columns[OPENED_IDS]);
		wait.info.cpu = decode_cpu(columns, wait.info.cpu);
		wait.offset_us = decode_value(cursor_read_uleb(&columns[OFFSETS]));
		if (!decode_info(columns, &wait.info) || has_failed_column(columns))
			return -EBADMSG;
		if (!array_push(&changes->opened, wait))
			return -ENOMEM;
	}
	for (uint64_t id = 0; cursor_get_remaining(&columns[CLOSED_IDS]);) {
		id += cursor_read_uleb(&columns[CLOSED_IDS]);
		if (!array_push(&changes->closed_ids, id))
			return -ENOMEM;
	}
	return has_failed_column(columns) ? -EBADMSG : 0;
}

bool wait_codec_decode_run(struct wait_run_decoder *decoder)
{
	struct cursor *columns = decoder->reader->columns;
	struct wait_run *run = &decoder->run;
	const uint64_t bucket_seconds = decoder->segment->bucket_seconds;
	uint64_t second = run->second + run->bucket_count * bucket_seconds;
	if (!decoder->remaining_series_runs) {
		if (!cursor_get_remaining(&columns[SIZES]))
			return false;
		second = wait_codec_get_bucket_second(decoder->segment, decoder->reader->first);
		run->info.cpu = 0;
		decoder->remaining_series_runs = cursor_read_uleb(&columns[SIZES]);
		decoder->failed =
			!decode_info(columns, &run->info) || !decoder->remaining_series_runs;
	}
	decoder->remaining_series_runs--;
	second += cursor_read_zigzag(&columns[GAPS]) * bucket_seconds;
	uint64_t last_bucket = cursor_read_uleb(&columns[LENGTHS]);
	run->info.cpu = decode_cpu(columns, run->info.cpu);
	run->second = second;
	run->bucket_count = last_bucket + 1;
	run->weights.started_count = cursor_read_uleb(&columns[STARTED_COUNTS]);
	run->weights.continued_count = cursor_read_uleb(&columns[CONTINUED_COUNTS]);
	run->weights.microseconds = decode_run_time(columns, run->bucket_count * bucket_seconds);
	decoder->failed |= has_failed_column(columns) || second > WAIT_SECOND_MAX ||
			   last_bucket > (WAIT_SECOND_MAX - second) / bucket_seconds;
	return !decoder->failed;
}
