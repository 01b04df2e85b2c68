#include "libpp/views/calltree.h"

#include "libdb/format/dynsym.h"
#include "libpp/views/task_fields.h"
#include "libutil/error.h"

/* This limit keeps each array of counts under 1 GB. */
#define CELLS_MAX (1 << 27)
#define LABEL_SKIPPED (CALLTREE_STATE(0) - 1)

/* The call tree node that a stack node of the profile maps to, within one subtree. */
struct node_mapping {
	uint32_t node, subtree_root;
};

struct calltree_builder {
	struct calltree *calltree;
	const struct profile *profile;
	const struct calltree_options *options;
	const struct report_options *grouping;
	bool adds_states;
	uint32_t *labels;	/* Indexed by location id. */
	uint32_t *sample_nodes; /* The call tree node of each sample. */
	struct node_mapping *node_mappings;
	ARRAY(uint32_t) path;
};

static void builder_free(struct calltree_builder *builder)
{
	free(builder->labels);
	free(builder->sample_nodes);
	free(builder->node_mappings);
	array_free(&builder->path);
}

void calltree_free(struct calltree *calltree)
{
	tree_free(&calltree->tree);
	ranking_free(&calltree->ranking);
	array_free(&calltree->self);
	array_free(&calltree->total);
	array_free(&calltree->groups);
	pool_free(&calltree->group_names);
}

const char *calltree_get_frame_suffix(const struct profile_location *location)
{
	static const char suffixes[][5] = { "", "_[i]", "_[k]", "_[j]" };
	enum image_kind kind = location->image->info.kind;
	if (image_is_kernel(kind))
		return suffixes[2];
	if (kind == IMAGE_DYNSYM && strcmp(location->image->info.path, DYNSYM_UNSAMPLED_IMAGE) == 0)
		return suffixes[0];
	if (location->flags & LOCATION_INLINED)
		return suffixes[1];
	return suffixes[kind == IMAGE_DYNSYM ? 3 : 0];
}

#define BRACKETED_STATE_NAME(identifier, name) "[" name "]",

const char *calltree_get_synthetic_name(uint32_t label)
{
	static const char *const names[] = { THREAD_STATES(BRACKETED_STATE_NAME) "[truncated]" };
	return names[label - CALLTREE_STATE(0)];
}

const char *calltree_get_state_name(const struct calltree *calltree, uint32_t node)
{
	uint32_t label = calltree->tree.nodes.items[node].label;
	if (!calltree_is_synthetic_label(label) || label == CALLTREE_TRUNCATED)
		return NULL;
	return thread_state_get_name(label - CALLTREE_STATE(0));
}

const struct calltree_group *calltree_get_group(const struct calltree *calltree, uint32_t node)
{
	if (node >= calltree->groups.count || calltree->groups.items[node].field == ROW_FIELD_COUNT)
		return NULL;
	return &calltree->groups.items[node];
}

const struct profile_location *calltree_get_location(const struct calltree *calltree, uint32_t node)
{
	uint32_t label = calltree->tree.nodes.items[node].label;
	if (calltree_is_synthetic_label(label) || calltree_get_group(calltree, node))
		return NULL;
	return calltree->profile->locations.items[label];
}

const char *calltree_get_name(const struct calltree *calltree, uint32_t node)
{
	uint32_t label = calltree->tree.nodes.items[node].label;
	if (calltree_is_synthetic_label(label))
		return calltree_get_synthetic_name(label);
	const struct calltree_group *group = calltree_get_group(calltree, node);
	return group ? group->name : calltree_get_location(calltree, node)->function->name;
}

static int compare_nodes(const void *left, const void *right, void *context)
{
	const struct calltree *calltree = context;
	uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
	int order =
		ranking_compare_counts(&calltree->ranking, calltree_get_total_counts(calltree, a),
				       calltree_get_total_counts(calltree, b));
	order = order ?: strcmp(calltree_get_name(calltree, a), calltree_get_name(calltree, b));
	return order ?: COMPARE(a, b);
}

static bool meets_threshold(const struct calltree *calltree, uint32_t node, double percent)
{
	return ranking_meets_threshold(
		&calltree->ranking, calltree_get_total_counts(calltree, node),
		calltree_get_total_counts(calltree, 0), calltree->profile->classes.count, percent);
}

