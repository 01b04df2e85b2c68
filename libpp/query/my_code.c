#include "libpp/query/my_code.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "libdb/format/dynsym_entry.h"
#include "libpp/model/code_origin.h"
#include "libpp/model/java_packages.h"
#include "libpp/query/canonical_name.h"
#include "libpp/query/wait_loader.h"

/* The result for the stack that ends at one of the original nodes. */
struct filtered_stack {
	uint32_t node; /* In the new tree. */
	/* The new node below which frames are filtered: the root, or the end of a waker's prefix.
	 */
	uint32_t base;
	enum code_origin origin;	     /* Of the frames from @base to @node. */
	const struct profile_function *host; /* The innermost function that is not inlined. */
	bool is_host_visible; /* @host, or a function that replaced it, is in the new stack. */
};

struct stack_filter {
	struct profile *profile;
	const struct load_options *options;
	struct tree stacks;
	struct map origins; /* A cache for get_origin(). */
	struct java_packages packages;
	bool has_main_class; /* The current pass is for the tasks whose Java main class is known. */
	struct filtered_stack *results[2]; /* By @has_main_class, and then by original node. */
};

void my_code_destroy_filter(struct stack_filter *filter)
{
	if (!filter)
		return;
	tree_free(&filter->stacks);
	map_free(&filter->origins);
	java_packages_free(&filter->packages);
	free(filter->results[0]);
	free(filter->results[1]);
	free(filter);
}

/* Inlined functions of one name, such as operator(), are one function with several files. */
static const char *get_file(const struct profile_location *location)
{
	return location->function->is_inlined && *location->file ? location->file
								 : location->function->file;
}

/* Return the origin of @location, or -ENOMEM. */
static int get_origin(struct stack_filter *filter, const struct profile_location *location)
{
	const struct profile_function *function = location->function;
	uint64_t key = function->is_inlined ? 1ULL << 32 | location->id : function->id;
	enum code_origin origin = map_get(&filter->origins, key);
	if (origin)
		return origin;
	const struct code_description code = {
		.image_kind = function->image->info.kind,
		.image_path = function->image->info.path,
		.name = canonical_name_get(function, filter->options),
		.raw_name = function->raw_name,
		.file = get_file(location),
	};
	/* The cause of unsampled time is not code, and keeps its own row. */
	bool is_unsampled = strcmp(code.image_path, DYNSYM_UNSAMPLED_IMAGE) == 0;
	origin = is_unsampled ? ORIGIN_PROGRAM : code_origin_classify(&code);
	if (origin == ORIGIN_PROGRAM && filter->has_main_class &&
	    java_packages_is_foreign(&filter->packages, function))
		origin = ORIGIN_DEPENDENCY;
	return map_put(&filter->origins, key, origin) ? (int)origin : -ENOMEM;
}

/* Return the location that stands for all kernel or runtime code in @image, or NULL. */
static const struct profile_location *add_image_location(struct profile *profile,
							 const struct profile_image *image)
{
	char name[NAME_MAX + sizeof("[runtime: ]")] = "[kernel]";
	if (!image_is_kernel(image->info.kind))
		snprintf(name, sizeof(name), "[runtime: %s]", image->base_name);
	const struct profile_function *function = profile_add_function(
		profile,
		&(struct profile_function){ .image = image, .name = name, .has_symbol = true });
	if (!function)
		return NULL;
	return profile_add_location(
		profile, &(struct profile_location){ .function = function, .image = image });
}

/*
 * Flat views credit an inlined function's time to the nearest frame that is not inlined. If that is
 * the hidden @host, the inlined function replaces it. Returns NULL when out of memory.
 */
