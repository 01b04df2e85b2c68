/*
 * A block is a sequence of chains, each stored as the index distance to its parent, its length and
 * its frames. A frame has few distinct successors, so each frame is encoded as its rank in the
 * move-to-front list of its parent's successors in this block. Failing that, it is encoded as its
 * id in the segment, or in full if it is new.
 */
#include "libdb/format/stack_tree.h"

#include <errno.h>

#include "libutil/cleanup.h"

enum {
	PARENTS,
	LENGTHS,
	RANKS,
	FRAME_IDS,
	IMAGES,
	OFFSETS
};
enum {
	RANK_NEW,
	RANK_BY_ID,
	RANK_FIRST
};

#define SUCCESSORS_MAX 8

/* The ids of the most recent successors of one frame, most recent first. */
struct successor_list {
	uint32_t frame_ids[SUCCESSORS_MAX];
};

/* Remove the element at @rank, or the last one, and insert @frame_id at the front. */
static void move_to_front(struct successor_list *successors, size_t rank, uint32_t frame_id)
{
	for (rank = MIN(rank, SUCCESSORS_MAX - 1); rank; rank--)
		successors->frame_ids[rank] = successors->frame_ids[rank - 1];
	successors->frame_ids[0] = frame_id;
}

/*
 * The successor lists of one block, indexed by frame id. The first frame of a chain counts as a
 * successor of id 0.
 */
struct frame_model {
	ARRAY(struct successor_list) entries;
};

static struct successor_list *get_successors(struct frame_model *model, uint32_t frame_id)
{
	while (model->entries.count <= frame_id)
		if (!array_add(&model->entries))
			return NULL;
	return &model->entries.items[frame_id];
}

void stack_tree_free(struct stack_tree *tree)
{
	array_free(&tree->nodes);
	map_free(&tree->chain_heads);
	map_free(&tree->frame_ids);
}

size_t stack_tree_get_memory_usage(const struct stack_tree *tree)
{
	return tree->nodes.count * sizeof(struct stack_node) +
	       (tree->chain_heads.capacity + tree->frame_ids.capacity) * sizeof(struct map_slot);
}

static bool node_matches(const struct stack_tree *tree, size_t node, uint32_t parent,
			 uint64_t frame)
{
	return tree->nodes.items[node].frame == frame && tree->nodes.items[node].parent == parent;
}

long stack_tree_intern_node(struct stack_tree *tree, uint32_t parent, uint64_t frame)
{
	if (!tree->nodes.count && !array_add(&tree->nodes))
		return -ENOMEM;
	size_t node = tree->nodes.count;
	bool extends_chain = parent + 1 == node;
	if (!extends_chain && node_matches(tree, parent + 1, parent, frame))
		return parent + 1;

	uint64_t key = map_mix_hash(frame, parent);
	for (uint64_t candidate; !extends_chain && (candidate = map_get(&tree->chain_heads, key));
	     key++)
		if (node_matches(tree, candidate, parent, frame))
			return candidate;

	if (node >= STACK_NODES_MAX)
		return -EOVERFLOW;
	if (!array_reserve(&tree->nodes, node + 1) ||
	    (!extends_chain && !map_put(&tree->chain_heads, key, node)))
		return -ENOMEM;
	tree->nodes.items[tree->nodes.count++] = (struct stack_node){ frame, parent };
	return node;
}

/* Encode @frame into @columns. Returns its id, or 0 when out of memory. */
static uint32_t encode_frame(struct stack_tree *tree, struct successor_list *successors,
			     uint64_t frame, struct buffer *columns)
{
	uint32_t frame_id = map_get(&tree->frame_ids, frame);
	size_t rank = 0;
	while (rank < SUCCESSORS_MAX && (!frame_id || successors->frame_ids[rank] != frame_id))
		rank++;

	if (rank < SUCCESSORS_MAX) {
		buffer_add_u8(&columns[RANKS], RANK_FIRST + rank);
	} else if (frame_id) {
		buffer_add_u8(&columns[RANKS], RANK_BY_ID);
		buffer_add_uleb(&columns[FRAME_IDS], frame_id);
	} else {
		frame_id = tree->frame_ids.count + 1;
		if (!map_put(&tree->frame_ids, frame, frame_id))
			return 0;
		buffer_add_u8(&columns[RANKS], RANK_NEW);
		buffer_add_uleb(&columns[IMAGES], frame >> FRAME_OFFSET_BITS);
		buffer_add_uleb(&columns[OFFSETS], frame_get_offset(frame));
	}
	move_to_front(successors, rank, frame_id);
	return frame_id;
}

void stack_tree_encode(struct stack_tree *tree, struct block *block)
{
	size_t node = tree->encoded_node_count + 1, end = MAX(tree->nodes.count, node);
	*block = (struct block){ .kind = FILE_STACKS, .first = node, .count = end - node };
	tree->encoded_node_count = end - 1;
	buffer_add_uleb(&block->columns[FRAME_IDS], tree->frame_ids.count);

	cleanup(array_free) struct frame_model model = {};
	const struct stack_node *nodes = tree->nodes.items;
	while (node < end) {
		size_t length = 1;
		while (node + length < end && nodes[node + length].parent == node + length - 1)
			length++;
		buffer_add_uleb(&block->columns[PARENTS], node - nodes[node].parent);
		buffer_add_uleb(&block->columns[LENGTHS], length);

		for (uint32_t frame_id = 0; length; length--, node++) {
			struct successor_list *successors = get_successors(&model, frame_id);
			frame_id = successors ? encode_frame(tree, successors, nodes[node].frame,
							     block->columns)
					      : 0;
			block->columns[RANKS].failed |= !frame_id;
		}
	}
}