/*
 * Return the first id that was registered for @key, registering @id if there is none; or -ENOMEM.
 */
static long get_or_add_label(struct map *labels_by_key, uint64_t key, uint32_t id)
{
	uint64_t cached = map_get(labels_by_key, key);
	if (cached)
		return (long)cached - 1;
	return map_put(labels_by_key, key, id + 1ULL) ? (long)id : -ENOMEM;
}

static bool assign_location_labels(struct calltree_builder *builder)
{
	cleanup(map_free) struct map labels_by_key = {};
	array_for_each(item, &builder->profile->locations) {
		const struct profile_location *location = *item;
		uint64_t key = (uint64_t)location->function->id << 8 | location->flags;
		if (builder->options->merge == MERGE_NAMES) {
			const char *suffix = calltree_get_frame_suffix(location);
			key = (uintptr_t)location->function->name << 8 | (*suffix ? suffix[2] : 0);
		} else if (builder->options->merge == MERGE_LOCATIONS) {
			key = location->id;
		}
		long label = get_or_add_label(&labels_by_key, key, location->id);
		if (label < 0)
			return false;
		bool is_skipped = builder->options->skip_inlined && location->function->is_inlined;
		builder->labels[location->id] = is_skipped ? LABEL_SKIPPED : label;
	}
	return true;
}

/*
 * Insert the profile's stack that ends at @node under @subtree_root, reusing existing nodes.
 * Returns the call tree node of the leaf, or -ENOMEM.
 */
static long add_stack(struct calltree_builder *builder, uint32_t subtree_root, uint32_t node)
{
	const struct tree_node *stacks = builder->profile->stacks.nodes.items;
	for (; node && builder->node_mappings[node].subtree_root != subtree_root;
	     node = stacks[node].parent)
		if (!array_push(&builder->path, node))
			return -ENOMEM;

	long current = node ? builder->node_mappings[node].node : subtree_root;
	while (builder->path.count && current >= 0) {
		node = builder->path.items[--builder->path.count];
		uint32_t label = builder->labels[stacks[node].label];
		if (label != LABEL_SKIPPED)
			current = tree_find_or_add_child(&builder->calltree->tree, current, label);
		builder->node_mappings[node] = (struct node_mapping){ current, subtree_root };
	}
	return current;
}

/*
 * Return the label of each task for each group level, indexed by the task id times the level count
 * plus the level: the id of the first task with the same value. Returns NULL when out of memory.
 */
static uint32_t *assign_task_labels(const struct calltree_builder *builder)
{
	const struct report_options *grouping = builder->grouping;
	size_t level_count = grouping->group_field_count;
	autofree uint32_t *labels =
		calloc(builder->profile->tasks.count * level_count + 1, sizeof(*labels));
	for (size_t level = 0; labels && level < level_count; level++) {
		enum row_field field = grouping->group_fields[level];
		if (field == FIELD_STATE)
			continue;
		cleanup(pool_free) struct pool keys = {};
		cleanup(map_free) struct map labels_by_key = {};
		array_for_each(task, &builder->profile->tasks) {
			struct field_key key = task_get_field_key(*task, field);
			long label = pool_intern(&keys, &key, sizeof(key));
			if (label >= 0)
				label = get_or_add_label(&labels_by_key, label, (*task)->id);
			if (label < 0)
				return NULL;
			labels[(*task)->id * level_count + level] = label;
		}
	}
	return take_ptr(&labels);
}

/* Find or add the group nodes of @sample under @node. Returns the last of them, or -ENOMEM. */
static long add_group_nodes(struct calltree_builder *builder, long node,
			    const struct profile_sample *sample, const uint32_t *task_labels,
			    const uint64_t *task_counts)
{
	struct calltree *calltree = builder->calltree;
	size_t level_count = builder->grouping->group_field_count;
	for (size_t level = 0; level < level_count; level++) {
		enum row_field field = builder->grouping->group_fields[level];
		uint32_t label = field == FIELD_STATE
					 ? CALLTREE_STATE(sample->state)
					 : task_labels[sample->task * level_count + level];
		node = tree_find_or_add_child(&calltree->tree, node, label);
		if (node < 0)
			return node;
		while (calltree->groups.count <= (size_t)node)
			if (!array_push(&calltree->groups,
					(struct calltree_group){ .field = ROW_FIELD_COUNT }))
				return -ENOMEM;
		struct calltree_group *group = &calltree->groups.items[node];
		group->field = field;
		if (!group->task || task_counts[sample->task] > task_counts[group->task->id])
			group->task = builder->profile->tasks.items[sample->task];
	}
	return node;
}

