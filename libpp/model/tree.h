/*
 * A tree in which the children of a node have distinct labels. Node 0 is the root, and a parent's
 * index is lower than those of its children. A zero-initialized tree requires tree_init().
 */
#ifndef TREE_H
#define TREE_H
#include "libutil/array.h"
#include "libutil/map.h"

struct tree_node {
	uint32_t parent, label;
	uint32_t first_child, next_sibling; /* 0 if there is none. */
};

struct tree {
	ARRAY(struct tree_node) nodes;
	/*
	 * Maps a parent and a label to a child other than the first. Most nodes of deep stacks have
	 * a single child and need no entry.
	 */
	struct map later_children;
};

/* Add the root node to @tree. Returns false when out of memory. */
bool tree_init(struct tree *tree);
void tree_free(struct tree *tree);

/* Return the index of the child of @parent with @label, adding it if needed; or -ENOMEM. */
long tree_find_or_add_child(struct tree *tree, uint32_t parent, uint32_t label);

/*
 * Sort the children of each node with @compare, which receives pointers to two uint32_t node
 * indexes, and @context. No node can be added afterwards. Returns false when out of memory.
 */
bool tree_sort(struct tree *tree, int (*compare)(const void *, const void *, void *),
	       void *context);

/*
 * A depth-first iterator that visits each non-root node twice, on entry and on exit.
 * Zero-initialize it to start a traversal.
 */
struct tree_walk {
	uint32_t node;
	uint32_t depth; /* 1 for the children of the root. */
	/* True on exit. Setting it on entry skips the node's children and its exit visit. */
	bool is_leaving;
};

/* Advance @walk to the next visit. Returns false at the end of the traversal. */
static inline bool tree_walk_next(const struct tree *tree, struct tree_walk *walk)
{
	const struct tree_node *node = &tree->nodes.items[walk->node];
	if (!walk->is_leaving && node->first_child)
		*walk = (struct tree_walk){ node->first_child, walk->depth + 1, false };
	else if (!walk->is_leaving)
		walk->is_leaving = true;
	else if (node->next_sibling)
		*walk = (struct tree_walk){ node->next_sibling, walk->depth, false };
	else
		*walk = (struct tree_walk){ node->parent, walk->depth - 1, true };
	return walk->node != 0;
}

#endif
