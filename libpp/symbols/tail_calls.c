/*
 * Functions and their tail jumps form a graph. A call instruction gives the source node, and the
 * next frame gives the destination. The functions on every path between the two must have been
 * executed. A jump with an unknown target is assumed to be able to reach the destination directly.
 */
#include "libpp/symbols/tail_calls.h"

#include "libpp/symbols/jumps.h"
#include "libpp/symbols/worker_request.h"
#include "libutil/error.h"

/* Maximum number of request passes. Each pass can resolve one more PLT stub. */
#define PASSES_MAX 6
#define VISITED_MAX 512 /* maximum number of functions in one search */

static const struct request_type jumps_request = { .name = "jumps" };

/* A value of symtab->jumps. For a call or export key, it has exactly one jump. */
struct function {
	struct symtab *symtab;
	uint64_t start;
	size_t jump_count;
	struct jump jumps[];
};

/* Sentinels for a key that is queued for a request, and for a key without a response. */
static const struct function pending_sentinel, missing_sentinel;

struct key_batch {
	struct symtab *symtab;
	ARRAY(uint64_t) keys;
};

struct search {
	struct map pending_batches; /* struct key_batch to request next, by symbol table */
	bool can_request, is_incomplete, failed;
	struct code_location destination; /* the start of the next frame's function */
	bool follows_stubs;
	/* The functions visited by the latest search, each with the index of its predecessor. */
	struct {
		const struct function *function;
		size_t parent_index;
	} visited[VISITED_MAX];
	size_t visited_count;
};

static int parse_function(struct symtab *symtab, uint64_t key, size_t jump_count, struct cursor *in)
{
	if (jump_count > cursor_get_remaining(in))
		cursor_set_failed(in);
	if (in->failed)
		return 0;
	autofree struct function *function =
		malloc(sizeof(*function) + jump_count * sizeof(struct jump));
	if (!function)
		return -ENOMEM;
	*function = (struct function){ symtab, key & FRAME_OFFSET_MASK, jump_count };
	for (struct jump *jump = function->jumps; jump < function->jumps + jump_count; jump++) {
		jump->kind = cursor_read_u8(in);
		jump->offset = cursor_read_uleb(in) & FRAME_OFFSET_MASK;
		jump->target = cursor_read_uleb(in) & FRAME_OFFSET_MASK;
		jump->import_key = jump->kind == JUMP_STUB ? cursor_read_u64(in) : 0;
		/* Reject other key types, which could resolve to a function with no jumps. */
		if (jump->import_key && (jump->import_key & ~JUMPS_VALUE_MASK) != JUMPS_EXPORT)
			cursor_set_failed(in);
	}
	const struct function *cached = map_get_pointer(&symtab->jumps, key);
	if (in->failed || (cached && cached->symtab))
		return 0;
	cached = symtab_take_ownership(symtab, take_ptr(&function));
	return cached && map_put_pointer(&symtab->jumps, key, cached) ? 0 : -ENOMEM;
}

static int parse_jumps(struct worker_response *response, void *context)
{
	struct cursor *in = &response->record;
	bool is_entry = (response->key & ~JUMPS_VALUE_MASK) == JUMPS_ENTRY;
	int ret = is_entry ? 0 : parse_function(context, response->key, 1, in);
	while (ret == 0 && cursor_get_remaining(in)) {
		uint64_t start = cursor_read_uleb(in) & FRAME_OFFSET_MASK;
		ret = parse_function(context, JUMPS_ENTRY | start, cursor_read_uleb(in), in);
	}
	return ret;
}

/* Send one request for the queued keys of each symbol table. */
static void send_requests(struct search *search)
{
	map_for_each(table, &search->pending_batches) {
		struct key_batch *batch = table->pointer;
		struct symtab *symtab = batch->symtab;
		search->failed = search->failed ||
				 worker_request_keys(symtab, &jumps_request, batch->keys.items,
						     batch->keys.count, parse_jumps, symtab) < 0;
		array_for_each(key, &batch->keys)
			if (map_get_pointer(&symtab->jumps, *key) == &pending_sentinel)
				map_put_pointer(&symtab->jumps, *key, &missing_sentinel);
		array_free(&batch->keys);
	}
	map_free_pointers(&search->pending_batches);
}