static bool assign_group_names(struct calltree_builder *builder)
{
	struct calltree *calltree = builder->calltree;
	cleanup(buffer_free) struct buffer name = {};
	for (uint32_t node = 0; node < calltree->groups.count; node++) {
		struct calltree_group *group = &calltree->groups.items[node];
		if (group->field == ROW_FIELD_COUNT)
			continue;
		name.size = 0;
		if (group->field == FIELD_STATE)
			buffer_printf(&name, "%s", calltree_get_state_name(calltree, node));
		else if (group->field == FIELD_COMM)
			buffer_printf(&name, "%s", group->task->comm);
		else
			task_append_field_text(group->task, group->field, builder->grouping, &name);
		group->name = pool_intern_string(&calltree->group_names, buffer_get_text(&name));
		if (!group->name || name.failed)
			return false;
	}
	return true;
}

/* Set each element of ->sample_nodes to the node under which that sample's stack is inserted. */
static bool add_subtree_roots(struct calltree_builder *builder)
{
	const struct profile *profile = builder->profile;
	struct tree *tree = &builder->calltree->tree;
	autofree uint32_t *task_labels = assign_task_labels(builder);
	autofree uint64_t *task_counts = task_sum_counts(profile);
	if (!task_labels || !task_counts)
		return false;
	for (size_t i = 0; i < profile->samples.count; i++) {
		const struct profile_sample *sample = &profile->samples.items[i];
		uint32_t column =
			profile_get_column_index(profile, sample->class, sample->diff_index);
		long subtree_root = 0;
		if (builder->options->by_column)
			subtree_root = tree_find_or_add_child(
				tree, 0, column * THREAD_STATE_COUNT + sample->state);
		if (subtree_root >= 0)
			subtree_root = add_group_nodes(builder, subtree_root, sample, task_labels,
						       task_counts);
		if (subtree_root >= 0 && sample->is_truncated && !builder->options->bottom_up)
			subtree_root =
				tree_find_or_add_child(tree, subtree_root, CALLTREE_TRUNCATED);
		if (subtree_root < 0)
			return false;
		builder->sample_nodes[i] = subtree_root;
	}
	return assign_group_names(builder);
}

/* Extend the count arrays with zeros for newly added nodes. Returns 0 or -errno. */
static int grow_counts(struct calltree *calltree)
{
	size_t cell_count = calltree->tree.nodes.count * calltree->counts_length,
	       old_count = calltree->total.count;
	if (cell_count > CELLS_MAX)
		return -E2BIG;
	if (cell_count == old_count)
		return 0;
	if (!array_reserve(&calltree->self, cell_count) ||
	    !array_reserve(&calltree->total, cell_count))
		return -ENOMEM;
	memset(calltree->self.items + old_count, 0, (cell_count - old_count) * sizeof(uint64_t));
	memset(calltree->total.items + old_count, 0, (cell_count - old_count) * sizeof(uint64_t));
	calltree->self.count = calltree->total.count = cell_count;
	return 0;
}

/* Add @sample to the count array of @node in @arrays, which is the tree's ->self or ->total. */
static void add_to_counts(const struct calltree_builder *builder, uint64_t *arrays, uint32_t node,
			  const struct profile_sample *sample)
{
	const struct calltree *calltree = builder->calltree;
	uint32_t column = builder->options->by_column
				  ? 0
				  : profile_get_column_index(builder->profile, sample->class,
							     sample->diff_index);
	profile_accumulate_sample(builder->profile, sample,
				  arrays + (size_t)node * calltree->counts_length, column,
				  calltree->column_count);
}

