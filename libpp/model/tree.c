#include "libpp/model/tree.h"

#include <errno.h>

#include "libutil/cleanup.h"

bool tree_init(struct tree *tree)
{
	return array_add(&tree->nodes);
}

void tree_free(struct tree *tree)
{
	array_free(&tree->nodes);
	map_free(&tree->later_children);
}

long tree_find_or_add_child(struct tree *tree, uint32_t parent, uint32_t label)
{
	uint32_t first = tree->nodes.items[parent].first_child;
	uint64_t key = (uint64_t)parent << 32 | label;
	if (first) {
		if (tree->nodes.items[first].label == label)
			return first;
		uint64_t found = map_get(&tree->later_children, key);
		if (found)
			return found;
	}

	uint32_t new_node = tree->nodes.count;
	if (new_node == UINT32_MAX || !array_reserve(&tree->nodes, tree->nodes.count + 1) ||
	    (first && !map_put(&tree->later_children, key, new_node)))
		return -ENOMEM;
	struct tree_node *nodes = tree->nodes.items;
	uint32_t *link = first ? &nodes[first].next_sibling : &nodes[parent].first_child;
	nodes[tree->nodes.count++] = (struct tree_node){ parent, label, 0, *link };
	*link = new_node;
	return new_node;
}

bool tree_sort(struct tree *tree, int (*compare)(const void *, const void *, void *), void *context)
{
	cleanup(array_free) ARRAY(uint32_t) children = {};
	struct tree_node *nodes = tree->nodes.items;
	map_free(&tree->later_children);
	array_for_each(node, &tree->nodes) {
		if (!node->first_child || !nodes[node->first_child].next_sibling)
			continue;
		children.count = 0;
		for (uint32_t child = node->first_child; child; child = nodes[child].next_sibling)
			if (!array_push(&children, child))
				return false;
		qsort_r(children.items, children.count, sizeof(*children.items), compare, context);
		uint32_t *link = &node->first_child;
		array_for_each(child, &children) {
			*link = *child;
			link = &nodes[*child].next_sibling;
		}
		*link = 0;
	}
	return true;
}
