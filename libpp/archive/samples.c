/* Selects the rows of a segment as a report would, and copies them with its other data. */
#include <inttypes.h>

#include "libdb/segment_copier.h"
#include "libpp/archive/archive_context.h"
#include "libpp/archive/memory.h"
#include "libpp/archive/waits.h"
#include "libpp/query/scan.h"
#include "libpp/query/select.h"

/* Commit after this many rows, to limit memory usage. */
#define ROWS_MAX (1 << 19)

struct segment_archiver {
	struct archive_context *archive;
	struct populator *populator;
	struct segment *segment;
	ARRAY(struct sample_row) rows; /* the selected samples, followed by the byte rows */
	struct selected_memory memory;
	struct selected_waits waits;
	struct profile_span span; /* the part of the segment within the time range */
	uint64_t recorded_count, selected_count;
	struct symtab **symtabs; /* by image index; loaded on demand */
	/* By stack node: true if its frame and all its callers are registered. */
	bool *is_node_visited;
};

static void segment_archiver_free(struct segment_archiver *copier)
{
	array_free(&copier->rows);
	array_free(&copier->waits.runs);
	selected_memory_free(&copier->memory);
	free(copier->symtabs);
	free(copier->is_node_visited);
}

static long append_row(const struct sample_row *row, void *context)
{
	struct segment_archiver *copier = context;
	return array_push(&copier->rows, *row) ? (long)copier->rows.count - 1 : -ENOMEM;
}

static int scan_rows(struct segment_archiver *copier, struct profile *profile)
{
	const struct archive_context *archive = copier->archive;
	cleanup(scan_free) struct scan scan;
	scan_init(&scan, profile, archive->spec, 0, archive->load);
	scan.batch.populator = copier->populator;
	scan.assign_row_id = append_row;
	scan.context = copier;
	copier->rows.count = 0;
	int ret = scan_segment(&scan, copier->segment, archive->err);
	if (ret != 0)
		return ret;
	return symbolization_batch_resolve(&scan.batch, archive->err);
}

/* Fill ->rows with the rows that a report with the same specification would count. */
static int select_rows(struct segment_archiver *copier)
{
	cleanup(profile_destroy_p) struct profile *profile = profile_create(1);
	if (!profile)
		return error_no_memory(copier->archive->err);
	int ret;
	while ((ret = scan_rows(copier, profile)) == SCAN_RESTART)
		profile_clear(profile);
	if (ret < 0)
		return ret;
	autofree bool *is_selected = calloc(copier->rows.count + 1, sizeof(*is_selected));
	if (!is_selected)
		return error_no_memory(copier->archive->err);
	array_for_each(sample, &profile->samples)
		is_selected[sample->time] =
			select_accepts_state(copier->archive->spec, STATE_RUNNING);
	size_t retained_count = 0;
	uint64_t values[STORE_EVENTS_MAX] = {};
	array_for_each(row, &copier->rows) {
		if (!is_selected[row - copier->rows.items])
			continue;
		values[row->event] += row->value;
		copier->rows.items[retained_count++] = *row;
	}
	copier->rows.count = retained_count;
	copier->selected_count = run_count_samples(&copier->segment->run, values);
	copier->recorded_count = profile->sources[0].recorded_count;
	copier->span = profile->sources[0].spans.items[0];
	return 0;
}

/* Record the @use of @frame in its build. Returns false if out of memory. */
static bool register_frame(struct segment_archiver *copier, uint64_t frame, enum frame_use use)
{
	uint32_t image = frame_get_image(frame);
	if (!archive_needs_build(&copier->segment->images.items[image].info))
		return true;
	if (!copier->symtabs[image] && populate_for_image(copier->populator, copier->segment, image,
							  &copier->symtabs[image], NULL) < 0)
		return false;
	return archived_builds_add_offset(&copier->archive->builds, copier->symtabs[image],
					  frame_get_offset(frame), use);
}

static bool register_stack(struct segment_archiver *copier, uint32_t node)
{
	const struct stack_node *nodes = copier->segment->nodes;
	for (; node && !copier->is_node_visited[node]; node = nodes[node].parent) {
		copier->is_node_visited[node] = true;
		if (!register_frame(copier, nodes[node].frame, USE_CALLER))
			return false;
	}
	return true;
}

static bool register_selected_frames(struct segment_archiver *copier)
{
	copier->symtabs = calloc(copier->segment->images.count + 1, sizeof(*copier->symtabs));
	copier->is_node_visited =
		calloc(copier->segment->node_count + 1, sizeof(*copier->is_node_visited));
	if (!copier->symtabs || !copier->is_node_visited)
		return false;
	array_for_each(row, &copier->rows)
		if (!register_frame(copier, row->leaf_frame, USE_LEAF) ||
		    !register_stack(copier, row->caller_node))
			return false;
	array_for_each(run, &copier->waits.runs)
		if (!register_stack(copier, run->info.stack) ||
		    !register_stack(copier, run->info.waker.stack))
			return false;
	return true;
}

/*
 * Copy the losses and diagnostics. Losses are scaled by the fraction of selected samples, to
 * preserve the loss ratio.
 */
