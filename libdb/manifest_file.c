#include "libdb/manifest_file.h"

#include <errno.h>
#include <fcntl.h>

#include "libutil/file.h"

#define MANIFEST_SIZE_MAX (1 << 30)

const char *const manifest_file_names[MANIFEST_COPY_COUNT] = { "manifest", "manifest.copy" };

struct manifest_copy {
	struct buffer contents;
	struct block_reader reader;
	bool has_block; /* @reader has a current block */
};

struct manifest_copies {
	struct manifest_copy items[MANIFEST_COPY_COUNT];
};

static void manifest_copies_free(struct manifest_copies *copies)
{
	for (size_t i = 0; i < MANIFEST_COPY_COUNT; i++) {
		buffer_free(&copies->items[i].contents);
		block_reader_free(&copies->items[i].reader);
	}
}

/*
 * A missing or unreadable file counts as damaged, unless this process lacks memory, descriptors or
 * permission.
 */
static int read_copies(int directory_fd, struct manifest_copies *copies)
{
	size_t denied_count = 0;
	for (size_t i = 0; i < MANIFEST_COPY_COUNT; i++) {
		struct manifest_copy *copy = &copies->items[i];
		autoclose int fd = openat(directory_fd, manifest_file_names[i],
					  O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
		int ret =
			fd < 0 ? -errno : file_read_to_end(fd, &copy->contents, MANIFEST_SIZE_MAX);
		if (ret == -ENOMEM || ret == -EMFILE || ret == -ENFILE)
			return ret;
		denied_count += ret == -EACCES;
		copy->reader.file = cursor_create(copy->contents.data, copy->contents.size);
		copy->has_block = block_read_next(&copy->reader);
	}
	return denied_count == MANIFEST_COPY_COUNT ? -EACCES : 0;
}

/* Return a reader positioned at the block of commit @sequence, or NULL if neither copy has it. */
static struct block_reader *find_commit(struct manifest_copies *copies, uint64_t sequence)
{
	for (size_t i = 0; i < MANIFEST_COPY_COUNT; i++) {
		struct manifest_copy *copy = &copies->items[i];
		while (copy->has_block &&
		       (copy->reader.kind != FILE_MANIFEST || copy->reader.first < sequence))
			copy->has_block = block_read_next(&copy->reader);
		if (copy->has_block && copy->reader.first == sequence)
			return &copy->reader;
	}
	return nullptr;
}

/* Return whether @copy contains the block @serialized at @offset. */
static bool has_block_at_offset(const struct manifest_copy *copy, size_t offset,
				struct cursor serialized)
{
	return copy->contents.size >= offset + serialized.size &&
	       memcmp(copy->contents.data + offset, serialized.data, serialized.size) == 0;
}

int manifest_file_read(struct segment *segment)
{
	cleanup(manifest_copies_free) struct manifest_copies copies = {};
	int ret = read_copies(segment->directory_fd, &copies);
	struct block_reader *reader;
	while (ret == 0 && (reader = find_commit(&copies, segment->commit_count))) {
		for (size_t i = 0; i < MANIFEST_COPY_COUNT; i++)
			if (segment->intact_commit_counts[i] == segment->commit_count &&
			    has_block_at_offset(&copies.items[i], segment->manifest_size,
						reader->serialized))
				segment->intact_commit_counts[i]++;
		ret = manifest_apply_commit(segment, reader);
	}
	return ret == 0 && !segment->commit_count ? -EBADMSG : ret;
}

static int write_copies(const struct segment *segment, const struct buffer *block, bool should_sync)
{
	int fds[MANIFEST_COPY_COUNT], ret = 0;
	for (size_t i = 0; i < MANIFEST_COPY_COUNT; i++) {
		fds[i] = openat(segment->directory_fd, manifest_file_names[i],
				O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0640);
		if (ret == 0 && fds[i] < 0)
			ret = -errno;
		if (ret == 0)
			ret = file_write_at(fds[i], block->data, block->size,
					    segment->manifest_size);
		if (ret == 0)
			sync_file_range(fds[i], segment->manifest_size, 0, SYNC_FILE_RANGE_WRITE);
	}
	for (size_t i = 0; i < MANIFEST_COPY_COUNT; i++) {
		if (ret == 0 && should_sync && fdatasync(fds[i]) < 0)
			ret = -errno;
		close_fd(&fds[i]);
	}
	if (ret == 0 && should_sync && !segment->commit_count && fsync(segment->directory_fd) < 0)
		ret = -errno;
	return ret;
}

static int append_commit(struct segment *segment, const struct manifest_commit *commit,
			 bool should_sync)
{
	cleanup(buffer_free) struct buffer block = {};
	int ret = manifest_encode_commit(segment, commit, &block);
	if (ret == 0)
		ret = write_copies(segment, &block, should_sync);
	if (ret < 0)
		return ret;
	cleanup(block_reader_free) struct block_reader reader = {
		.file = cursor_create(block.data, block.size),
	};
	return block_read_next(&reader) ? manifest_apply_commit(segment, &reader) : -EBADMSG;
}

int manifest_file_append(struct segment *segment, const struct manifest_commit *commit)
{
	return append_commit(segment, commit, true);
}

int manifest_file_write_snapshot(struct segment *segment, const struct segment *source)
{
	cleanup(array_free) ARRAY(struct image_info) images = {};
	cleanup(array_free) ARRAY(struct manifest_image_update) updates = {};
	array_for_each(image, &source->images) {
		const struct manifest_image_update update = {
			images.count,	       image->sample_count,  image->value,
			image->samples_length, image->dynsym_length,
		};
		if (!array_push(&images, image->info) || !array_push(&updates, update))
			return -ENOMEM;
	}
	const struct manifest_commit commit = {
		.state = manifest_get_state(source),
		.image_updates = MANIFEST_LIST(&updates),
		.tasks = MANIFEST_LIST(&source->tasks),
		.images = MANIFEST_LIST(&images),
		.losses = MANIFEST_LIST(&source->losses),
		.diagnostics = MANIFEST_LIST(&source->diagnostics),
		.oom_kills = MANIFEST_LIST(&source->oom_kills),
		.run = &source->run,
		.start_ms = source->info.start_ms,
		.bucket_seconds = source->info.bucket_seconds,
	};
	return append_commit(segment, &commit, false);
}

int manifest_file_restore(struct segment *segment)
{
	cleanup(manifest_copies_free) struct manifest_copies copies = {};
	cleanup(buffer_free) struct buffer merged = {};
	int ret = read_copies(segment->directory_fd, &copies);
	for (uint64_t sequence = 0; ret == 0 && sequence < segment->commit_count; sequence++) {
		const struct block_reader *reader = find_commit(&copies, sequence);
		if (!reader)
			return -EBADMSG;
		buffer_add(&merged, reader->serialized.data, reader->serialized.size);
	}
	if (merged.failed)
		return -ENOMEM;
	for (size_t i = 0; ret == 0 && i < MANIFEST_COPY_COUNT; i++) {
		if (copies.items[i].contents.size == merged.size &&
		    has_block_at_offset(&copies.items[i], 0,
					cursor_create(merged.data, merged.size)))
			continue;
		ret = file_replace(segment->directory_fd, manifest_file_names[i], merged.data,
				   merged.size);
		if (ret == 0 && fsync(segment->directory_fd) < 0)
			ret = -errno;
	}
	return ret;
}
