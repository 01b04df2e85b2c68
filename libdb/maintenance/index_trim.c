#include "libdb/maintenance/index_trim.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "libdb/segment.h"
#include "libsym/symbol_index.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/units.h"

struct trim_target {
	const char *file_name;
	uint64_t key_hash;
	const char *image_path; /* NULL until a segment refers to the index */
	struct timespec mtime;
	struct symbol_index *index;
	bool *is_sampled; /* indexed by symbol position */
};

struct index_trim {
	const char *reason;
	ARRAY(struct trim_target) targets;
	struct pool keys; /* build keys, in the same order as @targets */
	struct pool strings;
	struct map scanned_segments; /* set of segment ids */
};

struct index_trim *index_trim_create(const char *reason)
{
	cleanup(index_trim_destroy_p) struct index_trim *job = calloc(1, sizeof(*job));
	if (!job || !(job->reason = pool_intern_string(&job->strings, reason)))
		return NULL;
	return take_ptr(&job);
}

void index_trim_destroy(struct index_trim *job)
{
	if (!job)
		return;
	array_for_each(target, &job->targets) {
		symbol_index_close(target->index);
		free(target->is_sampled);
	}
	array_free(&job->targets);
	pool_free(&job->keys);
	pool_free(&job->strings);
	map_free(&job->scanned_segments);
	free(job);
}

int index_trim_add_target(struct index_trim *job, int symbols_fd, const struct symbol_file *file)
{
	cleanup(symbol_index_close_p) struct symbol_index *index = NULL;
	if (symbol_index_open(symbols_fd, file->key, &index, NULL) < 0)
		return 0;
	struct trim_target *target = array_add(&job->targets);
	if (!target)
		return -ENOMEM;
	target->mtime = file->mtime;
	target->key_hash = retention_hash_key(file->key);
	target->file_name = pool_intern_string(&job->strings, file->name);
	target->is_sampled = calloc(symbol_index_get_symbol_count(index) + 1, sizeof(bool));
	target->index = take_ptr(&index);
	if (!target->file_name || !target->is_sampled || !pool_intern_string(&job->keys, file->key))
		return -ENOMEM;
	return 1;
}

/* @targets maps each image index to its target, or to NULL if the image is not being trimmed. */
static void mark_frame(struct trim_target *const *targets, uint64_t frame)
{
	struct trim_target *target = targets[frame_get_image(frame)];
	if (target)
		symbol_index_mark_sampled(target->index, frame_get_offset(frame),
					  target->is_sampled);
}

static int mark_leaf_frames(const struct sample_row *rows, size_t row_count, void *context)
{
	for (size_t i = 0; i < row_count; i++)
		mark_frame(context, rows[i].leaf_frame);
	return 0;
}

/*
 * Fill @targets, which is indexed by image. Returns the number of images with a target, or -ENOMEM.
 */
static long find_targets(struct index_trim *job, const struct segment *segment,
			 struct trim_target **targets)
{
	long count = 0;
	for (size_t i = 0; i < segment->images.count; i++) {
		const struct image_info *image = &segment->images.items[i].info;
		long key_index = pool_intern(&job->keys, image->key, strlen(image->key));
		if (key_index < 0)
			return key_index;
		if ((size_t)key_index >= job->targets.count)
			continue;
		targets[i] = &job->targets.items[key_index];
		targets[i]->image_path = pool_intern_string(&job->strings, image->path);
		if (!targets[i]->image_path)
			return -ENOMEM;
		count++;
	}
	return count;
}