void stack_tree_encode_copy(struct stack_tree *tree, struct block *block)
{
	size_t encoded_node_count = tree->encoded_node_count, frame_count = tree->frame_ids.count;
	stack_tree_encode(tree, block);
	tree->encoded_node_count = encoded_node_count;
	for (size_t node = encoded_node_count + 1; node < tree->nodes.count; node++)
		if (map_get(&tree->frame_ids, tree->nodes.items[node].frame) > frame_count)
			map_remove(&tree->frame_ids, tree->nodes.items[node].frame);
}

struct tree_decoder {
	struct stack_node *nodes;
	uint32_t node_count, image_count;
	struct stack_tree_position *position;
	struct frame_model model;
	struct cursor *columns;
};

static void tree_decoder_free(struct tree_decoder *decoder)
{
	array_free(&decoder->model);
}

/* Decode the successor of the frame with id @previous. Returns its id or -errno. */
static long decode_frame(struct tree_decoder *decoder, uint32_t previous)
{
	struct cursor *columns = decoder->columns;
	struct successor_list *successors = get_successors(&decoder->model, previous);
	if (!successors)
		return -ENOMEM;

	uint8_t code = cursor_read_u8(&columns[RANKS]);
	size_t rank = code >= RANK_FIRST ? (size_t)code - RANK_FIRST : SUCCESSORS_MAX;
	uint64_t frame_id = decoder->position->frames.count;
	if (code == RANK_NEW) {
		uint64_t frame = cursor_read_uleb(&columns[IMAGES]) << FRAME_OFFSET_BITS;
		frame |= cursor_read_uleb(&columns[OFFSETS]) & FRAME_OFFSET_MASK;
		if (columns[RANKS].failed || columns[OFFSETS].failed ||
		    frame_get_image(frame) >= decoder->image_count)
			return -EBADMSG;
		if (!array_push(&decoder->position->frames, frame))
			return -ENOMEM;
	} else if (code == RANK_BY_ID) {
		frame_id = cursor_read_uleb(&columns[FRAME_IDS]);
	} else if (rank < SUCCESSORS_MAX) {
		frame_id = successors->frame_ids[rank];
	}
	if (!frame_id || frame_id >= decoder->position->frames.count)
		return -EBADMSG;
	move_to_front(successors, rank, frame_id);
	return frame_id;
}

static int decode_block(struct tree_decoder *decoder, uint64_t node, uint64_t end)
{
	/* Reserve the ids of frames that were introduced in a lost block. */
	uint64_t frame_count = cursor_read_uleb(&decoder->columns[FRAME_IDS]);
	if (frame_count >= node || frame_count + 1 < decoder->position->frames.count)
		return -EBADMSG;
	while (decoder->position->frames.count <= frame_count)
		if (!array_push(&decoder->position->frames, STACK_NODE_LOST))
			return -ENOMEM;
	decoder->model.entries.count = 0;

	while (node < end) {
		uint64_t distance = cursor_read_uleb(&decoder->columns[PARENTS]);
		uint64_t length = cursor_read_uleb(&decoder->columns[LENGTHS]);
		if (distance - 1 >= node || length - 1 >= end - node)
			return -EBADMSG;
		uint32_t parent = node - distance;
		for (long frame_id = 0; length; length--, parent = node++) {
			if ((frame_id = decode_frame(decoder, frame_id)) < 0)
				return frame_id;
			if (decoder->nodes[parent].frame != STACK_NODE_LOST)
				decoder->nodes[node] = (struct stack_node){
					decoder->position->frames.items[frame_id], parent
				};
		}
	}
	return 0;
}

int stack_tree_resume_decoding(struct block_reader *reader, struct stack_tree_position *position,
			       struct stack_node *nodes, uint32_t node_count, uint32_t image_count)
{
	cleanup(tree_decoder_free) struct tree_decoder decoder = { .nodes = nodes,
								   .node_count = node_count,
								   .image_count = image_count,
								   .position = position,
								   .columns = reader->columns };
	for (uint32_t node = position->last_node + 1; node < node_count; node++)
		nodes[node].frame = STACK_NODE_LOST;

	while (block_read_next(reader)) {
		int ret = block_decode_columns(reader);
		if (ret == 0) {
			bool is_in_range = reader->first > position->last_node &&
					   reader->first <= node_count &&
					   reader->count <= node_count - reader->first;
			if (is_in_range)
				position->last_node = reader->first + reader->count - 1;
			ret = is_in_range ? decode_block(&decoder, reader->first,
							 position->last_node + 1)
					  : -EBADMSG;
			reader->damaged_block_count += ret == -EBADMSG;
		}
		if (ret == -ENOMEM)
			return ret;
	}
	return 0;
}

int stack_tree_decode(struct block_reader *reader, struct stack_node *nodes, uint32_t node_count,
		      uint32_t image_count)
{
	struct stack_tree_position position = {};
	int ret = stack_tree_resume_decoding(reader, &position, nodes, node_count, image_count);
	array_free(&position.frames);
	return ret;
}