static const struct profile_location *replace_host(const struct stack_filter *filter,
						   const struct profile_location *inlined,
						   const struct profile_function *host)
{
	struct profile *profile = filter->profile;
	struct profile_function function = *host;
	/* Without addresses, the instances in different hosts are one function. */
	if (!(filter->options->needs & NEED_ADDRESSES))
		function.start = function.address = function.size = 0;
	function.name = inlined->function->name;
	function.raw_name = inlined->function->raw_name;
	function.file = get_file(inlined);
	function.line = inlined->function->line;
	function.has_symbol = true;
	struct profile_location location = *inlined;
	location.flags &= ~LOCATION_INLINED;
	location.function = profile_add_function(profile, &function);
	return location.function ? profile_add_location(profile, &location) : NULL;
}

/* Return @location without its source position, or NULL when out of memory. */
static const struct profile_location *remove_line(struct profile *profile,
						  const struct profile_location *location)
{
	struct profile_location copy = *location;
	copy.file = NULL;
	copy.line = 0;
	return profile_add_location(profile, &copy);
}

/* Advance @stack to its callee @location. Returns 0 or -ENOMEM. */
static int append_frame(struct stack_filter *filter, struct filtered_stack *stack,
			const struct profile_location *location)
{
	const struct profile_function *function = location->function;
	int origin = get_origin(filter, location);
	if (origin < 0)
		return origin;
	if (!function->is_inlined)
		stack->host = function;
	if (!function->is_inlined || origin > (int)stack->origin)
		stack->is_host_visible = false;
	if (origin < (int)stack->origin)
		return 0;

	bool is_collapsed = origin <= ORIGIN_RUNTIME;
	if (is_collapsed)
		location = add_image_location(filter->profile, location->image);
	else if (function->is_inlined && stack->host && !stack->is_host_visible)
		location = replace_host(filter, location, stack->host);
	if (location && !(filter->options->needs & NEED_LINES))
		location = remove_line(filter->profile, location);
	if (!location)
		return -ENOMEM;
	uint32_t parent = is_collapsed || origin > (int)stack->origin ? stack->base : stack->node;
	long node = tree_find_or_add_child(&filter->stacks, parent, location->id);
	if (node < 0)
		return node;
	stack->node = node;
	stack->origin = origin;
	stack->is_host_visible = true;
	return 0;
}

/* Return the location id of the innermost frame that is not inlined, from the new @node. */
static uint32_t find_host_location(const struct stack_filter *filter, uint32_t node)
{
	const struct tree_node *frame = &filter->stacks.nodes.items[node];
	while (frame->parent &&
	       filter->profile->locations.items[frame->label]->function->is_inlined)
		frame = &filter->stacks.nodes.items[frame->parent];
	return frame->label;
}

/*
 * Append a frame of WAKER_IMAGE to @stack. The stack of the wait before it is reduced to its
 * innermost function, and that of the waker after it is filtered separately. Returns 0 or -ENOMEM.
 */
static int append_waker_frame(struct stack_filter *filter, struct filtered_stack *stack,
			      const struct profile_location *location)
{
	long node = stack->node;
	if (!stack->base)
		node = tree_find_or_add_child(&filter->stacks, 0, find_host_location(filter, node));
	if (node >= 0)
		node = tree_find_or_add_child(&filter->stacks, node, location->id);
	if (node < 0)
		return node;
	*stack = (struct filtered_stack){ .node = node, .base = node };
	return 0;
}

/* Undo the effect of profile_add_sample() on the totals, except on the squared weights. */
static void subtract_from_totals(struct profile *profile, const struct profile_sample *sample)
{
	struct profile_class *class = profile->classes.items[sample->class];
	struct profile_source *source = &profile->sources[sample->diff_index];
	class->total[sample->diff_index] -= sample->count;
	class->sample_counts[sample->diff_index] -= sample->sample_count;
	source->total -= sample->count;
	source->truncated_count -= sample->is_truncated ? sample->count : 0;
}

