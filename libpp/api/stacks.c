/* Builds the stack list of a profile. */
#include "libpp/api/counts.h"
#include "libpp/api/query.h"

/*
 * Profile locations can differ in attributes that struct sysreport_frame omits, such as the build.
 * The profile's tree is therefore mapped onto a tree of distinct frames, whose labels are indexes
 * in @frames.
 */
struct merged_stacks {
	struct pool frames, keys;
	struct tree tree;
	uint32_t *nodes; /* profile node -> node in @tree */
};

static void free_merged_stacks(struct merged_stacks *merged)
{
	pool_free(&merged->frames);
	pool_free(&merged->keys);
	tree_free(&merged->tree);
	free(merged->nodes);
}

static const struct sysreport_frame *
make_frames(const struct profile *data, struct merged_stacks *merged, struct sysreport_list *list)
{
	merged->nodes = calloc(data->stacks.nodes.count, sizeof(*merged->nodes));
	if (!merged->nodes || !tree_init(&merged->tree))
		return NULL;
	for (uint32_t node = 1; node < data->stacks.nodes.count; node++) {
		const struct profile_location *location = profile_get_node_location(data, node);
		struct sysreport_frame frame = { NULL,
						 location->function->name,
						 location->function->raw_name,
						 location->image->info.path,
						 convert_empty_to_null(location->file),
						 location->line,
						 !!(location->flags & LOCATION_INLINED) };
		uint32_t parent = merged->nodes[data->stacks.nodes.items[node].parent];
		long label = pool_intern(&merged->frames, &frame, sizeof(frame));
		long child =
			label < 0 ? label : tree_find_or_add_child(&merged->tree, parent, label);
		if (child < 0)
			return NULL;
		merged->nodes[node] = child;
	}

	struct sysreport_frame *frames = list_allocate_frames(list, merged->tree.nodes.count);
	for (uint32_t i = 1; frames && i < merged->tree.nodes.count; i++) {
		const struct tree_node *node = &merged->tree.nodes.items[i];
		frames[i] =
			*(const struct sysreport_frame *)merged->frames.entries.items[node->label]
				 .data;
		frames[i].caller = node->parent ? &frames[node->parent] : NULL;
	}
	return frames;
}

static int compare_stacks(const void *left, const void *right)
{
	const struct sysreport_stack *a = left, *b = right;
	int order = counts_compare_differences(a->difference, b->difference)
			    ?: COMPARE(b->bytes, a->bytes);
	if (order)
		return order;
	return COMPARE(b->seconds, a->seconds) ?: COMPARE(b->samples, a->samples) ?: COMPARE(a->frame, b->frame);
}

/* Return the stack of @sample, without its counts. */
static struct sysreport_stack make_stack(const struct sysreport_profile *profile,
					 const struct profile_sample *sample,
					 const struct sysreport_frame *frame)
{
	const struct profile *data = profile->data;
	const struct profile_task *task = data->tasks.items[sample->task];
	bool by_service = profile->flags & SYSREPORT_SERVICES;
	return (struct sysreport_stack){
		.event = data->classes.items[sample->class]->event->info.name,
		.comm = task->comm,
		.frame = frame,
		.truncated = sample->is_truncated,
		.state = measure_has_waits(data->measure) ? thread_state_get_name(sample->state)
							  : NULL,
		.service = by_service ? convert_empty_to_null(task->service) : NULL,
		.container = by_service ? convert_empty_to_null(task->container) : NULL,
		.script = by_service ? convert_empty_to_null(task->script) : NULL,
	};
}

/* Set the items of @list to the distinct stacks. Returns false when out of memory. */
static bool add_stacks(const struct sysreport_profile *profile, struct sysreport_list *list)
{
	const struct profile *data = profile->data;
	uint32_t counts_length = profile_get_counts_length(data);
	uint32_t column_count = profile_get_column_count(data);
	cleanup(free_merged_stacks) struct merged_stacks merged = {};
	const struct sysreport_frame *frames = make_frames(data, &merged, list);
	/* The totals, followed by a count array for each stack. */
	autofree uint64_t *totals =
		calloc(data->samples.count + 1, counts_length * sizeof(*totals));
	autofree uint16_t *classes = calloc(data->samples.count + 1, sizeof(*classes));
	if (!frames || !totals || !classes)
		return false;

	struct sysreport_stack *stacks = list->items;
	array_for_each(sample, &data->samples) {
		uint32_t node = merged.nodes[sample->node];
		struct sysreport_stack stack =
			make_stack(profile, sample, node ? &frames[node] : NULL);
		uint64_t key[] = { node,
				   (uintptr_t)stack.comm,
				   sample->class,
				   sample->is_truncated,
				   sample->state,
				   (uintptr_t)stack.service,
				   (uintptr_t)stack.container,
				   (uintptr_t)stack.script };
		long index = pool_intern(&merged.keys, key, sizeof(key));
		if (index < 0)
			return false;
		stacks[index] = stack;
		classes[index] = sample->class;
		uint32_t column = profile_get_column_index(data, sample->class, sample->diff_index);
		profile_accumulate_sample(data, sample, totals, column, column_count);
		profile_accumulate_sample(data, sample, totals + (index + 1) * counts_length,
					  column, column_count);
	}

	list->item_count = merged.keys.entries.count;
	if (!counts_allocate_differences(data, list))
		return false;
	for (size_t index = 0; index < list->item_count; index++) {
		const struct profile_class *class = data->classes.items[classes[index]];
		const uint64_t *counts = totals + (index + 1) * counts_length;
		struct count_values values = counts_get_values(data, class, counts);
		struct sysreport_stack *stack = &stacks[index];
		stack->samples = values.samples;
		stack->percent = values.percent;
		stack->seconds = values.seconds;
		stack->cpu_seconds = values.cpu_seconds;
		stack->cpus = values.cpus;
		stack->bytes = values.bytes;
		stack->difference = counts_set_difference(data, class, counts, totals, list, index);
	}
	return true;
}

int sysreport_profile_stacks(struct sysreport_profile *profile, struct sysreport_list **result)
{
	int ret = handle_validate_call(profile, NAME_IF_NULL(result), 0, 0);
	if (ret < 0)
		return ret;
	cleanup(sysreport_list_close) struct sysreport_list *list =
		list_create(&profile->handle, LIST_STACKS, profile->data->samples.count);
	if (!list || !add_stacks(profile, list))
		return error_no_memory(handle_get_error());
	qsort(list->items, list->item_count, sizeof(struct sysreport_stack), compare_stacks);
	*result = take_ptr(&list);
	return 0;
}
