#include "libdb/cached_segment.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "libdb/manifest_file.h"
#include "libdb/segment_file.h"
#include "libutil/error.h"

struct pending_block {
	enum file_kind file_kind;
	uint32_t image;
	struct cursor serialized;
};

/* Each file of a snapshot consists of its committed bytes and then its pending blocks. */
struct snapshot {
	struct segment_backend base;
	struct cached_segment *cached;
	ARRAY(struct pending_block) blocks;
	ARRAY(struct pool) string_tables; /* of the pending batches */
};

void cached_segment_destroy(struct cached_segment *cached)
{
	if (!cached)
		return;
	segment_close(cached->committed);
	array_free(&cached->pending_batches);
	map_for_each(slot, &cached->files)
		buffer_free(slot->pointer);
	map_free_pointers(&cached->files);
	array_free(&cached->nodes);
	array_free(&cached->stacks_position.frames);
	free(cached);
}

static bool has_new_commits(const struct segment *segment)
{
	struct stat status;
	for (size_t i = 0; segment->manifest_size && i < MANIFEST_COPY_COUNT; i++)
		if (fstatat(segment->directory_fd, manifest_file_names[i], &status,
			    AT_SYMLINK_NOFOLLOW) == 0 &&
		    (uint64_t)status.st_size > segment->manifest_size)
			return true;
	return false;
}

int cached_segment_extend(struct cached_segment *cached, const struct preview *preview,
			  int64_t start_ms)
{
	struct segment *committed = cached->committed;
	int ret = has_new_commits(committed) ? manifest_file_read(committed) : 0;
	if (ret < 0)
		return ret;
	cached->has_current_nodes = false;
	cached->pending_batches.count = 0;
	/*
	 * Only an empty segment can share its start with a later one, and the batches of that one
	 * would refer to other images, tasks and stacks.
	 */
	if (committed->commit_count && committed->info.end_ms == committed->info.start_ms)
		return 0;
	array_for_each(batch, &preview->batches)
		if (batch->start_ms == start_ms &&
		    batch->sequence == committed->commit_count + cached->pending_batches.count &&
		    !array_push(&cached->pending_batches, batch))
			return -ENOMEM;
	return 0;
}

/* Return the field with the length of a file of @segment, or NULL if there is no such file. */
static uint64_t *get_file_length(struct segment *segment, enum file_kind kind, uint64_t image)
{
	switch (kind) {
	case FILE_SAMPLES:
		return image < segment->images.count ? &segment->images.items[image].samples_length
						     : nullptr;
	case FILE_DYNSYM:
		return image < segment->images.count ? &segment->images.items[image].dynsym_length
						     : nullptr;
	case FILE_TOTALS:
		return &segment->totals.length;
	case FILE_STACKS:
		return &segment->stacks_length;
	case FILE_WAITS:
		return &segment->waits_length;
	case FILE_MEMORY:
		return &segment->memory_length;
	case FILE_SHARED:
		return &segment->shared_file.length;
	default:
		return nullptr;
	}
}

static uint64_t get_committed_length(const struct cached_segment *cached, enum file_kind kind,
				     uint32_t image)
{
	const uint64_t *length = get_file_length(cached->committed, kind, image);
	return length ? *length : 0;
}

static struct snapshot *get_snapshot(const struct segment *segment)
{
	static_assert(offsetof(struct snapshot, base) == 0);
	return (struct snapshot *)segment->backend;
}

/*
 * Read the committed bytes of a file that are not cached yet, and set *@contents to all of them.
 * Sets @file->is_truncated if some are missing.
 */
static int read_committed_bytes(struct segment_file *file, enum file_kind kind, uint32_t image,
				struct buffer **contents, struct error *err)
{
	struct cached_segment *cached = get_snapshot(file->segment)->cached;
	uint64_t key = (uint64_t)image << 8 | kind;
	struct buffer *bytes = map_get_pointer(&cached->files, key);
	if (!bytes) {
		bytes = calloc(1, sizeof(*bytes));
		if (!bytes || !map_put_pointer(&cached->files, key, bytes)) {
			free(bytes);
			return error_no_memory(err);
		}
	}
	*contents = bytes;
	uint64_t length = get_committed_length(cached, kind, image);
	if (bytes->size >= length)
		return 0;
	return segment_file_read_range(file, kind, image, bytes->size, length, bytes, err);
}

static void append_pending_blocks(const struct snapshot *snapshot, enum file_kind kind,
				  uint32_t image, struct buffer *out)
{
	array_for_each(block, &snapshot->blocks)
		if (block->file_kind == kind && block->image == image)
			buffer_add(out, block->serialized.data, block->serialized.size);
}

static int read_snapshot_file(struct segment_file *file, unsigned int kind, uint32_t image,
			      struct error *err)
{
	struct buffer *committed_bytes = nullptr;
	int ret = read_committed_bytes(file, kind, image, &committed_bytes, err);
	if (ret != 0)
		return ret;
	buffer_add(&file->contents, committed_bytes->data, committed_bytes->size);
	append_pending_blocks(get_snapshot(file->segment), kind, image, &file->contents);
	return 0;
}

/* Decode the nodes in @bytes, up to @node_count. Returns 0 or -ENOMEM. */
static int decode_nodes(struct cached_segment *cached, struct cursor bytes, uint32_t node_count,
			uint32_t image_count)
{
	cleanup(block_reader_free) struct block_reader reader = { .file = bytes };
	uint32_t first_node = cached->stacks_position.last_node + 1;
	int ret = stack_tree_resume_decoding(&reader, &cached->stacks_position, cached->nodes.items,
					     node_count, image_count);
	cached->has_damaged_stacks |= ret < 0 || reader.damaged_block_count;
	for (uint32_t node = first_node; node < node_count; node++)
		cached->has_damaged_stacks |= cached->nodes.items[node].frame == STACK_NODE_LOST;
	return ret;
}

