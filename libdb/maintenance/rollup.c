#include "libdb/maintenance/rollup.h"

#include <inttypes.h>

#include "libdb/batch.h"
#include "libdb/maintenance/rollup_memory.h"
#include "libdb/removal.h"
#include "libdb/segment_copier.h"
#include "libutil/error.h"

/* No further segment is merged once the memory usage reaches this limit. */
#define MEMORY_USAGE_MAX (24 << 20)
/* Buffered rows are encoded into a batch above this count, to reduce memory usage. */
#define BUFFERED_ROWS_MAX 250000

struct rollup {
	struct segment_list replaced_segments;
	uint32_t bucket_seconds;
	const struct segment_copier_filter *filter;
	struct writer *writer;
	struct segment_copier *copier;
	struct rollup_memory memory;
	ARRAY(struct batch *) batches;
	size_t batches_size;
	struct error *err;
};

static void rollup_destroy(struct rollup *rollup)
{
	if (!rollup)
		return;
	array_free(&rollup->replaced_segments.entries);
	writer_destroy(rollup->writer);
	rollup_memory_free(&rollup->memory);
	array_for_each(batch, &rollup->batches)
		batch_free(*batch);
	array_free(&rollup->batches);
	free(rollup);
}
DEFINE_CLEANUP(struct rollup *, rollup_destroy)

void rollup_queue_free(struct rollup_queue *queue)
{
	array_for_each(rollup, &queue->entries)
		rollup_destroy(*rollup);
	array_free(&queue->entries);
}

static int finalize_batch(struct rollup *rollup, int64_t end_ms)
{
	struct batch *batch = writer_finalize_batch(rollup->writer, end_ms);
	if (batch && array_push(&rollup->batches, batch)) {
		rollup->batches_size += batch_estimate_disk_size(batch);
		return 0;
	}
	batch_free(batch);
	return error_no_memory(rollup->err);
}

static int limit_buffered_rows(struct rollup *rollup)
{
	return writer_get_row_count(rollup->writer) > BUFFERED_ROWS_MAX ? finalize_batch(rollup, 0)
									: 0;
}

static int copy_rows(const struct sample_row *rows, size_t row_count, void *context)
{
	struct rollup *rollup = context;
	int ret = 0;
	for (size_t i = 0; ret == 0 && i < row_count; i++)
		ret = segment_copier_copy_row(rollup->copier, &rows[i], rollup->bucket_seconds,
					      rollup->err);
	return ret < 0 ? ret : limit_buffered_rows(rollup);
}

static int copy_wait_run(const struct wait_run *run, void *context)
{
	struct rollup *rollup = context;
	int ret = segment_copier_copy_wait_run(rollup->copier, run, rollup->err);
	return ret < 0 ? ret : limit_buffered_rows(rollup);
}

static bool are_runs_compatible(const struct run_info *a, const struct run_info *b)
{
	bool is_compatible = a->scope == b->scope && strcmp(a->target, b->target) == 0 &&
			     strcmp(a->host, b->host) == 0 && a->cpu_count == b->cpu_count &&
			     a->has_callgraph == b->has_callgraph && a->has_waits == b->has_waits &&
			     strcmp(a->no_waits_reason, b->no_waits_reason) == 0 &&
			     a->has_memory == b->has_memory &&
			     strcmp(a->no_memory_reason, b->no_memory_reason) == 0 &&
			     a->memory_since_ms == b->memory_since_ms &&
			     a->event_count == b->event_count;
	for (const struct event_info *x = a->events, *y = b->events;
	     is_compatible && x < a->events + a->event_count; x++, y++)
		is_compatible = strcmp(x->name, y->name) == 0 && x->period == y->period &&
				x->unit_mask == y->unit_mask && x->period_ns == y->period_ns;
	return is_compatible;
}

/* Reports count the runs of a command by the gaps between segments, which a merge would remove. */
static bool starts_command_run(const struct segment_info *previous, const struct segment_info *next)
{
	return next->scope == SCOPE_COMMAND && llabs(next->start_ms - previous->end_ms) > 1;
}

static size_t get_memory_usage(const struct rollup *rollup)
{
	return writer_get_memory_usage(rollup->writer) + rollup->batches_size +
	       rollup_memory_get_buffered_size(&rollup->memory);
}

static int add_segment(struct rollup *rollup, struct segment *segment)
{
	cleanup(segment_copier_destroy_p) struct segment_copier *copier = NULL;
	int ret = segment_copier_create(segment, rollup->writer, &copier, rollup->err);
	if (ret < 0)
		return ret;
	segment_copier_set_filter(copier, rollup->filter);
	rollup->copier = copier;
	for (uint32_t image = 0; ret == 0 && image < segment->images.count; image++)
		ret = segment_read_samples(segment, image, INT64_MIN, INT64_MAX, copy_rows, rollup,
					   rollup->err);
	if (ret == 0)
		ret = segment_read_wait_runs(segment, INT64_MIN, INT64_MAX, copy_wait_run, rollup,
					     rollup->err);
	if (ret == 0)
		ret = rollup_memory_add_segment(&rollup->memory, segment, copier, rollup->err);
	rollup->copier = NULL;
	if (ret == 0 && segment->damaged_block_count)
		return error_set(rollup->err, EBADMSG, "segment %" PRId64 " is damaged",
				 segment->info.id);
	if (ret < 0)
		return ret;
	return segment_copier_copy_losses_and_diagnostics(copier, INT64_MIN, INT64_MAX,
							  rollup->bucket_seconds, rollup->err);
}