static bool add_stacks(struct calltree_builder *builder)
{
	const struct profile *profile = builder->profile;
	builder->node_mappings =
		calloc(profile->stacks.nodes.count, sizeof(*builder->node_mappings));
	if (!builder->node_mappings || !add_subtree_roots(builder))
		return false;

	/* Group the samples by subtree, so that each stack node is visited once per subtree. */
	size_t root_count = builder->calltree->tree.nodes.count;
	autofree uint32_t *heads = calloc(root_count, sizeof(*heads));
	autofree uint32_t *next = calloc(profile->samples.count + 1, sizeof(*next));
	if (!heads || !next)
		return false;
	for (size_t i = profile->samples.count; i > 0; i--) {
		next[i] = heads[builder->sample_nodes[i - 1]];
		heads[builder->sample_nodes[i - 1]] = i;
	}
	for (uint32_t subtree_root = 1; subtree_root < root_count; subtree_root++) {
		for (uint32_t i = heads[subtree_root]; i; i = next[i]) {
			const struct profile_sample *sample = &profile->samples.items[i - 1];
			long end = add_stack(builder, subtree_root, sample->node);
			if (end >= 0 && builder->adds_states)
				end = tree_find_or_add_child(&builder->calltree->tree, end,
							     CALLTREE_STATE(sample->state));
			if (end < 0)
				return false;
			builder->sample_nodes[i - 1] = end;
		}
	}
	return true;
}

static int build_top_down(struct calltree_builder *builder)
{
	struct calltree *calltree = builder->calltree;
	int ret = add_stacks(builder) ? grow_counts(calltree) : -ENOMEM;
	if (ret < 0)
		return ret;

	for (size_t i = 0; i < builder->profile->samples.count; i++) {
		const struct profile_sample *sample = &builder->profile->samples.items[i];
		add_to_counts(builder, calltree->self.items, builder->sample_nodes[i], sample);
		add_to_counts(builder, calltree->total.items, builder->sample_nodes[i], sample);
	}
	size_t width = calltree->counts_length;
	for (size_t node = calltree->tree.nodes.count - 1; node > 0; node--)
		for (size_t column = 0; column < width; column++)
			calltree->total
				.items[calltree->tree.nodes.items[node].parent * width + column] +=
				calltree->total.items[node * width + column];
	return 0;
}

/* An iterator over the stack of a sample, from the leaf to the root. */
struct stack_cursor {
	const struct profile_sample *sample;
	uint32_t next_stack_node;  /* The next node in the profile's stacks. */
	uint32_t calltree_node;	   /* The current node in the call tree. */
	bool has_state, truncated; /* These nodes have yet to be added. */
};

/* Advance @cursor by one frame. Returns 1, 0 at the end of the stack, or -errno. */
static int advance_cursor(struct calltree_builder *builder, struct stack_cursor *cursor)
{
	struct calltree *calltree = builder->calltree;
	const struct tree_node *stacks = builder->profile->stacks.nodes.items;
	uint32_t label = LABEL_SKIPPED;
	if (cursor->has_state)
		label = CALLTREE_STATE(cursor->sample->state);
	cursor->has_state = false;
	for (; cursor->next_stack_node && label == LABEL_SKIPPED;
	     cursor->next_stack_node = stacks[cursor->next_stack_node].parent)
		label = builder->labels[stacks[cursor->next_stack_node].label];
	if (label == LABEL_SKIPPED && cursor->truncated) {
		label = CALLTREE_TRUNCATED;
		cursor->truncated = false;
	}
	if (label == LABEL_SKIPPED) {
		add_to_counts(builder, calltree->self.items, cursor->calltree_node, cursor->sample);
		return 0;
	}

	long node = tree_find_or_add_child(&calltree->tree, cursor->calltree_node, label);
	int ret = node < 0 ? node : grow_counts(calltree);
	if (ret < 0)
		return ret;
	cursor->calltree_node = node;
	add_to_counts(builder, calltree->total.items, node, cursor->sample);
	return 1;
}

/*
 * Build the tree breadth-first: inverted stacks share no prefix nodes in the profile, and most fall
 * below the threshold after a few levels.
 */