static int decode_committed_nodes(struct segment *segment, struct error *err)
{
	struct cached_segment *cached = get_snapshot(segment)->cached;
	struct segment_file file = { .segment = segment };
	struct buffer *bytes = nullptr;
	int ret = read_committed_bytes(&file, FILE_STACKS, 0, &bytes, err);
	if (ret != 0)
		return ret;
	struct cursor new_bytes = cursor_create(bytes->data, bytes->size);
	new_bytes.offset = cached->decoded_stacks_length;
	cached->decoded_stacks_length = bytes->size;
	if (decode_nodes(cached, new_bytes, cached->committed->node_count,
			 cached->committed->images.count) < 0)
		return error_no_memory(err);
	return 0;
}

/* The next commit contains these nodes again, so the position is restored afterwards. */
static int decode_pending_nodes(struct segment *segment)
{
	const struct snapshot *snapshot = get_snapshot(segment);
	struct stack_tree_position *position = &snapshot->cached->stacks_position;
	const struct stack_tree_position committed_position = *position;
	cleanup(buffer_free) struct buffer bytes = {};
	append_pending_blocks(snapshot, FILE_STACKS, 0, &bytes);
	if (bytes.failed)
		return -ENOMEM;
	int ret = decode_nodes(snapshot->cached, cursor_create(bytes.data, bytes.size),
			       segment->node_count, segment->images.count);
	position->last_node = committed_position.last_node;
	position->frames.count = committed_position.frames.count;
	return ret;
}

static int read_snapshot_stacks(struct segment *segment, struct error *err)
{
	struct cached_segment *cached = get_snapshot(segment)->cached;
	if (!cached->has_current_nodes && !cached->has_damaged_stacks) {
		if (!array_reserve(&cached->nodes,
				   MAX(segment->node_count, cached->committed->node_count)))
			return error_no_memory(err);
		cached->nodes.items[0] = (struct stack_node){};
		int ret = decode_committed_nodes(segment, err);
		if (ret < 0)
			return ret;
		if (!cached->has_damaged_stacks && decode_pending_nodes(segment) < 0)
			return error_no_memory(err);
		cached->has_current_nodes = true;
	}
	if (!cached->has_damaged_stacks)
		segment->nodes = cached->nodes.items;
	return 0;
}

static void release_snapshot(struct segment *segment)
{
	struct snapshot *snapshot = get_snapshot(segment);
	if (segment->nodes == snapshot->cached->nodes.items)
		segment->nodes = nullptr;
	segment->directory_fd = -1;
	snapshot->cached->snapshot_count--;
	array_free(&snapshot->blocks);
	array_for_each(strings, &snapshot->string_tables)
		pool_free(strings);
	array_free(&snapshot->string_tables);
	free(snapshot);
}

/* Returns 0, -ENOMEM or -EBADMSG. */
static int apply_pending_batch(struct segment *segment, const struct preview_batch *batch)
{
	struct snapshot *snapshot = get_snapshot(segment);
	if (!array_push(&snapshot->string_tables, segment->strings))
		return -ENOMEM;
	segment->strings = (struct pool){};
	segment->string_count = 0;
	cleanup(block_reader_free) struct block_reader reader = { .file = batch->manifest };
	int ret = block_read_next(&reader) ? manifest_apply_commit(segment, &reader) : -EBADMSG;
	if (ret < 0)
		return ret;

	for (reader.file = batch->blocks; block_read_next(&reader);) {
		const struct pending_block block = { block_get_file_kind(reader.kind),
						     reader.kind <= FILE_DYNSYM ? reader.image : 0,
						     reader.serialized };
		if (!get_file_length(segment, block.file_kind, reader.image))
			return -EBADMSG;
		if (!array_push(&snapshot->blocks, block))
			return -ENOMEM;
	}
	return reader.damaged_block_count ? -EBADMSG : 0;
}

static void set_file_lengths(struct segment *segment)
{
	const struct snapshot *snapshot = get_snapshot(segment);
	for (enum file_kind kind = 0; kind <= FILE_SHARED; kind++) {
		size_t file_count = kind <= FILE_DYNSYM ? segment->images.count : 1;
		for (size_t image = 0; image < file_count; image++) {
			uint64_t *length = get_file_length(segment, kind, image);
			if (length)
				*length = get_committed_length(snapshot->cached, kind, image);
		}
	}
	array_for_each(block, &snapshot->blocks)
		*get_file_length(segment, block->file_kind, block->image) += block->serialized.size;
}

int cached_segment_open_snapshot(struct cached_segment *cached, struct segment **result)
{
	cleanup(segment_close_p) struct segment *segment = segment_copy_metadata(cached->committed);
	struct snapshot *snapshot = segment ? malloc(sizeof(*snapshot)) : nullptr;
	if (!snapshot)
		return -ENOMEM;
	*snapshot = (struct snapshot){
		.base = { read_snapshot_file, read_snapshot_stacks, release_snapshot },
		.cached = cached,
	};
	segment->backend = &snapshot->base;
	segment->directory_fd = cached->committed->directory_fd;
	cached->snapshot_count++;

	array_for_each(batch, &cached->pending_batches) {
		int ret = apply_pending_batch(segment, *batch);
		if (ret < 0)
			return ret;
	}
	set_file_lengths(segment);
	*result = take_ptr(&segment);
	return 0;
}