/* Return the id of @task without the fields that only the filter needed, or -ENOMEM. */
static long reduce_task(const struct stack_filter *filter, const struct profile_task *task)
{
	if (filter->options->needs & NEED_SERVICE)
		return task->id;
	struct profile_task copy = *task;
	copy.service = copy.container = copy.script = NULL;
	task = profile_add_task(filter->profile, &copy);
	return task ? (long)task->id : -ENOMEM;
}

/* Return the node of @sample in the new tree. */
static uint32_t get_filtered_node(const struct stack_filter *filter,
				  const struct profile_sample *sample)
{
	bool has_main_class = java_packages_has_main_class(
		&filter->packages, filter->profile->tasks.items[sample->task]);
	return filter->results[has_main_class][sample->node].node;
}

/* Move each sample to its node in the new tree, merging those that become equal. */
static int move_samples(const struct stack_filter *filter)
{
	struct profile *profile = filter->profile;
	autofree long *tasks = calloc(profile->tasks.count + 1, sizeof(*tasks));
	if (!tasks)
		return -ENOMEM;
	for (size_t id = 0, count = profile->tasks.count; id < count; id++)
		if ((tasks[id] = reduce_task(filter, profile->tasks.items[id])) < 0)
			return -ENOMEM;

	cleanup(array_free) typeof(profile->samples) samples = profile->samples;
	profile->samples = (typeof(samples)){};
	map_free(&profile->samples_by_hash);
	array_for_each(sample, &samples) {
		sample->node = get_filtered_node(filter, sample);
		sample->self_node = 0;
		sample->task = tasks[sample->task];
		subtract_from_totals(profile, sample);
		if (profile_add_sample(profile, sample, 0) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* Set ->results[@has_main_class] for all original nodes. Returns 0 or -ENOMEM. */
static int filter_nodes(struct stack_filter *filter, bool has_main_class)
{
	const struct profile *profile = filter->profile;
	size_t node_count = profile->stacks.nodes.count;
	struct filtered_stack *stacks = calloc(node_count, sizeof(*stacks));
	if (!stacks)
		return -ENOMEM;
	filter->results[has_main_class] = stacks;
	filter->has_main_class = has_main_class;
	map_free(&filter->origins);
	for (size_t node = 1; node < node_count; node++) {
		const struct profile_location *location = profile_get_node_location(profile, node);
		const struct image_info *image = &location->image->info;
		stacks[node] = stacks[profile->stacks.nodes.items[node].parent];
		bool is_waker = image->kind == IMAGE_UNKNOWN && stacks[node].node &&
				strcmp(image->path, WAKER_IMAGE) == 0;
		int ret = is_waker ? append_waker_frame(filter, &stacks[node], location)
				   : append_frame(filter, &stacks[node], location);
		if (ret < 0)
			return ret;
	}
	return 0;
}

struct stack_filter *my_code_create_filter(struct profile *profile,
					   const struct load_options *options)
{
	cleanup(my_code_destroy_filter_p) struct stack_filter *filter = calloc(1, sizeof(*filter));
	if (!filter)
		return NULL;
	filter->profile = profile;
	filter->options = options;
	if (!tree_init(&filter->stacks) ||
	    !java_packages_find_main_classes(&filter->packages, profile) ||
	    filter_nodes(filter, false) < 0 ||
	    (filter->packages.programs.count && filter_nodes(filter, true) < 0))
		return NULL;
	return take_ptr(&filter);
}

const struct profile_function *my_code_get_credited_function(const struct stack_filter *filter,
							     const struct profile_sample *sample)
{
	uint32_t location = find_host_location(filter, get_filtered_node(filter, sample));
	return filter->profile->locations.items[location]->function;
}

int my_code_filter_stacks(struct profile *profile, const struct load_options *options)
{
	cleanup(my_code_destroy_filter_p) struct stack_filter *filter =
		my_code_create_filter(profile, options);
	if (!filter)
		return -ENOMEM;
	tree_free(&profile->stacks);
	profile->stacks = filter->stacks;
	filter->stacks = (struct tree){};
	return move_samples(filter);
}
