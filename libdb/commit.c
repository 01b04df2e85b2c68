/*
 * Committing a batch. Its blocks are first appended to their files and synced. One manifest block
 * then records the new file lengths, which commits the data; readers ignore bytes beyond a recorded
 * length. The catalog is updated last.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "libdb/batch.h"
#include "libdb/manifest_file.h"
#include "libdb/recovery.h"
#include "libdb/segment_directory.h"
#include "libdb/segment_private.h"
#include "libdb/store_private.h"
#include "libdb/writer.h"
#include "libutil/error.h"
#include "libutil/file.h"

/* The maximum number of files whose fdatasync() is deferred, so that their writeback overlaps. */
#define UNSYNCED_FILES_MAX 64
/*
 * Each file costs 4 KB of disk space and one sync per commit, and most images have few samples. An
 * image's blocks therefore go to the shared file until one block reaches this size.
 */
#define DEDICATED_FILE_MIN_SIZE 512

/* The state of one commit. The functions that operate on it return 0 or -errno. */
struct commit {
	struct segment *segment;
	struct manifest_state state;
	ARRAY(struct manifest_image_update) updates;
	struct map update_index_by_image; /* index in @updates plus 1 */
	int unsynced_fds[UNSYNCED_FILES_MAX];
	size_t unsynced_count;
	bool has_created_files;
	struct buffer shared_blocks; /* serialized blocks to append to the shared file */
	struct buffer memory_blocks; /* likewise, for the file of FILE_MEMORY */
};

static int sync_files(struct commit *commit)
{
	int ret = 0;
	while (commit->unsynced_count) {
		autoclose int fd = commit->unsynced_fds[--commit->unsynced_count];
		if (fdatasync(fd) < 0)
			ret = -errno;
	}
	return ret;
}

static void commit_free(struct commit *commit)
{
	while (commit->unsynced_count)
		close(commit->unsynced_fds[--commit->unsynced_count]);
	array_free(&commit->updates);
	map_free(&commit->update_index_by_image);
	buffer_free(&commit->shared_blocks);
	buffer_free(&commit->memory_blocks);
}

/* Write @data at the offset *@length of a file of the segment, and advance *@length. */
static int append_to_file(struct commit *commit, enum file_kind kind, uint32_t image,
			  const struct buffer *data, uint64_t *length)
{
	char path[BLOCK_PATH_SIZE];
	block_format_file_path(path, commit->segment->info.id, kind, image);
	autoclose int fd = openat(commit->segment->directory_fd, basename(path),
				  O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0640);
	int ret = fd < 0 ? -errno : file_write_at(fd, data->data, data->size, *length);
	if (ret < 0)
		return ret;
	sync_file_range(fd, *length, 0, SYNC_FILE_RANGE_WRITE);
	commit->has_created_files |= *length == 0;
	*length += data->size;
	commit->unsynced_fds[commit->unsynced_count++] = take_fd(&fd);
	return commit->unsynced_count == UNSYNCED_FILES_MAX ? sync_files(commit) : 0;
}

/* Return the update record of @image, creating it if necessary, or NULL when out of memory. */
static struct manifest_image_update *get_image_update(struct commit *commit, uint32_t image)
{
	if (!map_get(&commit->update_index_by_image, image)) {
		struct manifest_image_update update = { .image = image };
		if (image < commit->segment->images.count) {
			update.samples_length = commit->segment->images.items[image].samples_length;
			update.dynsym_length = commit->segment->images.items[image].dynsym_length;
		}
		if (!array_push(&commit->updates, update) ||
		    !map_put(&commit->update_index_by_image, image, commit->updates.count))
			return nullptr;
	}
	return &commit->updates.items[map_get(&commit->update_index_by_image, image) - 1];
}