static bool queue_key(struct search *search, struct symtab *symtab, uint64_t key)
{
	struct key_batch *batch = map_get_pointer(&search->pending_batches, (uintptr_t)symtab);
	if (!batch) {
		batch = calloc(1, sizeof(*batch));
		if (!batch ||
		    !map_put_pointer(&search->pending_batches, (uintptr_t)symtab, batch)) {
			free(batch);
			return false;
		}
		batch->symtab = symtab;
	}
	return array_push(&batch->keys, key) &&
	       map_put_pointer(&symtab->jumps, key, &pending_sentinel);
}

/* Return the response for @key, or NULL if it is missing or pending. Queues a new @key. */
static const struct function *find_or_queue_key(struct search *search, struct symtab *symtab,
						uint64_t key)
{
	const struct function *function = map_get_pointer(&symtab->jumps, key);
	if (!function && search->can_request) {
		search->failed |= !queue_key(search, symtab, key);
		function = &pending_sentinel;
	}
	search->is_incomplete |= function == &pending_sentinel;
	return function && function->symtab ? function : NULL;
}

static bool is_destination(const struct search *search, const struct symtab *symtab, uint64_t start)
{
	return symtab == search->destination.symtab && start == search->destination.offset;
}

enum reachability {
	REACHES_NOTHING,
	REACHES_OTHER_FUNCTION, /* a function other than the destination */
	REACHES_UNKNOWN,
	REACHES_DESTINATION
};

/*
 * Classify the target of @jump, and set *@next for REACHES_OTHER_FUNCTION. Imports are resolved
 * only in the destination's image, because the process's other images and their load order were not
 * recorded.
 */
static enum reachability follow_jump(struct search *search, struct symtab *symtab,
				     const struct jump *jump, const struct function **next)
{
	if (jump->kind == JUMP_PART)
		return REACHES_NOTHING;
	if (jump->kind == JUMP_STUB && !is_destination(search, symtab, jump->target)) {
		symtab = search->destination.symtab;
		const struct function *export =
			jump->import_key && search->follows_stubs
				? find_or_queue_key(search, symtab, jump->import_key)
				: NULL;
		if (!export || export->jumps->kind != JUMP_FUNCTION)
			return REACHES_UNKNOWN;
		jump = export->jumps;
	}
	if (jump->kind != JUMP_FUNCTION && jump->kind != JUMP_STUB)
		return REACHES_UNKNOWN;
	if (is_destination(search, symtab, jump->target))
		return REACHES_DESTINATION;
	*next = find_or_queue_key(search, symtab, JUMPS_ENTRY | jump->target);
	if (!*next)
		return REACHES_UNKNOWN;
	for (size_t i = 0; i < (*next)->jump_count; i++)
		if ((*next)->jumps[i].kind == JUMP_PART &&
		    is_destination(search, symtab, (*next)->jumps[i].target))
			return REACHES_DESTINATION;
	return REACHES_OTHER_FUNCTION;
}

static enum reachability visit_jump(struct search *search, struct symtab *symtab,
				    const struct jump *jump, size_t parent_index,
				    const struct function *excluded)
{
	const struct function *next;
	enum reachability result = follow_jump(search, symtab, jump, &next);
	if (result != REACHES_OTHER_FUNCTION)
		return result;
	for (size_t i = 0; i < search->visited_count; i++)
		if (search->visited[i].function == next)
			return REACHES_NOTHING;
	if (next == excluded)
		return REACHES_NOTHING;
	if (search->visited_count == VISITED_MAX)
		return REACHES_UNKNOWN;
	search->visited[search->visited_count].function = next;
	search->visited[search->visited_count++].parent_index = parent_index;
	return REACHES_NOTHING;
}

/*
 * Return the highest reachability of any path from @jump that avoids @excluded. Sets *@last_index
 * to the index in ->visited of the path's last function, or to SIZE_MAX if it has none.
 */