static int scan_segment(struct index_trim *job, struct store *store, int64_t id, struct error *err)
{
	cleanup(segment_close_p) struct segment *segment = NULL;
	int ret = segment_open(store, id, &segment, err);
	/* Reports cannot read this segment either, so it needs no symbols. */
	if (ret == -EBADMSG || ret == -ENOENT)
		return 0;
	if (ret < 0)
		return ret;
	autofree struct trim_target **targets = calloc(segment->images.count, sizeof(*targets));
	long target_count = targets ? find_targets(job, segment, targets) : -ENOMEM;
	if (target_count <= 0)
		return target_count < 0 ? error_no_memory(err) : 0;

	ret = segment_read_stacks(segment, err);
	for (uint32_t node = 1; ret == 0 && node < segment->node_count; node++)
		mark_frame(targets, segment->nodes[node].frame);
	for (uint32_t image = 0; ret == 0 && image < segment->images.count; image++)
		if (targets[image])
			ret = segment_read_samples(segment, image, INT64_MIN, INT64_MAX,
						   mark_leaf_frames, targets, err);
	if (ret < 0)
		return ret;
	return segment_read_memory_rows(segment, INT64_MIN, INT64_MAX, mark_leaf_frames, targets,
					err);
}

static bool has_mtime_changed(int fd, const struct trim_target *target)
{
	struct stat st;
	return fstat(fd, &st) < 0 ||
	       memcmp(&st.st_mtim, &target->mtime, sizeof(target->mtime)) != 0;
}

static int count_skipped_trim(const struct trim_target *target, struct retention_plan *plan)
{
	struct map *skip_counts = &plan->retention->trim_skip_counts;
	if (!map_put(skip_counts, target->key_hash, map_get(skip_counts, target->key_hash) + 1))
		return error_no_memory(plan->err);
	return 0;
}

static int replace_index(const struct index_trim *job, const struct trim_target *target,
			 struct retention_plan *plan)
{
	int symbols_fd = store_get_symbols_fd(plan->store);
	autoclose int fd = openat(symbols_fd, target->file_name,
				  O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	/* An index that no segment references belongs to samples that are not committed yet. */
	if (fd < 0 || !target->image_path)
		return 0;
	if (has_mtime_changed(fd, target))
		return count_skipped_trim(target, plan);
	cleanup(buffer_free) struct buffer trimmed = {};
	if (symbol_index_encode_trimmed(target->index, target->is_sampled, &trimmed) < 0)
		return error_no_memory(plan->err);
	int ret = file_replace(symbols_fd, target->file_name, trimmed.data, trimmed.size);
	if (ret < 0)
		return error_sys(plan->err, -ret, "cannot trim symbols/%s", target->file_name);
	/*
	 * If a recorder touched the old file meanwhile, a new segment makes it recheck the index.
	 */
	if (has_mtime_changed(fd, target))
		plan->retention->needs_new_segment = true;

	char old_size[16], new_size[16];
	retention_log_message(
		plan,
		"trimmed the symbol index of %.300s to its sampled functions, from %s to %s: %s",
		target->image_path, units_format_size(lseek(fd, 0, SEEK_END), old_size),
		units_format_size(trimmed.size, new_size), job->reason);
	return 0;
}

int index_trim_run_step(struct index_trim *job, struct retention_plan *plan)
{
	int64_t deadline = units_get_time_ns(CLOCK_MONOTONIC) + RETENTION_TIME_SLICE_NS;
	array_for_each(segment, &plan->segments.entries) {
		if (segment->is_open || map_get(&job->scanned_segments, segment->info.id))
			continue;
		int ret = scan_segment(job, plan->store, segment->info.id, plan->err);
		if (ret < 0)
			return ret;
		if (!map_put(&job->scanned_segments, segment->info.id, 1))
			return error_no_memory(plan->err);
		if (units_get_time_ns(CLOCK_MONOTONIC) >= deadline)
			return 1;
	}

	/* Open segments grow between steps, so they are scanned in the final step. */
	int ret = 0;
	array_for_each(segment, &plan->segments.entries)
		if (ret == 0 && segment->is_open)
			ret = scan_segment(job, plan->store, segment->info.id, plan->err);
	array_for_each(target, &job->targets)
		if (ret == 0)
			ret = replace_index(job, target, plan);
	return ret;
}
