#include "libpp/model/rewrite.h"

#include <errno.h>

/* @ids has the new id plus 1 of each item that was already changed, and otherwise 0. */
static long map_location(struct profile *profile, const struct profile_rewrite *rewrite,
			 uint32_t diff_index, uint32_t *ids, uint32_t id)
{
	if (!ids[id]) {
		struct profile_location copy = *profile->locations.items[id];
		rewrite->change_location(&copy, diff_index, rewrite->context);
		const struct profile_location *location = profile_add_location(profile, &copy);
		if (!location)
			return -ENOMEM;
		ids[id] = location->id + 1;
	}
	return ids[id] - 1;
}

static long map_task(struct profile *profile, const struct profile_rewrite *rewrite, uint32_t *ids,
		     uint32_t id)
{
	if (!rewrite->change_task)
		return id;
	if (!ids[id]) {
		struct profile_task copy = *profile->tasks.items[id];
		rewrite->change_task(&copy, rewrite->context);
		const struct profile_task *task = profile_add_task(profile, &copy);
		if (!task)
			return -ENOMEM;
		ids[id] = task->id + 1;
	}
	return ids[id] - 1;
}

/* Copy the stacks of source @diff_index from @old to ->stacks, and update its samples. */
static bool rewrite_source(struct profile *profile, const struct profile_rewrite *rewrite,
			   const struct tree *old, uint32_t diff_index)
{
	/* A node is first set to 1 if the source uses it, and then to its new index. */
	autofree uint32_t *nodes = calloc(old->nodes.count, sizeof(*nodes));
	autofree uint32_t *locations = calloc(profile->locations.count + 1, sizeof(*locations));
	autofree uint32_t *tasks = calloc(profile->tasks.count + 1, sizeof(*tasks));
	if (!nodes || !locations || !tasks)
		return false;
	array_for_each(sample, &profile->samples)
		nodes[sample->node] |= sample->diff_index == diff_index;
	for (size_t node = old->nodes.count - 1; node; node--)
		nodes[old->nodes.items[node].parent] |= nodes[node];
	nodes[0] = 0;

	for (size_t node = 1; node < old->nodes.count; node++) {
		if (!nodes[node])
			continue;
		const struct tree_node *original = &old->nodes.items[node];
		long location =
			map_location(profile, rewrite, diff_index, locations, original->label);
		if (location < 0)
			return false;
		long copy =
			tree_find_or_add_child(&profile->stacks, nodes[original->parent], location);
		if (copy < 0)
			return false;
		nodes[node] = copy;
	}
	array_for_each(sample, &profile->samples) {
		if (sample->diff_index != diff_index)
			continue;
		long task = map_task(profile, rewrite, tasks, sample->task);
		if (task < 0)
			return false;
		sample->task = task;
		sample->node = nodes[sample->node];
		sample->self_node = nodes[sample->self_node];
	}
	return true;
}

bool profile_rewrite_samples(struct profile *profile, const struct profile_rewrite *rewrite)
{
	cleanup(tree_free) struct tree old = profile->stacks;
	profile->stacks = (struct tree){};
	if (!tree_init(&profile->stacks))
		return false;
	for (uint32_t diff_index = 0; diff_index < profile->source_count; diff_index++)
		if (!rewrite_source(profile, rewrite, &old, diff_index))
			return false;
	return profile_merge_equal_samples(profile) == 0;
}