static enum reachability search_paths(struct search *search, struct symtab *symtab,
				      const struct jump *jump, const struct function *excluded,
				      size_t *last_index)
{
	search->visited_count = 0;
	*last_index = SIZE_MAX;
	enum reachability best = visit_jump(search, symtab, jump, SIZE_MAX, excluded);
	for (size_t i = 0; i < search->visited_count; i++) {
		const struct function *function = search->visited[i].function;
		for (size_t j = 0; j < function->jump_count; j++) {
			enum reachability result = visit_jump(search, function->symtab,
							      &function->jumps[j], i, excluded);
			if (result > best) {
				best = result;
				*last_index = i;
			}
		}
	}
	return best;
}

/*
 * Return the location of the only jump by which @function can reach the destination, or the start
 * of @function if that jump is ambiguous.
 */
static struct tail_call find_exit_jump(struct search *search, const struct function *function)
{
	struct tail_call ambiguous = { { function->symtab, function->start }, .is_at_jump = false };
	struct tail_call found = ambiguous;
	for (size_t i = 0, last_index; i < function->jump_count; i++) {
		const struct jump *jump = &function->jumps[i];
		if (search_paths(search, function->symtab, jump, function, &last_index) ==
		    REACHES_NOTHING)
			continue;
		/* A jump in an unnamed range would be symbolized as a different function. */
		struct index_symbol symbol;
		if (found.is_at_jump || jump->offset == JUMP_OFFSET_UNKNOWN ||
		    !symbol_index_find_function(function->symtab->index, jump->offset, &symbol) ||
		    symbol.start != function->start)
			return ambiguous;
		found.location.offset = jump->offset;
		found.is_at_jump = true;
	}
	return found;
}

static bool has_code(const struct symtab *symtab)
{
	return symtab->index &&
	       (symtab->build.info.kind == IMAGE_ELF || symtab->build.info.kind == IMAGE_VDSO);
}

/* Compute the tail calls of @edge. Sets ->is_incomplete if more responses are required. */
static void resolve_edge(struct search *search, struct call_edge *edge)
{
	struct symtab *symtab = edge->caller.symtab;
	if (!has_code(symtab) || !has_code(edge->callee.symtab))
		return;
	const struct function *call =
		find_or_queue_key(search, symtab, JUMPS_CALL | edge->caller.offset);
	struct index_symbol callee;
	if (!call ||
	    !symbol_index_find_function(edge->callee.symtab->index, edge->callee.offset, &callee))
		return;
	search->destination = (struct code_location){ edge->callee.symtab, callee.start };

	/*
	 * A PLT stub may resolve to the dynamic loader or to another definition, so follow stubs
	 * only if a path through them reaches the destination.
	 */
	size_t last_index;
	search->follows_stubs = true;
	enum reachability result = search_paths(search, symtab, call->jumps, NULL, &last_index);
	if (search->is_incomplete)
		return;
	if (result != REACHES_DESTINATION) {
		search->follows_stubs = false;
		search_paths(search, symtab, call->jumps, NULL, &last_index);
	}

	const struct function *path[VISITED_MAX];
	size_t length = 0;
	for (; last_index != SIZE_MAX; last_index = search->visited[last_index].parent_index)
		path[length++] = search->visited[last_index].function;
	if (!length)
		return;
	struct tail_call *tail_calls =
		symtab_take_ownership(symtab, calloc(length, sizeof(*tail_calls)));
	search->failed |= !tail_calls;
	edge->tail_calls = tail_calls;
	while (tail_calls && length--)
		if (search_paths(search, symtab, call->jumps, path[length], &last_index) ==
		    REACHES_NOTHING)
			tail_calls[edge->tail_call_count++] = find_exit_jump(search, path[length]);
}

int tail_calls_resolve(struct call_edge *edges, size_t edge_count, struct error *err)
{
	autofree bool *done = calloc(edge_count + 1, sizeof(*done));
	struct search search = { .failed = !done };
	for (int pass = 0; pass <= PASSES_MAX && !search.failed; pass++) {
		search.can_request = pass < PASSES_MAX;
		for (size_t i = 0; i < edge_count; i++) {
			if (done[i])
				continue;
			search.is_incomplete = false;
			edges[i].tail_call_count = 0;
			resolve_edge(&search, &edges[i]);
			done[i] = !search.is_incomplete;
		}
		if (!search.pending_batches.count)
			break;
		send_requests(&search);
	}
	return search.failed ? error_no_memory(err) : 0;
}
