#include "libpp/explain/call_path.h"

#include "libpp/query/wait_loader.h"

/* A caller or a callee extends the path if it has this fraction of the function's change. */
#define EXTENSION_SHARE_MIN 0.5
#define CALLER_COUNT_MAX 32
#define CALLEE_COUNT_MAX 32

/* A position in the stack of one sample. */
struct cursor {
	const struct profile_sample *sample;
	uint32_t node; /* 0 beyond either end of the stack. */
};

struct cursor_list {
	ARRAY(struct cursor) entries;
};

struct path_builder {
	struct attribution *attribution;
	struct function_cost *costs;
	double change_min;	 /* What a function needs in order to name the path. */
	enum code_origin origin; /* The highest among those functions. */
	double *sums;		 /* Zeroed scratch space, by function id or location id. */
	ARRAY(const struct profile_location *) locations; /* The path. */
};

static void free_builder(struct path_builder *builder)
{
	free(builder->costs);
	free(builder->sums);
	array_free(&builder->locations);
}

bool call_path_is_waker_frame(const struct profile_function *function)
{
	const struct image_info *image = &function->image->info;
	return image->kind == IMAGE_UNKNOWN && strcmp(image->path, WAKER_IMAGE) == 0;
}

/* Return @node, or 0 if the stack of interest ends there. */
static uint32_t clip_node(const struct attribution *attribution, uint32_t node)
{
	return node && call_path_is_waker_frame(attribution_get_function(attribution, node)) ? 0
											     : node;
}

static uint32_t get_caller(const struct attribution *attribution, uint32_t node)
{
	return clip_node(attribution, attribution_get_caller(attribution, node));
}

struct function_cost *call_path_sum_function_costs(const struct selection *selection)
{
	struct attribution *attribution = selection->attribution;
	struct function_cost *costs =
		calloc(attribution->profile->functions.count + 1, sizeof(*costs));
	attribution->context->is_out_of_memory |= !costs;
	for (size_t i = 0; costs && i < selection->samples.count; i++) {
		const struct profile_sample *sample = selection->samples.items[i];
		double change = attribution_get_change(attribution, sample);
		for (uint32_t node = clip_node(attribution, sample->node); node;
		     node = get_caller(attribution, node)) {
			struct function_cost *cost =
				&costs[attribution_get_function(attribution, node)->id];
			if (cost->last_sample == i + 1)
				continue;
			cost->last_sample = i + 1;
			cost->after += MAX(change, 0);
			cost->before += MAX(-change, 0);
		}
	}
	return costs;
}

static double get_function_change(const struct path_builder *builder, size_t id)
{
	return builder->costs[id].after - builder->costs[id].before;
}

static bool is_candidate(const struct path_builder *builder,
			 const struct profile_function *function)
{
	return get_function_change(builder, function->id) >= builder->change_min &&
	       attribution_get_origin(builder->attribution, function) == builder->origin;
}

static enum code_origin get_node_origin(const struct path_builder *builder, uint32_t node)
{
	return attribution_get_origin(builder->attribution,
				      attribution_get_function(builder->attribution, node));
}

/* The frames of an interpreter between those of the program are not part of its call path. */
static bool is_hidden(const struct path_builder *builder, uint32_t node)
{
	return builder->origin > ORIGIN_RUNTIME && get_node_origin(builder, node) == ORIGIN_RUNTIME;
}

static void move_to_caller(const struct path_builder *builder, struct cursor *cursor)
{
	do
		cursor->node = get_caller(builder->attribution, cursor->node);
	while (cursor->node && is_hidden(builder, cursor->node));
}

static void move_to_callee(const struct path_builder *builder, struct cursor *cursor)
{
	const struct attribution *attribution = builder->attribution;
	uint32_t callee = 0;
	for (uint32_t node = cursor->sample->node; node != cursor->node;
	     node = attribution_get_caller(attribution, node))
		callee = is_hidden(builder, node) ? callee : node;
	/* From the C library onwards, every wait and wakeup leads to the scheduler. */
	if (callee && measure_has_waits(attribution->profile->measure) &&
	    (get_node_origin(builder, callee) == ORIGIN_KERNEL ||
	     get_node_origin(builder, cursor->node) == ORIGIN_C_RUNTIME))
		callee = 0;
	cursor->node = callee;
}