static int append_block(struct commit *commit, const struct block *block)
{
	cleanup(buffer_free) struct buffer serialized = {};
	int ret = block_serialize(block, &serialized);
	if (ret < 0)
		return ret;
	if (block->kind == FILE_STACKS)
		return append_to_file(commit, FILE_STACKS, 0, &serialized,
				      &commit->state.stacks_length);
	if (block->kind == FILE_WAITS || block->kind == FILE_OPEN_WAITS)
		return append_to_file(commit, FILE_WAITS, 0, &serialized,
				      &commit->state.waits_length);
	if (block->kind == FILE_MEMORY || block->kind == FILE_MEMORY_ROWS) {
		buffer_add(&commit->memory_blocks, serialized.data, serialized.size);
		return commit->memory_blocks.failed ? -ENOMEM : 0;
	}

	struct manifest_image_update *update = get_image_update(commit, block->image);
	if (!update)
		return -ENOMEM;
	update->added_samples += block->sample_count;
	update->added_value += block->value;
	uint64_t *length =
		block->kind == FILE_DYNSYM ? &update->dynsym_length : &update->samples_length;
	if (*length || serialized.size >= DEDICATED_FILE_MIN_SIZE)
		return append_to_file(commit, block->kind, block->image, &serialized, length);
	buffer_add(&commit->shared_blocks, serialized.data, serialized.size);
	return commit->shared_blocks.failed ? -ENOMEM : 0;
}

static int write_blocks(struct commit *commit, const struct batch *batch)
{
	array_for_each(block, &batch->blocks) {
		int ret = append_block(commit, block);
		if (ret < 0)
			return ret;
	}
	int ret = 0;
	if (commit->shared_blocks.size)
		ret = append_to_file(commit, FILE_SHARED, 0, &commit->shared_blocks,
				     &commit->state.shared_length);
	if (ret == 0 && commit->memory_blocks.size)
		ret = append_to_file(commit, FILE_MEMORY, 0, &commit->memory_blocks,
				     &commit->state.memory_length);
	if (ret == 0)
		ret = sync_files(commit);
	/* For the first commit, the staged directory is synced when the manifest is written. */
	if (ret == 0 && commit->has_created_files && batch->sequence &&
	    fsync(commit->segment->directory_fd) < 0)
		return -errno;
	return ret;
}

struct manifest_commit batch_describe_commit(const struct batch *batch, struct manifest_state state)
{
	state.session = batch->info.session;
	state.duration_ms = batch->info.end_ms - batch->info.start_ms;
	state.node_count = batch->node_count;
	state.is_totals_attempted = false;
	return (struct manifest_commit){
		.state = state,
		.tasks = MANIFEST_LIST(&batch->tasks),
		.images = MANIFEST_LIST(&batch->images),
		.losses = MANIFEST_LIST(&batch->losses),
		.diagnostics = MANIFEST_LIST(&batch->diagnostics),
		.oom_kills = MANIFEST_LIST(&batch->oom_kills),
		.run = &batch->run,
		.start_ms = batch->info.start_ms,
		.bucket_seconds = batch->info.bucket_seconds,
	};
}

static int append_batch(struct segment *segment, const struct batch *batch, struct error *err)
{
	cleanup(commit_free) struct commit commit = { segment,
						      .state = manifest_get_state(segment) };
	int ret = write_blocks(&commit, batch);
	struct manifest_commit contents = batch_describe_commit(batch, commit.state);
	contents.image_updates = MANIFEST_LIST(&commit.updates);
	contents.replaced_ids = MANIFEST_LIST(&segment->store->replaced_segments.ids);
	if (ret == 0)
		ret = manifest_file_append(segment, &contents);
	return ret < 0 ? store_describe_write_error(segment->store, "samples", -ret, err) : 0;
}

/* The new id exceeds every id in samples/, so no existing file can be overwritten. */
static int create_staged_segment(struct store *store, struct error *err)
{
	int64_t id = ++store->catalog.last_id;
	char name[BLOCK_PATH_SIZE];
	if (mkdirat(store->samples_fd, segment_directory_get_name(name, id, DIRECTORY_STAGED),
		    0750))
		return store_describe_write_error(store, "samples", errno, err);
	int directory_fd = segment_directory_open(store, id, DIRECTORY_STAGED);
	if (directory_fd < 0)
		return store_describe_write_error(store, "samples", -directory_fd, err);
	store->staged_segment = segment_create(store, id, directory_fd);
	return store->staged_segment ? 0 : error_no_memory(err);
}

