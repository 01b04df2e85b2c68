/* Reading a segment's waits. */
#include "libdb/format/wait_codec.h"
#include "libdb/segment.h"
#include "libdb/segment_file.h"
#include "libutil/error.h"
#include "libutil/map.h"

#define ROW_BATCH_SIZE 256

/* An open wait that no block has closed so far. */
struct pending_wait {
	struct open_wait wait;
	int64_t end_ms;
};

struct wait_reader {
	struct segment_file file;
	int64_t since, until;
	segment_wait_run_fn *callback;
	void *context;
	struct error *err;
	struct map pending_waits; /* id to struct pending_wait */
	int64_t intact_until_ms;  /* the start of the latest bucket of any block so far */
	uint32_t handled_damage_count;
};

static void wait_reader_free(struct wait_reader *reader)
{
	segment_file_close(&reader->file);
	map_free_pointers(&reader->pending_waits);
}

static bool has_valid_indexes(const struct segment *segment, const struct wait_info *info)
{
	return info->task < segment->tasks.count && info->waker.task < segment->tasks.count &&
	       info->stack < segment->node_count && info->waker.stack < segment->node_count;
}

/* Pass the part of @run that is in the range to the callback, and return the callback's result. */
static int emit_run(struct wait_reader *reader, struct wait_run run)
{
	const struct segment *segment = reader->file.segment;
	if (!wait_run_clip(&run, segment->info.bucket_seconds, reader->since, reader->until))
		return 0;
	struct wait_info *info = &run.info;
	if (segment->lost_nodes && segment->lost_nodes[info->stack]) {
		info->stack = 0;
		info->is_truncated = true;
	}
	if (segment->lost_nodes && segment->lost_nodes[info->waker.stack]) {
		info->waker.stack = 0;
		info->waker.is_truncated = true;
	}
	int ret = reader->callback(&run, reader->context);
	return MIN(ret, 0);
}

static int read_runs(struct wait_reader *reader)
{
	const struct segment *segment = reader->file.segment;
	struct block_reader *block = &reader->file.reader;
	struct wait_run_decoder decoder = { .reader = block, .segment = &segment->info };
	int ret = 0;
	while (ret == 0 && wait_codec_decode_run(&decoder)) {
		decoder.failed = !has_valid_indexes(segment, &decoder.run.info);
		if (decoder.failed)
			break;
		ret = emit_run(reader, decoder.run);
	}
	block->damaged_block_count += decoder.failed;
	return ret;
}

/* Returns 0, -ENOMEM or -EBADMSG. */
static int apply_changes(struct wait_reader *reader, const struct open_wait_changes *changes)
{
	const struct segment *segment = reader->file.segment;
	array_for_each(id, &changes->closed_ids) {
		free(map_get_pointer(&reader->pending_waits, *id));
		map_remove(&reader->pending_waits, *id);
	}
	array_for_each(wait, &changes->opened) {
		if (!has_valid_indexes(segment, &wait->info) ||
		    map_get(&reader->pending_waits, wait->id))
			return -EBADMSG;
		struct pending_wait *pending = malloc(sizeof(*pending));
		if (!pending || !map_put_pointer(&reader->pending_waits, wait->id, pending)) {
			free(pending);
			return -ENOMEM;
		}
		*pending = (struct pending_wait){ *wait, segment->info.end_ms };
	}
	return 0;
}

static int read_block(struct wait_reader *reader)
{
	const struct segment_info *info = &reader->file.segment->info;
	struct block_reader *block = &reader->file.reader;
	int64_t start = wait_codec_get_bucket_second(info, block->first);
	int64_t last = wait_codec_get_bucket_second(info, block->first + block->count - 1);
	if (last < 0 || last > WAIT_SECOND_MAX ||
	    (block->kind != FILE_WAITS && block->kind != FILE_OPEN_WAITS)) {
		block->damaged_block_count++;
		return 0;
	}
	reader->intact_until_ms = MAX(reader->intact_until_ms, last * 1000);
	bool has_runs_in_range = start < reader->until && last >= reader->since;
	if (block->kind == FILE_WAITS && !has_runs_in_range)
		return 0;

	int ret = block_decode_columns(block);
	if (ret < 0)
		return ret == -ENOMEM ? error_no_memory(reader->err) : 0;
	cleanup(open_wait_changes_free) struct open_wait_changes changes = {};
	ret = wait_codec_decode_changes(block, &changes);
	if (ret == 0)
		ret = apply_changes(reader, &changes);
	if (ret == -ENOMEM)
		return error_no_memory(reader->err);
	block->damaged_block_count += ret < 0;
	return ret < 0 || !has_runs_in_range ? 0 : read_runs(reader);
}

/*
 * A damaged block may have closed any pending wait, so each ends with the blocks that precede
 * the damage.
 */
static void handle_new_damage(struct wait_reader *reader)
{
	uint32_t damage_count = reader->file.reader.damaged_block_count;
	if (damage_count == reader->handled_damage_count)
		return;
	reader->handled_damage_count = damage_count;
	map_for_each(slot, &reader->pending_waits) {
		struct pending_wait *pending = slot->pointer;
		pending->end_ms = MIN(pending->end_ms, reader->intact_until_ms);
	}
}