/* Return the location at @cursors whose function or whose own change is the largest, or NULL. */
static const struct profile_location *find_largest(const struct path_builder *builder,
						   const struct cursor_list *cursors,
						   bool by_function, double *largest_change)
{
	const struct profile *profile = builder->attribution->profile;
	const struct profile_location *largest = NULL;
	for (int pass = 0; pass < 2; pass++) {
		array_for_each(cursor, &cursors->entries) {
			if (!cursor->node)
				continue;
			const struct profile_location *location =
				profile_get_node_location(profile, cursor->node);
			double *sum =
				&builder->sums[by_function ? location->function->id : location->id];
			if (!pass) {
				*sum += attribution_get_change(builder->attribution,
							       cursor->sample);
				continue;
			}
			if (*sum > 0 && (!largest || *sum > *largest_change)) {
				largest = location;
				*largest_change = *sum;
			}
			*sum = 0;
		}
	}
	return largest;
}

/*
 * Retain the @cursors at the function with the largest change, and append its costliest line to the
 * path. Returns false if that change is below @change_min.
 */
static bool append_largest(struct path_builder *builder, struct cursor_list *cursors,
			   double change_min)
{
	double change = 0;
	const struct profile_location *largest = find_largest(builder, cursors, true, &change);
	if (!largest || change < change_min)
		return false;
	size_t kept_count = 0;
	array_for_each(cursor, &cursors->entries)
		if (cursor->node && attribution_get_function(builder->attribution, cursor->node) ==
					    largest->function)
			cursors->entries.items[kept_count++] = *cursor;
	cursors->entries.count = kept_count;
	largest = find_largest(builder, cursors, false, &change) ?: largest;
	if (array_push(&builder->locations, largest))
		return true;
	builder->attribution->context->is_out_of_memory = true;
	return false;
}

/* Append up to @count_max frames, which @move reaches from @anchors. */
static void extend_path(struct path_builder *builder, const struct cursor_list *anchors,
			void (*move)(const struct path_builder *, struct cursor *),
			size_t count_max, double change_min)
{
	cleanup(array_free) struct cursor_list cursors = {};
	array_for_each(anchor, &anchors->entries)
		builder->attribution->context->is_out_of_memory |=
			!array_push(&cursors.entries, *anchor);
	for (size_t count = 0; count < count_max; count++) {
		array_for_each(cursor, &cursors.entries)
			move(builder, cursor);
		if (!append_largest(builder, &cursors, change_min))
			return;
	}
}

/* Add a cursor at the innermost candidate of each sample that has one. */
static void add_anchors(const struct path_builder *builder, const struct selection *selection,
			struct cursor_list *anchors)
{
	struct attribution *attribution = builder->attribution;
	array_for_each(sample, &selection->samples) {
		/* The frames below the credited one only implement a wait or an allocation. */
		uint32_t node = clip_node(attribution, profile_get_self_node(*sample));
		while (node && !is_candidate(builder, attribution_get_function(attribution, node)))
			node = get_caller(attribution, node);
		if (node && !array_push(&anchors->entries, (struct cursor){ *sample, node }))
			attribution->context->is_out_of_memory = true;
	}
}

static void reverse_path(struct path_builder *builder)
{
	const struct profile_location **items = builder->locations.items;
	for (size_t low = 0, high = builder->locations.count - 1; low < high; low++, high--) {
		const struct profile_location *location = items[low];
		items[low] = items[high];
		items[high] = location;
	}
}

/*
 * Return the index of the frame to name. If the one at @anchor has no symbol, that is its nearest
 * named callee that does work outside the C library and the kernel, or else its nearest named
 * caller.
 */
