#include "libpp/query/scan_waits.h"

#include <errno.h>

#include "libpp/query/segment_reader.h"
#include "libpp/query/select.h"

struct wait_reader {
	struct segment_reader *reader;
	/* For each stack node: the union of the image tags that match any frame up to the root. */
	unsigned int *stack_tags;
};

static unsigned int *compute_stack_tags(const struct segment_reader *reader)
{
	const struct segment *segment = reader->segment;
	unsigned int *tags = calloc(segment->node_count + 1, sizeof(*tags));
	for (size_t node = 0; tags && node < segment->node_count; node++) {
		uint32_t parent = segment->nodes[node].parent;
		tags[node] = (parent ? tags[parent] : 0) |
			     reader->images[frame_get_image(segment->nodes[node].frame)].tags;
	}
	return tags;
}

/*
 * The image tags apply to the credited frame, which is unknown until the stack is symbolized.
 * Reject a wait early if they would accept none of its frames.
 */
static bool may_select_wait(const struct wait_reader *waits, const struct wait_info *info)
{
	const struct segment_reader *reader = waits->reader;
	const struct spec *spec = reader->scan->spec;
	uint32_t application = reader->segment->tasks.items[info->task].executable_image;
	return reader->tasks[info->task].is_selected && select_accepts_cpu(spec, info->cpu) &&
	       select_accepts_images(spec, reader->images[application].tags,
				     waits->stack_tags[info->stack] & ~(1U << TAG_IMAGE_EXCLUDE));
}

/* Like segment_reader_add_stack(), but give an empty stack one unknown frame. */
static long add_nonempty_stack(struct segment_reader *reader, uint32_t node)
{
	if (node)
		return segment_reader_add_stack(reader, node);
	return segment_reader_add_leaf_node(reader, 0, 0);
}

static int set_waker(struct segment_reader *reader, const struct waker *waker,
		     struct resolved_wait *wait)
{
	long stack = segment_reader_add_stack(reader, waker->stack);
	if (stack < 0)
		return stack;
	wait->waker_kind = waker->kind;
	wait->waker_stack = stack;
	wait->is_waker_truncated = waker->is_truncated;
	if (waker->kind != WAKER_TASK && waker->kind != WAKER_CPU_HOLDER)
		return 0;
	const struct task_info *task = &reader->segment->tasks.items[waker->task];
	bool names_service = reader->scan->options->names_waker_services && *task->service;
	/* The batch outlives the segment. */
	wait->waker_comm = pool_intern_string(&reader->scan->profile->strings,
					      names_service ? task->service : task->comm);
	return wait->waker_comm ? 0 : -ENOMEM;
}

static int add_wait(struct segment_reader *reader, const struct wait_row *row)
{
	struct scan *scan = reader->scan;
	const struct wait_info *info = &row->info;
	long task = segment_reader_add_task(reader, info->task);
	long stack = add_nonempty_stack(reader, info->stack);
	if (task < 0 || stack < 0)
		return -ENOMEM;

	struct profile_class class = segment_reader_make_class(reader, NULL, info->task, info->cpu);
	struct batch_wait item = { .cpu = class.cpu, .tgid = class.tgid, .tid = class.tid };
	item.wait = (struct resolved_wait){
		.microseconds = row->microseconds,
		.time = scan->assign_wait_id || (scan->batch.needs & NEED_TIMES) ? row->second : 0,
		.sample_count = MIN(row->sample_count, UINT32_MAX),
		.continued_count = MIN(row->continued_count, UINT32_MAX),
		.task = task,
		.stack = stack,
		.kind = info->kind,
		.object = info->object,
		.is_truncated = info->is_truncated,
	};
	if (scan->options->separates_segments)
		item.wait.time = reader->segment->info.id;
	if (scan->profile->measure == MEASURE_WAKERS &&
	    set_waker(reader, &info->waker, &item.wait) < 0)
		return -ENOMEM;
	return symbolization_batch_add_wait(&scan->batch, &item);
}

static int handle_waits(const struct wait_row *rows, size_t row_count, void *context)
{
	struct wait_reader *waits = context;
	for (const struct wait_row *row = rows; row < rows + row_count; row++)
		if (may_select_wait(waits, &row->info) && add_wait(waits->reader, row) < 0)
			return -ENOMEM;
	return 0;
}

static int handle_run(const struct wait_run *run, void *context)
{
	const struct wait_reader *waits = context;
	const struct scan *scan = waits->reader->scan;
	long id = scan->assign_wait_id(run, scan->context);
	const struct wait_row row = { run->info, id, .microseconds = run->weights.microseconds };
	return id < 0 ? id : handle_waits(&row, 1, context);
}

int scan_waits_read(struct segment_reader *reader)
{
	const struct scan *scan = reader->scan;
	if (!reader->segment->run.has_waits ||
	    (!scan->assign_wait_id && !segment_reader_has_selected_task(reader)))
		return 0;
	int ret = segment_reader_read_stacks(reader);
	if (ret < 0)
		return ret;
	autofree unsigned int *stack_tags = compute_stack_tags(reader);
	if (!stack_tags)
		return -ENOMEM;

	struct wait_reader waits = { reader, stack_tags };
	if (scan->assign_wait_id)
		return segment_read_wait_runs(reader->segment, reader->since, reader->until,
					      handle_run, &waits, reader->err);
	struct wait_range range = { .since = reader->since, .until = reader->until };
	if (scan->batch.needs & NEED_TIMES) {
		range.bucket_seconds = scan->profile->bucket_seconds;
		range.bucket_origin = scan->profile->bucket_origin;
	}
	return segment_read_waits(reader->segment, &range, handle_waits, &waits, reader->err);
}

static bool has_clock_event(const struct segment_reader *reader)
{
	for (uint32_t i = 0; i < reader->segment->run.event_count; i++)
		if (reader->events[i].measures_cpu_time)
			return true;
	return false;
}

int scan_waits_add_metadata(const struct segment_reader *reader)
{
	struct profile *profile = reader->scan->profile;
	struct profile_source *source = &profile->sources[reader->scan->diff_index];
	const struct run_info *run = &reader->segment->run;
	source->has_waits |= run->has_waits;
	if (reader->selects_waits && !run->has_waits &&
	    profile_add_text(profile, &source->no_waits_reasons, run->no_waits_reason) < 0)
		return -ENOMEM;
	if (profile->measure != MEASURE_WALL || has_clock_event(reader))
		return 0;
	return profile_add_text(profile, &profile->diagnostics,
				"recorded without a clock event, so running time is missing");
}
