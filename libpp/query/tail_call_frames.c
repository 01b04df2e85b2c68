/* Reconstruction of the frames that tail calls removed from the stacks of a batch. */
#include "libpp/query/symbolization_batch.h"
#include "libpp/symbols/tail_calls.h"
#include "libutil/error.h"

struct tail_call_builder {
	struct symbolization_batch *batch;
	ARRAY(struct call_edge) edges;
	/* Maps the frame indexes of a caller and a callee to an index in ->edges, plus 1. */
	struct map edge_indexes;
	/* For each node and then each row: its index in ->edges plus 1, or 0 if it has no edge. */
	ARRAY(uint32_t) node_edges;
	ARRAY(struct batch_node) old_nodes; /* The batch's nodes before the insertion. */
	ARRAY(uint32_t) new_indexes;	    /* The new index of each old node. */
};

static void builder_free(struct tail_call_builder *builder)
{
	array_free(&builder->edges);
	map_free(&builder->edge_indexes);
	array_free(&builder->node_edges);
	array_free(&builder->old_nodes);
	array_free(&builder->new_indexes);
}

static struct code_location get_code_location(const struct symbolization_batch *batch,
					      const struct batch_frame *unique_frame)
{
	return (struct code_location){ batch->images.items[unique_frame->image].symtab,
				       frame_get_offset(unique_frame->frame) };
}

/* Record the call from @node to the frame @callee_index. Returns false when out of memory. */
static bool add_call_edge(struct tail_call_builder *builder, uint32_t node, uint32_t callee_index)
{
	const struct symbolization_batch *batch = builder->batch;
	if (!node)
		return array_push(&builder->node_edges, 0);
	uint32_t caller_index = batch->nodes.items[node - 1].frame_index;
	const struct batch_frame *caller = &batch->unique_frames.items[caller_index];
	const struct batch_frame *callee = &batch->unique_frames.items[callee_index];
	/* Tail calls next to hidden interpreter-internal frames are also interpreter-internal. */
	uint64_t hidden_flags = batch->options->native ? 0 : FRAME_INTERPRETER_INTERNAL;
	if ((caller->frame & FRAME_INTERRUPTED) || ((caller->frame | callee->frame) & hidden_flags))
		return array_push(&builder->node_edges, 0);

	uint64_t key = (uint64_t)caller_index << 32 | callee_index,
		 cached = map_get(&builder->edge_indexes, key);
	struct call_edge edge = { .caller = get_code_location(batch, caller),
				  .callee = get_code_location(batch, callee) };
	if (!cached && (!array_push(&builder->edges, edge) ||
			!map_put(&builder->edge_indexes, key, builder->edges.count)))
		return false;
	return array_push(&builder->node_edges, cached ?: builder->edges.count);
}

/*
 * Insert nodes for the tail calls of the edge @edge_number, and change *@node from its old index to
 * the new parent of the frame @callee_index. Returns false when out of memory.
 */
static bool insert_tail_call_nodes(struct tail_call_builder *builder, uint32_t edge_number,
				   uint32_t *node, uint32_t callee_index)
{
	struct symbolization_batch *batch = builder->batch;
	uint32_t old_index = *node;
	*node = builder->new_indexes.items[old_index];
	const struct call_edge *edge = edge_number ? &builder->edges.items[edge_number - 1] : NULL;
	for (size_t i = 0; edge && i < edge->tail_call_count; i++) {
		const struct tail_call *call = &edge->tail_calls[i];
		uint32_t same_image_frame =
			call->location.symtab == edge->caller.symtab
				? builder->old_nodes.items[old_index - 1].frame_index
				: callee_index;
		long frame_index = symbolization_batch_add_frame(
			batch, batch->unique_frames.items[same_image_frame].image,
			call->location.offset | BATCH_FRAME_TAIL_CALL |
				(call->is_at_jump ? 0 : BATCH_FRAME_NO_LINE));
		if (frame_index < 0 ||
		    !array_push(&batch->nodes, (struct batch_node){ *node, frame_index }))
			return false;
		*node = batch->nodes.count;
	}
	return true;
}

static bool rebuild_nodes(struct tail_call_builder *builder)
{
	struct symbolization_batch *batch = builder->batch;
	memcpy(&builder->old_nodes, &batch->nodes, sizeof(builder->old_nodes));
	memset(&batch->nodes, 0, sizeof(batch->nodes));
	if (!array_push(&builder->new_indexes, 0))
		return false;
	const uint32_t *edge_number = builder->node_edges.items;
	array_for_each(old_node, &builder->old_nodes) {
		struct batch_node node = *old_node;
		if (!insert_tail_call_nodes(builder, *edge_number++, &node.parent,
					    node.frame_index) ||
		    !array_push(&batch->nodes, node) ||
		    !array_push(&builder->new_indexes, batch->nodes.count))
			return false;
	}
	array_for_each(row, &batch->rows)
		if (!insert_tail_call_nodes(builder, *edge_number++, &row->sample.node, row->leaf))
			return false;
	array_for_each(item, &batch->waits) {
		item->wait.stack = builder->new_indexes.items[item->wait.stack];
		item->wait.waker_stack = builder->new_indexes.items[item->wait.waker_stack];
	}
	array_for_each(row, &batch->memory_rows.entries)
		row->stack = builder->new_indexes.items[row->stack];
	return true;
}

static bool needs_only_states(const struct symbolization_batch *batch)
{
	return batch->options->tasks_only && !(batch->needs & NEED_STACKS) &&
	       !spec_has_application_tag(batch->spec) &&
	       !spec_has_tag(batch->spec, TAG_LIB_IMAGE) && !batch->options->exclude_dependent;
}

/*
 * Return whether each node is in the stack of a wait whose state a restored frame can decide, in an
 * array that the caller frees; or NULL when out of memory. A thread can be preempted at any
 * instruction, so the other stacks would keep needing new requests to the symbol worker.
 */
static bool *find_blocking_nodes(const struct symbolization_batch *batch)
{
	bool *is_blocking = calloc(batch->nodes.count + 1, sizeof(*is_blocking));
	if (!is_blocking)
		return NULL;
	array_for_each(item, &batch->waits)
		is_blocking[item->wait.stack] |=
			item->wait.kind != WAIT_RUNNABLE && item->wait.kind != WAIT_THROTTLED;
	for (size_t node = batch->nodes.count; node; node--)
		is_blocking[batch->nodes.items[node - 1].parent] |= is_blocking[node];
	return is_blocking;
}

int symbolization_batch_add_tail_calls(struct symbolization_batch *batch, struct error *err)
{
	cleanup(builder_free) struct tail_call_builder builder = { .batch = batch };
	autofree bool *is_needed = NULL;
	if (needs_only_states(batch) && !(is_needed = find_blocking_nodes(batch)))
		return error_no_memory(err);
	array_for_each(node, &batch->nodes) {
		bool is_skipped = is_needed && !is_needed[node - batch->nodes.items + 1];
		if (!add_call_edge(&builder, is_skipped ? 0 : node->parent, node->frame_index))
			return error_no_memory(err);
	}
	array_for_each(row, &batch->rows)
		if (!add_call_edge(&builder, row->sample.node, row->leaf))
			return error_no_memory(err);
	if (!builder.edges.count)
		return 0;
	int ret = tail_calls_resolve(builder.edges.items, builder.edges.count, err);
	return ret < 0 || rebuild_nodes(&builder) ? ret : error_no_memory(err);
}