static size_t choose_named_frame(const struct path_builder *builder, size_t anchor)
{
	const struct profile_location **items = builder->locations.items;
	bool has_waits = measure_has_waits(builder->attribution->profile->measure);
	for (size_t i = anchor; i < (has_waits ? anchor + 1 : builder->locations.count); i++)
		if (items[i]->function->has_symbol &&
		    (i == anchor || attribution_get_origin(builder->attribution,
							   items[i]->function) >= ORIGIN_RUNTIME))
			return i;
	for (size_t i = anchor; i--;)
		if (items[i]->function->has_symbol &&
		    attribution_get_origin(builder->attribution, items[i]->function) >=
			    builder->origin)
			return i;
	return anchor;
}

static void copy_frames(const struct path_builder *builder, struct call_path *path)
{
	struct explain_context *context = builder->attribution->context;
	array_for_each(item, &builder->locations) {
		const struct profile_location *location = *item;
		const struct profile_function *function = location->function;
		bool has_line = *location->file && location->line;
		const struct call_path_frame frame = {
			.function = explain_intern_string(context, function->name),
			.image = explain_intern_string(context, location->image->base_name),
			.file = explain_intern_string(context,
						      has_line ? location->file : function->file),
			.line = has_line ? location->line : function->line,
			.is_library = attribution_get_origin(builder->attribution, function) <
				      builder->origin,
		};
		context->is_out_of_memory |= !array_push(&path->frames, frame);
	}
}

/* Set ->change_min and ->origin, and return the change that shares refer to. */
static double choose_candidates(struct path_builder *builder, const struct selection *selection,
				double share_min)
{
	const struct profile *profile = builder->attribution->profile;
	/* On a saturated CPU, one function can grow at the expense of the others. */
	double change = selection_get_change(selection);
	for (size_t id = 0; id < profile->functions.count; id++)
		change = MAX(change, get_function_change(builder, id));
	builder->change_min = share_min * change;
	for (size_t id = 0; change > 0 && id < profile->functions.count; id++)
		if (get_function_change(builder, id) >= builder->change_min)
			builder->origin = MAX(builder->origin,
					      attribution_get_origin(builder->attribution,
								     profile->functions.items[id]));
	return change;
}

const struct profile_function *call_path_find(const struct selection *selection, double share_min,
					      struct call_path *path)
{
	struct attribution *attribution = selection->attribution;
	const struct profile *profile = attribution->profile;
	cleanup(free_builder) struct path_builder builder = {
		.attribution = attribution,
		.costs = call_path_sum_function_costs(selection),
		.sums = calloc(MAX(profile->functions.count, profile->locations.count) + 1,
			       sizeof(*builder.sums)),
	};
	attribution->context->is_out_of_memory |= !builder.sums;
	if (!builder.costs || !builder.sums)
		return NULL;
	double change = choose_candidates(&builder, selection, share_min);
	cleanup(array_free) struct cursor_list anchors = {};
	add_anchors(&builder, selection, &anchors);
	if (!append_largest(&builder, &anchors, 0))
		return NULL;

	double extension_min =
		EXTENSION_SHARE_MIN *
		get_function_change(&builder, builder.locations.items[0]->function->id);
	extend_path(&builder, &anchors, move_to_caller, CALLER_COUNT_MAX, extension_min);
	reverse_path(&builder);
	size_t anchor = builder.locations.count - 1;
	extend_path(&builder, &anchors, move_to_callee, CALLEE_COUNT_MAX, extension_min);
	copy_frames(&builder, path);
	if (attribution->context->is_out_of_memory) {
		array_free(&path->frames);
		return NULL;
	}
	path->function_index = choose_named_frame(&builder, anchor);
	const struct profile_function *function =
		builder.locations.items[path->function_index]->function;
	path->before = builder.costs[function->id].before;
	path->during = builder.costs[function->id].after;
	path->share = MAX(MIN((path->during - path->before) / change, 1), 0);
	return function;
}