static int emit_pending_wait(struct wait_reader *reader, const struct pending_wait *pending)
{
	const struct segment_info *info = &reader->file.segment->info;
	uint64_t end_offset_us = (pending->end_ms - info->start_ms) * 1000;
	if (pending->wait.offset_us >= end_offset_us)
		return 0;
	const struct wait_interval interval = {
		.info = pending->wait.info,
		.start_us = info->start_ms * 1000 + pending->wait.offset_us,
		.end_us = pending->end_ms * 1000,
		.weights = { end_offset_us - pending->wait.offset_us, .started_count = 1 },
	};
	struct wait_run runs[WAIT_SPLIT_RUNS_MAX];
	size_t run_count = wait_interval_split(&interval, info->bucket_seconds, runs);
	int ret = 0;
	for (size_t i = 0; ret == 0 && i < run_count; i++)
		ret = emit_run(reader, runs[i]);
	return ret;
}

static int read_blocks(struct wait_reader *reader)
{
	struct block_reader *block = &reader->file.reader;
	while (block_read_next(block)) {
		handle_new_damage(reader);
		int ret = read_block(reader);
		if (ret < 0)
			return ret;
	}
	if (reader->file.is_truncated && block->damaged_block_count == reader->handled_damage_count)
		block->damaged_block_count++;
	handle_new_damage(reader);
	map_for_each(slot, &reader->pending_waits) {
		int ret = emit_pending_wait(reader, slot->pointer);
		if (ret < 0)
			return ret;
	}
	return 0;
}

int segment_read_wait_runs(struct segment *segment, int64_t since, int64_t until,
			   segment_wait_run_fn *callback, void *context, struct error *err)
{
	if (!segment->waits_length)
		return 0;
	const struct segment_info *info = &segment->info;
	if (info->start_ms < 0 || info->end_ms < info->start_ms ||
	    info->end_ms / 1000 > WAIT_SECOND_MAX) {
		segment->damaged_block_count++;
		return 0;
	}
	int ret = segment_read_stacks(segment, err);
	if (ret < 0)
		return ret;
	cleanup(wait_reader_free) struct wait_reader reader = {
		.file = { segment, .damaged_block_count = &segment->damaged_block_count },
		.since = since,
		.until = until,
		.callback = callback,
		.context = context,
		.err = err,
		.intact_until_ms = info->start_ms,
	};
	ret = segment_file_read(&reader.file, FILE_WAITS, 0, segment->waits_length, err);
	return ret < 0 ? ret : read_blocks(&reader);
}

/* Divides runs into the buckets of a wait_range, and collects the resulting rows. */
struct row_builder {
	const struct wait_range *range;
	uint32_t segment_bucket_seconds;
	segment_waits_fn *callback;
	void *context;
	size_t row_count;
	struct wait_row rows[ROW_BATCH_SIZE];
};

static int flush_rows(struct row_builder *builder)
{
	size_t row_count = builder->row_count;
	builder->row_count = 0;
	int ret = row_count ? builder->callback(builder->rows, row_count, builder->context) : 0;
	return MIN(ret, 0);
}

static int add_row(struct row_builder *builder, const struct wait_row *row)
{
	if (!row->sample_count && !row->microseconds)
		return 0;
	builder->rows[builder->row_count++] = *row;
	return builder->row_count == ROW_BATCH_SIZE ? flush_rows(builder) : 0;
}

/* Return the start of the bucket of @range that contains @second. */
static int64_t get_bucket_start(const struct wait_range *range, int64_t second)
{
	int64_t width = range->bucket_seconds;
	return second - (second + width - range->bucket_origin % width) % width;
}

static int add_run_rows(const struct wait_run *run, void *context)
{
	struct row_builder *builder = context;
	const struct wait_range *range = builder->range;
	struct wait_row row = { run->info, run->second, run->weights.started_count,
				run->weights.microseconds, run->weights.continued_count };
	if (!range->bucket_seconds)
		return add_row(builder, &row);

	const uint32_t width = builder->segment_bucket_seconds;
	const int64_t end = run->second + run->bucket_count * width;
	int ret = 0;
	for (int64_t second = run->second; ret == 0 && second < end;) {
		row.second = get_bucket_start(range, second);
		struct wait_run part = *run;
		wait_run_clip(&part, width, second, row.second + range->bucket_seconds);
		row.microseconds = part.weights.microseconds;
		if (row.second != second)
			row.continued_count = 0;
		ret = add_row(builder, &row);
		row.sample_count = 0;
		row.continued_count = run->weights.started_count + run->weights.continued_count;
		second += part.bucket_count * width;
	}
	return ret;
}

int segment_read_waits(struct segment *segment, const struct wait_range *range,
		       segment_waits_fn *callback, void *context, struct error *err)
{
	struct row_builder builder = { .range = range,
				       .segment_bucket_seconds = segment->info.bucket_seconds,
				       .callback = callback,
				       .context = context };
	int ret = segment_read_stacks(segment, err);
	if (ret == 0)
		ret = segment_read_wait_runs(segment, range->since, range->until, add_run_rows,
					     &builder, err);
	return ret < 0 ? ret : flush_rows(&builder);
}