static int add_losses_and_diagnostics(struct segment_archiver *copier, struct segment_copier *copy,
				      struct writer *writer)
{
	struct segment *segment = copier->segment;
	double selected_fraction = copier->recorded_count
					   ? (double)copier->selected_count / copier->recorded_count
					   : 1;
	double *remainders = copier->archive->loss_remainders;
	int64_t since = times_round_down(copier->span.start_ms / 1000,
					 MAX(segment->info.bucket_seconds, 1));
	int64_t until =
		copier->span.end_ms < segment->info.end_ms ? copier->span.end_ms / 1000 : INT64_MAX;
	array_for_each(loss, &segment->losses) {
		if (loss->second < since || loss->second >= until)
			continue;
		remainders[loss->kind] += selected_fraction * loss->count;
		loss->count = MAX(remainders[loss->kind] + 0.5, 0);
		remainders[loss->kind] -= loss->count;
	}
	const char *partial_message =
		"This is an archive of selected samples; its totals count only those";
	const char *corruption_message =
		"Some samples are missing: the store was damaged when it was archived";
	bool is_partial = copier->selected_count < copier->recorded_count ||
			  copier->waits.is_partial || copier->memory.is_partial;
	if ((is_partial && writer_add_diagnostic(writer, partial_message) < 0) ||
	    (segment->damaged_block_count && writer_add_diagnostic(writer, corruption_message) < 0))
		return error_no_memory(copier->archive->err);
	return segment_copier_copy_losses_and_diagnostics(copy, since, until, 1,
							  copier->archive->err);
}

static int write_rows(struct segment_archiver *copier)
{
	const struct archive_context *archive = copier->archive;
	struct segment *segment = copier->segment;
	struct run_info run = segment->run;
	uint8_t event_indexes[STORE_EVENTS_MAX];
	archive_remove_memory_events(archive, &run, event_indexes);
	array_for_each(row, &copier->rows)
		row->event = event_indexes[row->event];
	cleanup(writer_destroy_p) struct writer *writer = writer_create(
		segment->info.session, &run, copier->span.start_ms, segment->info.bucket_seconds);
	if (!writer)
		return error_no_memory(archive->err);
	if (!archive->options->includes_cmdlines)
		array_for_each(task, &segment->tasks)
			task->cmdline = "";
	cleanup(segment_copier_destroy_p) struct segment_copier *copy = NULL;
	int64_t id = 0;
	int ret = segment_copier_create(segment, writer, &copy, archive->err);
	const size_t row_count = copier->rows.count;
	for (size_t i = 0; i < row_count + copier->waits.runs.count && !ret; i++) {
		if (i < row_count)
			ret = segment_copier_copy_row(copy, &copier->rows.items[i], 1,
						      archive->err);
		else
			ret = segment_copier_copy_wait_run(
				copy, &copier->waits.runs.items[i - row_count], archive->err);
		if (!ret && (i + 1) % ROWS_MAX == 0)
			ret = writer_commit(writer, archive->store, copier->span.end_ms, &id,
					    archive->err);
	}
	if (ret == 0)
		ret = archive_copy_memory_usage(&copier->memory, copy, writer, archive->err);
	if (ret < 0)
		return ret;
	ret = add_losses_and_diagnostics(copier, copy, writer);
	if (ret < 0)
		return ret;
	return writer_commit(writer, archive->store, copier->span.end_ms, &id, archive->err);
}

int archive_add_segment(struct archive_context *archive, struct populator *populator,
			struct segment *segment)
{
	cleanup(segment_archiver_free) struct segment_archiver copier = { archive, populator,
									  .segment = segment };
	int ret = archive_check_interrupt(archive);
	if (ret < 0)
		return ret;
	if (spec_has_tag(archive->spec, TAG_HOST) &&
	    !select_matches_text(archive->spec, TAG_HOST, segment->run.host))
		return 0;
	/* Read the stacks first, so that the selected rows do not refer to corrupt stack nodes. */
	ret = segment_read_stacks(segment, archive->err);
	if (ret < 0)
		return ret;
	ret = select_rows(&copier);
	if (ret < 0)
		return ret;
	ret = archive_select_waits(archive, populator, segment, &copier.waits);
	if (ret < 0)
		return ret;
	ret = archive_select_memory(archive, populator, segment, &copier.memory);
	if (ret < 0)
		return ret;
	array_for_each(row, &copier.memory.rows)
		if (!array_push(&copier.rows, *row))
			return error_no_memory(archive->err);
	archive->sample_count += copier.selected_count;
	archive->has_waits |= copier.waits.runs.count > 0;
	if (!register_selected_frames(&copier))
		return error_no_memory(archive->err);

	/* Write the segment even without selected samples: it marks its time range as recorded. */
	const char *store = store_get_path(segment->store);
	ret = archive_list_file(archive, "%s/catalog.db", store);
	if (!ret && (copier.rows.count || copier.waits.runs.count || copier.memory.usage.count ||
		     copier.memory.oom_kills.count))
		ret = archive_list_file(archive, "%s/samples/%" PRId64, store, segment->info.id);
	if (ret < 0 || !archive->store)
		return ret;
	return write_rows(&copier);
}
