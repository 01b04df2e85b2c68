/*
 * The prefix tree that deduplicates the stacks of a segment, and its block encoding. Internal to
 * libdb.
 */
#ifndef STACK_TREE_H
#define STACK_TREE_H
#include "libdb/format/block.h"
#include "libdb/format/model.h"
#include "libutil/array.h"
#include "libutil/map.h"

#define STACK_NODES_MAX (1U << 26)

/* Zero-initialize before use. */
struct stack_tree {
	ARRAY(struct stack_node) nodes;
	/*
	 * A new stack appends a chain of nodes, each the child of its predecessor, so a child is
	 * first looked up at its parent's index plus 1. This map holds only the first node of each
	 * chain.
	 */
	struct map chain_heads;
	struct map frame_ids; /* ids, starting at 1, of the frames in earlier blocks */
	size_t encoded_node_count;
};

void stack_tree_free(struct stack_tree *tree);
size_t stack_tree_get_memory_usage(const struct stack_tree *tree);

/* Return the index of the child of @parent for @frame, adding it if necessary, or -errno. */
long stack_tree_intern_node(struct stack_tree *tree, uint32_t parent, uint64_t frame);

/*
 * Encode the nodes added since the last call into the zero-initialized @block. Its count is 0 if
 * there are none.
 */
void stack_tree_encode(struct stack_tree *tree, struct block *block);

/* Like stack_tree_encode(), but the next call of either function encodes these nodes again. */
void stack_tree_encode_copy(struct stack_tree *tree, struct block *block);

/*
 * Decode the blocks of @reader into the @node_count zero-initialized @nodes. A lost node and its
 * descendants get the frame STACK_NODE_LOST. Returns 0 or -ENOMEM.
 */
int stack_tree_decode(struct block_reader *reader, struct stack_node *nodes, uint32_t node_count,
		      uint32_t image_count);

/* The state of decoding between two blocks. It is zero-initialized for the first block. */
struct stack_tree_position {
	ARRAY(uint64_t) frames; /* indexed by frame id */
	uint32_t last_node;
};

/* Like stack_tree_decode(), for the blocks that follow @position, which is advanced. */
int stack_tree_resume_decoding(struct block_reader *reader, struct stack_tree_position *position,
			       struct stack_node *nodes, uint32_t node_count, uint32_t image_count);

#define STACK_NODE_LOST UINT64_MAX

#endif