/*
 * The removal_replace_segments() callback, which runs in the transaction that deletes the old
 * segments.
 */
static int write_batches(struct store *store, void *context, struct error *err)
{
	struct rollup *rollup = context;
	int64_t id = 0;
	array_for_each(batch, &rollup->batches) {
		int ret = batch_write(store, *batch, &id, err);
		if (ret < 0)
			return ret;
	}
	return 0;
}

/* Finalize *@rollup, which has merged @segment_count @segments, and move it to @queue. */
static int enqueue_rollup(struct rollup_queue *queue, struct rollup **rollup,
			  const struct segment_info *segments, size_t segment_count)
{
	struct rollup *finished = *rollup;
	if (rollup_memory_write_data(&finished->memory, finished->writer) < 0)
		return error_no_memory(finished->err);
	rollup_memory_free(&finished->memory);
	int ret = finalize_batch(finished, segments[segment_count - 1].end_ms);
	if (ret < 0)
		return ret;
	writer_destroy(take_ptr(&finished->writer));
	for (size_t i = 0; i < segment_count; i++)
		if (!array_push(&finished->replaced_segments.entries, segments[i]))
			return error_no_memory(finished->err);
	if (!array_push(&queue->entries, finished))
		return error_no_memory(finished->err);
	queue->memory_usage += finished->batches_size;
	*rollup = nullptr;
	return 0;
}

static int merge_segments(struct rollup_queue *queue, struct store *store,
			  const struct segment_info *segments, size_t segment_count,
			  uint32_t bucket_seconds, const struct segment_copier_filter *filter,
			  struct error *err)
{
	cleanup(segment_close_p) struct segment *first = NULL;
	int ret = segment_open(store, segments[0].id, &first, err);
	if (ret < 0)
		return ret;
	cleanup(rollup_destroy_p) struct rollup *rollup = malloc(sizeof(*rollup));
	if (!rollup)
		return error_no_memory(err);
	*rollup = (struct rollup){ .bucket_seconds = bucket_seconds,
				   .filter = filter,
				   .memory = { .start_second = first->info.start_ms / 1000,
					       .bucket_seconds = bucket_seconds },
				   .err = err };
	rollup->writer = writer_create(first->info.session, &first->run, first->info.start_ms,
				       bucket_seconds);
	if (!rollup->writer)
		return error_no_memory(err);
	if ((ret = add_segment(rollup, first)) < 0)
		return ret;
	free(take_ptr(&first->nodes));

	size_t merged_count = 1;
	for (; merged_count < segment_count && get_memory_usage(rollup) < MEMORY_USAGE_MAX;
	     merged_count++) {
		cleanup(segment_close_p) struct segment *next = NULL;
		if (segment_open(store, segments[merged_count].id, &next, err) < 0 ||
		    !are_runs_compatible(&first->run, &next->run) ||
		    starts_command_run(&segments[merged_count - 1], &next->info))
			break;
		ret = add_segment(rollup, next);
		if (ret == -EBADMSG)
			return merge_segments(queue, store, segments, merged_count, bucket_seconds,
					      filter, err);
		if (ret < 0)
			return ret;
	}
	ret = enqueue_rollup(queue, &rollup, segments, merged_count);
	return ret < 0 ? ret : (int)merged_count;
}

int rollup_queue_add(struct rollup_queue *queue, struct store *store,
		     const struct segment_info *segments, size_t segment_count,
		     uint32_t bucket_seconds, struct error *err)
{
	return merge_segments(queue, store, segments, segment_count, bucket_seconds, NULL, err);
}

int rollup_queue_commit(const struct rollup_queue *queue, struct store *store, struct error *err)
{
	cleanup(array_free) ARRAY(struct removal_group) groups = {};
	array_for_each(rollup, &queue->entries) {
		const struct segment_list *replaced = &(*rollup)->replaced_segments;
		const struct removal_group group = { replaced->entries.items,
						     replaced->entries.count, write_batches,
						     *rollup };
		if (!array_push(&groups, group))
			return error_no_memory(err);
	}
	return removal_replace_segments(store, groups.items, groups.count, err);
}

static int replace_segments(struct store *store, const struct segment_info *segments,
			    size_t segment_count, uint32_t bucket_seconds,
			    const struct segment_copier_filter *filter, struct error *err)
{
	cleanup(rollup_queue_free) struct rollup_queue queue = {};
	int merged_count =
		merge_segments(&queue, store, segments, segment_count, bucket_seconds, filter, err);
	if (merged_count < 0)
		return merged_count;
	int ret = rollup_queue_commit(&queue, store, err);
	return ret < 0 ? ret : merged_count;
}

int rollup_merge_segments(struct store *store, const struct segment_info *segments,
			  size_t segment_count, uint32_t bucket_seconds, struct error *err)
{
	return replace_segments(store, segments, segment_count, bucket_seconds, NULL, err);
}

int rollup_rewrite_segment(struct store *store, const struct segment_info *segment,
			   const struct segment_copier_filter *filter, struct error *err)
{
	return replace_segments(store, segment, 1, segment->bucket_seconds, filter, err);
}
