/* Reading a segment's memory usage, OOM kills and byte rows. */
#include "libdb/format/usage_codec.h"
#include "libdb/segment.h"
#include "libdb/segment_file.h"
#include "libutil/error.h"

/* Advance to the next block of @kind. A block that does not belong in the file counts as damage. */
static bool read_next_block(struct segment_file *file, enum file_kind kind)
{
	struct block_reader *reader = &file->reader;
	while (block_read_next(reader)) {
		if ((reader->kind != FILE_MEMORY && reader->kind != FILE_MEMORY_ROWS) ||
		    reader->image >= file->segment->images.count)
			reader->damaged_block_count++;
		else if (reader->kind == kind)
			return true;
	}
	return false;
}

static int read_usage_block(struct segment_file *file, const struct segment_memory_visitor *visitor,
			    struct error *err)
{
	int ret = block_decode_columns(&file->reader);
	if (ret < 0)
		return ret == -ENOMEM ? error_no_memory(err) : 0;
	struct usage_decoder decoder = { .reader = &file->reader,
					 .start_ms = file->segment->info.start_ms };
	while (ret >= 0 && usage_codec_decode_record(&decoder)) {
		decoder.failed = decoder.record.task >= file->segment->tasks.count;
		if (!decoder.failed)
			ret = visitor->visit_usage(&decoder.record, visitor->context);
	}
	file->reader.damaged_block_count += decoder.failed;
	return MIN(ret, 0);
}

static int read_usage(struct segment *segment, const struct segment_memory_visitor *visitor,
		      struct error *err)
{
	cleanup(segment_file_close) struct segment_file file = {
		segment, .damaged_block_count = &segment->damaged_block_count
	};
	int ret = segment_file_read(&file, FILE_MEMORY, 0, segment->memory_length, err);
	while (ret == 0 && read_next_block(&file, FILE_MEMORY))
		ret = read_usage_block(&file, visitor, err);
	return ret;
}

int segment_read_memory(struct segment *segment, const struct segment_memory_visitor *visitor,
			struct error *err)
{
	int ret = visitor->visit_usage ? read_usage(segment, visitor, err) : 0;
	array_for_each(kill, &segment->oom_kills)
		if (ret >= 0 && visitor->visit_oom_kill)
			ret = visitor->visit_oom_kill(kill, visitor->context);
	return MIN(ret, 0);
}

int segment_read_memory_rows(struct segment *segment, int64_t since, int64_t until,
			     segment_rows_fn *callback, void *context, struct error *err)
{
	if (!segment->memory_length)
		return 0;
	cleanup(segment_file_close) struct segment_file file = {
		segment, .damaged_block_count = &segment->damaged_block_count
	};
	int ret = segment_read_stacks(segment, err);
	if (ret == 0)
		ret = segment_file_read(&file, FILE_MEMORY, 0, segment->memory_length, err);
	while (ret == 0 && read_next_block(&file, FILE_MEMORY_ROWS))
		ret = segment_file_read_block_rows(&file, since, until, callback, context, err);
	return ret;
}