static int build_bottom_up(struct calltree_builder *builder)
{
	struct calltree *calltree = builder->calltree;
	size_t active_count = 0;
	autofree struct stack_cursor *cursors =
		calloc(builder->profile->samples.count + 1, sizeof(*cursors));
	if (!cursors || !add_subtree_roots(builder) || grow_counts(calltree) < 0)
		return -ENOMEM;
	array_for_each(sample, &builder->profile->samples) {
		uint32_t node = builder->sample_nodes[active_count];
		cursors[active_count++] =
			(struct stack_cursor){ sample, sample->node, node, builder->adds_states,
					       sample->is_truncated };
		for (; node; node = calltree->tree.nodes.items[node].parent)
			add_to_counts(builder, calltree->total.items, node, sample);
		add_to_counts(builder, calltree->total.items, 0, sample);
	}

	while (active_count) {
		size_t remaining_count = 0;
		for (size_t i = 0; i < active_count; i++) {
			uint32_t node = cursors[i].calltree_node;
			if (node && !meets_threshold(calltree, node, builder->options->threshold))
				continue;
			int ret = advance_cursor(builder, &cursors[i]);
			if (ret < 0)
				return ret;
			if (ret)
				cursors[remaining_count++] = cursors[i];
		}
		active_count = remaining_count;
	}
	return 0;
}

/* Return the options whose ->group_fields are the levels of group nodes. */
static const struct report_options *choose_grouping(const struct calltree_options *options)
{
	static const struct report_options no_groups;
	static const struct report_options by_command = { .group_fields = { FIELD_COMM },
							  .group_field_count = 1 };
	if (options->grouping && options->grouping->group_field_count)
		return options->grouping;
	return options->bottom_up ? &no_groups : &by_command;
}

int calltree_build(struct calltree *calltree, const struct profile *profile,
		   const struct calltree_options *options, struct error *err)
{
	calltree->profile = profile;
	calltree->bottom_up = options->bottom_up;
	calltree->column_count = options->by_column ? 1 : profile_get_column_count(profile);
	calltree->counts_length = calltree->column_count
				  << measure_has_sample_counts(profile->measure);
	const struct report_options *grouping = choose_grouping(options);
	cleanup(builder_free) struct calltree_builder builder = {
		.calltree = calltree,
		.profile = profile,
		.options = options,
		.grouping = grouping,
		.adds_states = options->add_states && measure_has_waits(profile->measure) &&
			       !report_groups_by(grouping, FIELD_STATE),
		.labels = calloc(profile->locations.count + 1, sizeof(*builder.labels)),
		.sample_nodes = calloc(profile->samples.count + 1, sizeof(*builder.sample_nodes)),
	};
	if (!builder.labels || !builder.sample_nodes || !tree_init(&calltree->tree) ||
	    !ranking_init(&calltree->ranking, profile) || !assign_location_labels(&builder))
		return error_no_memory(err);

	int ret = options->bottom_up ? build_bottom_up(&builder) : build_top_down(&builder);
	if (ret == -E2BIG)
		return error_set(err, E2BIG,
				 "the call tree is too large for %u columns (the limit is %d "
				 "cells, nodes times columns); select fewer samples or columns",
				 calltree->column_count, CELLS_MAX);
	return ret < 0 ? error_no_memory(err) : 0;
}

int calltree_build_view(struct calltree *calltree, const struct report *report, struct error *err)
{
	const struct calltree_options tree_options = { .grouping = report->options,
						       .add_states = true,
						       .bottom_up = report->options->reverse,
						       .threshold = report->options->threshold };
	int ret = calltree_build(calltree, report->profile, &tree_options, err);
	if (ret == 0 && !tree_sort(&calltree->tree, compare_nodes, calltree))
		return error_no_memory(err);
	return ret;
}

bool calltree_find_next_visible(const struct calltree *calltree, struct tree_walk *walk,
				double threshold)
{
	while (tree_walk_next(&calltree->tree, walk)) {
		/* The top level ignores @threshold, so that every sample is counted in some row. */
		if (!walk->is_leaving &&
		    (walk->depth == 1 || meets_threshold(calltree, walk->node, threshold)))
			return true;
		walk->is_leaving = true;
	}
	return false;
}