int batch_write(struct store *store, const struct batch *batch, int64_t *segment_id,
		struct error *err)
{
	int ret = store->staged_segment ? 0 : create_staged_segment(store, err);
	if (!store->staged_segment)
		return ret;
	*segment_id = store->staged_segment->info.id;
	return append_batch(store->staged_segment, batch, err);
}

int batch_publish_staged_segment(struct store *store, struct error *err)
{
	int64_t id = store->staged_segment->info.id;
	int ret = segment_directory_rename(store, id, DIRECTORY_STAGED, DIRECTORY_LIVE);
	if (ret == 0 && fsync(store->samples_fd) < 0) {
		ret = -errno;
		segment_directory_rename(store, id, DIRECTORY_LIVE, DIRECTORY_STAGED);
	}
	return ret < 0 ? store_describe_write_error(store, "samples", -ret, err) : 0;
}

void batch_discard_staged_segment(struct store *store)
{
	if (store->staged_segment)
		segment_directory_remove(store, store->staged_segment->info.id, DIRECTORY_STAGED);
	segment_close(take_ptr(&store->staged_segment));
}

static int commit_first_batch(struct store *store, const struct batch *batch, struct error *err)
{
	int64_t id;
	int ret = recovery_run(store, err);
	if (ret == 0)
		ret = batch_write(store, batch, &id, err);
	if (ret == 0)
		ret = batch_publish_staged_segment(store, err);
	if (ret != 0) {
		batch_discard_staged_segment(store);
		return ret;
	}
	segment_close(store->open_segment);
	store->open_segment = take_ptr(&store->staged_segment);
	return 0;
}

static int commit_subsequent_batch(struct store *store, const struct batch *batch, int64_t id,
				   struct error *err)
{
	if (!store->open_segment || store->open_segment->info.id != id) {
		segment_close(take_ptr(&store->open_segment));
		int ret = segment_load(store, id, &store->open_segment);
		if (ret < 0 && ret != -ENOENT && ret != -EBADMSG)
			return error_sys(err, -ret, "cannot read samples/%" PRId64, id);
	}
	if (!store->open_segment || store->open_segment->commit_count != batch->sequence ||
	    !segment_directory_exists(store, id))
		return error_set(err, ESTALE, "the open segment was deleted (samples/%" PRId64 ")",
				 id);
	int ret = append_batch(store->open_segment, batch, err);
	/* The in-memory segment may contain a partially applied commit, so discard it. */
	if (ret == -ENOMEM)
		segment_close(take_ptr(&store->open_segment));
	return ret;
}

/* The commit is already durable. If this update fails, the next recovery_run() repeats it. */
static void update_catalog(struct store *store)
{
	const struct catalog_entry *entry =
		catalog_put_segment(&store->catalog, store->open_segment);
	struct error err;
	if (entry && catalog_write_entry(store, entry, nullptr) == 0)
		return;
	if (recovery_run(store, &err) < 0)
		store_add_message(store, "cannot update " CATALOG_NAME ": %s", err.message);
}

int store_commit_batch(struct store *store, const struct batch *batch, int64_t *segment_id,
		       struct error *err)
{
	cleanup(store_lock_release) struct store_lock lock = store_lock_acquire(store, err);
	if (lock.result < 0)
		return lock.result;
	int ret;
	if (*segment_id)
		ret = commit_subsequent_batch(store, batch, *segment_id, err);
	else
		ret = commit_first_batch(store, batch, err);
	if (ret == 0) {
		*segment_id = store->open_segment->info.id;
		update_catalog(store);
	}
	return ret;
}

int writer_commit(struct writer *writer, struct store *store, int64_t end_ms, int64_t *segment_id,
		  struct error *err)
{
	cleanup(batch_free_p) struct batch *batch = writer_finalize_batch(writer, end_ms);
	return batch ? store_commit_batch(store, batch, segment_id, err) : error_no_memory(err);
}
