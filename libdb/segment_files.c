/* Reading a segment's samples, totals, stacks and dynamic symbols. */
#include "libdb/format/stack_tree.h"
#include "libdb/segment.h"
#include "libdb/segment_file.h"
#include "libutil/error.h"

static int read_shared_block_file(struct segment *segment, enum file_kind kind, struct error *err)
{
	struct shared_block_file *shared =
		kind == FILE_TOTALS ? &segment->totals : &segment->shared_file;
	if (shared->is_read)
		return 0;
	cleanup(segment_file_close) struct segment_file file = {
		segment, .damaged_block_count = &shared->damaged_block_count
	};
	struct block_reader *reader = &file.reader;
	int ret = segment_file_read(&file, kind, 0, shared->length, err);
	if (ret < 0)
		return ret;
	*shared = (struct shared_block_file){ shared->length, true, .start_second = INT64_MAX,
					      .end_second = INT64_MIN };
	while (block_read_next(reader)) {
		if (reader->image >= segment->images.count ||
		    (kind == FILE_TOTALS ? reader->kind != kind : reader->kind > FILE_DYNSYM)) {
			reader->damaged_block_count++;
			continue;
		}
		buffer_add(&segment->images.items[reader->image].blocks[reader->kind],
			   reader->serialized.data, reader->serialized.size);
		shared->start_second =
			MIN(shared->start_second, segment_file_get_block_second(&file, 0));
		shared->end_second = MAX(shared->end_second,
					 segment_file_get_block_second(&file, reader->count));
	}
	return 0;
}

int segment_read_shared_file(struct segment *segment, struct error *err)
{
	if (segment->shared_file.is_read)
		return 0;
	int ret = read_shared_block_file(segment, FILE_SHARED, err);
	segment->damaged_block_count += segment->shared_file.damaged_block_count;
	return ret;
}

/*
 * Load the blocks of one image and @kind: first those from a shared file, then those from the
 * image's dedicated file.
 */
static int open_image_blocks(struct segment_file *file, enum file_kind kind, uint32_t image_index,
			     struct error *err)
{
	struct segment *segment = file->segment;
	const struct segment_image *image = &segment->images.items[image_index];
	int ret = kind == FILE_TOTALS ? 0 : segment_read_shared_file(segment, err);
	if (ret < 0)
		return ret;
	buffer_add(&file->contents, image->blocks[kind].data, image->blocks[kind].size);
	file->contents.failed |= image->blocks[kind].failed;
	const uint64_t lengths[] = { image->samples_length, image->dynsym_length,
				     [FILE_TOTALS] = 0 };
	return segment_file_read(file, kind, image_index, lengths[kind], err);
}

/*
 * Advance to the next block of @kind and @image. Other blocks are misplaced, and count as damage.
 */
static bool read_next_matching_block(struct block_reader *reader, enum file_kind kind,
				     uint32_t image)
{
	for (; block_read_next(reader); reader->damaged_block_count++)
		if (reader->kind == kind && reader->image == image)
			return true;
	return false;
}

int segment_read_stacks(struct segment *segment, struct error *err)
{
	int ret = segment->backend && !segment->nodes ? segment->backend->read_stacks(segment, err)
						      : 0;
	if (ret < 0 || segment->nodes)
		return ret;
	cleanup(segment_file_close) struct segment_file file = {
		segment, .damaged_block_count = &segment->damaged_block_count
	};
	ret = segment_file_read(&file, FILE_STACKS, 0, segment->stacks_length, err);
	if (ret < 0)
		return ret;
	autofree struct stack_node *nodes = calloc(segment->node_count, sizeof(*nodes));
	if (!nodes ||
	    stack_tree_decode(&file.reader, nodes, segment->node_count, segment->images.count) < 0)
		return error_no_memory(err);

	for (uint32_t node = 1; node < segment->node_count; node++) {
		if (nodes[node].frame != STACK_NODE_LOST)
			continue;
		if (!segment->lost_nodes &&
		    !(segment->lost_nodes = calloc(segment->node_count, sizeof(bool))))
			return error_no_memory(err);
		segment->lost_nodes[node] = file.is_truncated = true;
		nodes[node] = (struct stack_node){};
	}
	segment->nodes = take_ptr(&nodes);
	return 0;
}

static int read_rows(struct segment *segment, enum file_kind kind, uint32_t image, int64_t since,
		     int64_t until, segment_rows_fn *callback, void *context, struct error *err)
{
	cleanup(segment_file_close) struct segment_file file = {
		segment, .damaged_block_count = &segment->damaged_block_count
	};
	int ret = open_image_blocks(&file, kind, image, err);
	while (ret == 0 && read_next_matching_block(&file.reader, kind, image))
		ret = segment_file_read_block_rows(&file, since, until, callback, context, err);
	return ret;
}

int segment_read_samples(struct segment *segment, uint32_t image, int64_t since, int64_t until,
			 segment_rows_fn *callback, void *context, struct error *err)
{
	return read_rows(segment, FILE_SAMPLES, image, since, until, callback, context, err);
}

int segment_has_totals(struct segment *segment, int64_t since, int64_t until, struct error *err)
{
	const struct shared_block_file *totals = &segment->totals;
	if (!totals->length || since > segment->info.start_ms / 1000 ||
	    until < segment->info.end_ms / 1000)
		return 0;
	int ret = read_shared_block_file(segment, FILE_TOTALS, err);
	if (ret < 0)
		return ret;
	return !totals->damaged_block_count && since <= totals->start_second &&
	       totals->end_second <= until;
}

int segment_read_totals(struct segment *segment, uint32_t image, segment_rows_fn *callback,
			void *context, struct error *err)
{
	return read_rows(segment, FILE_TOTALS, image, INT64_MIN, INT64_MAX, callback, context, err);
}

int segment_read_dynsym_table(struct segment *segment, uint32_t image, struct dynsym_table *table,
			      struct error *err)
{
	cleanup(segment_file_close) struct segment_file file = {
		segment, .damaged_block_count = &segment->damaged_block_count
	};
	struct block_reader *reader = &file.reader;
	int ret = open_image_blocks(&file, FILE_DYNSYM, image, err);
	if (ret < 0)
		return ret;

	for (uint64_t entry_count = 0;
	     ret != -ENOMEM && read_next_matching_block(reader, FILE_DYNSYM, image);) {
		if (reader->first < entry_count || reader->first > DYNSYM_ENTRIES_MAX) {
			reader->damaged_block_count++;
			continue;
		}
		if ((ret = block_decode_columns(reader)) < 0)
			continue;
		/*
		 * Insert empty placeholders for lost entries, so that later entries retain their
		 * indexes.
		 */
		for (; entry_count < reader->first; entry_count++)
			dynsym_encode_entry(&(struct dynsym_entry){ .name = "" },
					    &table->serialized);
		buffer_add(&table->serialized, reader->columns[0].data, reader->columns[0].size);
		entry_count += reader->count;
	}
	if (ret == -ENOMEM || table->serialized.failed ||
	    (ret = dynsym_decode_table(table)) == -ENOMEM)
		return error_no_memory(err);
	reader->damaged_block_count += ret < 0;
	return 0;
}
