#include "libdb/segment_copier.h"

#include "libdb/stack_copier.h"
#include "libutil/error.h"

struct source_symbols {
	struct dynsym_table table;
	bool is_read;
};

struct segment_copier {
	struct segment *source;
	struct writer *destination;
	const struct segment_copier_filter *filter;
	struct source_symbols *symbols; /* indexed by image */
	struct stack_copier stacks;
	struct error *err;
	bool has_read_error; /* @err already describes the failure */
};

static struct image_info get_source_image(void *context, uint32_t index)
{
	return ((struct segment_copier *)context)->source->images.items[index].info;
}

static struct task_info get_source_task(void *context, uint32_t index)
{
	return ((struct segment_copier *)context)->source->tasks.items[index];
}

static struct stack_node get_source_node(void *context, uint32_t index)
{
	return ((struct segment_copier *)context)->source->nodes[index];
}

static int copy_dynsym_entry(void *context, uint64_t frame, struct writer *destination,
			     uint32_t destination_image, uint64_t *base_frame)
{
	struct segment_copier *copier = context;
	uint32_t image = frame_get_image(frame), index = dynsym_get_entry_index(frame);
	struct source_symbols *symbols = &copier->symbols[image];
	if (!symbols->is_read) {
		int ret = segment_read_dynsym_table(copier->source, image, &symbols->table,
						    copier->err);
		copier->has_read_error = ret < 0;
		if (ret < 0)
			return ret;
		symbols->is_read = true;
	}
	struct dynsym_entry entry = { .name = "" };
	if (index < symbols->table.entries.count)
		entry = symbols->table.entries.items[index];
	if (copier->filter)
		copier->filter->edit_entry(copier->filter->context, image, index, &entry);
	*base_frame = writer_intern_dynsym_entry(destination, destination_image, &entry);
	return *base_frame ? 0 : -ENOMEM;
}

int segment_copier_create(struct segment *source, struct writer *destination,
			  struct segment_copier **result, struct error *err)
{
	static const struct stack_source segment_source = { get_source_image, get_source_task,
							    get_source_node, copy_dynsym_entry };
	int ret = segment_read_stacks(source, err);
	if (ret < 0)
		return ret;
	cleanup(segment_copier_destroy_p) struct segment_copier *copier =
		calloc(1, sizeof(*copier));
	if (!copier)
		return error_no_memory(err);
	copier->source = source;
	copier->destination = destination;
	copier->stacks = (struct stack_copier){ .source = &segment_source,
						.context = copier,
						.destination = destination };
	copier->symbols = calloc(source->images.count, sizeof(*copier->symbols));
	if (!copier->symbols)
		return error_no_memory(err);
	*result = take_ptr(&copier);
	return 0;
}

void segment_copier_destroy(struct segment_copier *copier)
{
	if (!copier)
		return;
	for (size_t i = 0; copier->symbols && i < copier->source->images.count; i++)
		dynsym_table_free(&copier->symbols[i].table);
	free(copier->symbols);
	stack_copier_free(&copier->stacks);
	free(copier);
}

void segment_copier_set_filter(struct segment_copier *copier,
			       const struct segment_copier_filter *filter)
{
	copier->filter = filter;
}

static long check_writer_result(struct segment_copier *copier, long result)
{
	if (result >= 0 || copier->has_read_error)
		return result;
	return error_sys(copier->err, -result, "cannot copy samples to the output segment");
}

static long copy_stack(struct segment_copier *copier, uint32_t node)
{
	return check_writer_result(copier, stack_copier_copy_stack(&copier->stacks, node));
}

static long copy_task(struct segment_copier *copier, uint32_t task)
{
	return check_writer_result(copier, stack_copier_copy_task(&copier->stacks, task));
}

long segment_copier_copy_task(struct segment_copier *copier, uint32_t task, struct error *err)
{
	copier->err = err;
	return copy_task(copier, task);
}

int segment_copier_translate_row(struct segment_copier *copier, struct sample_row *row,
				 struct error *err)
{
	long task = segment_copier_copy_task(copier, row->task, err);
	long callers = task < 0 ? task : copy_stack(copier, row->caller_node);
	if (callers < 0)
		return callers;
	row->task = task;
	row->caller_node = callers;
	return check_writer_result(copier,
				   stack_copier_copy_frame(&copier->stacks, &row->leaf_frame));
}

int segment_copier_copy_row(struct segment_copier *copier, const struct sample_row *row,
			    uint32_t bucket_seconds, struct error *err)
{
	struct sample_row copied = *row;
	copied.second -= copied.second % bucket_seconds;
	int ret = segment_copier_translate_row(copier, &copied, err);
	if (ret < 0)
		return ret;
	return check_writer_result(copier, writer_add_row(copier->destination, &copied));
}

int segment_copier_copy_oom_kill(struct segment_copier *copier, const struct oom_kill *kill,
				 struct error *err)
{
	long task = segment_copier_copy_task(copier, kill->task, err);
	if (task < 0)
		return task;
	struct oom_kill copied = *kill;
	copied.task = task;
	return check_writer_result(copier, writer_add_oom_kill(copier->destination, &copied));
}

/* Replace the indexes in @info by those of the writer. Returns 0 or -errno. */
static int copy_wait_info(struct segment_copier *copier, struct wait_info *info)
{
	const struct {
		uint32_t *index;
		long (*copy)(struct segment_copier *copier, uint32_t source_index);
	} references[] = {
		{ &info->task, copy_task },
		{ &info->stack, copy_stack },
		{ &info->waker.stack, copy_stack },
		{ waker_has_task(&info->waker) ? &info->waker.task : nullptr, copy_task },
	};
	for (size_t i = 0; i < ARRAY_SIZE(references) && references[i].index; i++) {
		long index = references[i].copy(copier, *references[i].index);
		if (index < 0)
			return index;
		*references[i].index = index;
	}
	return 0;
}

int segment_copier_copy_wait_run(struct segment_copier *copier, const struct wait_run *run,
				 struct error *err)
{
	copier->err = err;
	struct wait_run copied = *run;
	int ret = copy_wait_info(copier, &copied.info);
	if (ret < 0)
		return ret;
	return check_writer_result(copier,
				   writer_add_wait_run(copier->destination, &copied,
						       copier->source->info.bucket_seconds));
}

int segment_copier_copy_losses_and_diagnostics(struct segment_copier *copier, int64_t since,
					       int64_t until, uint32_t bucket_seconds,
					       struct error *err)
{
	int ret = 0;
	array_for_each(loss, &copier->source->losses)
		if (ret == 0 && loss->second >= since && loss->second < until)
			ret = writer_add_loss(copier->destination,
					      loss->second - loss->second % bucket_seconds,
					      loss->kind, loss->count);
	array_for_each(diagnostic, &copier->source->diagnostics)
		if (ret == 0)
			ret = writer_add_diagnostic(copier->destination, *diagnostic);
	if (ret == 0 && copier->filter && copier->filter->diagnostic)
		ret = writer_add_diagnostic(copier->destination, copier->filter->diagnostic);
	return ret < 0 ? error_no_memory(err) : 0;
}
