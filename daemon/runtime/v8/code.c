#include "daemon/runtime/v8/code.h"

#include "daemon/runtime/reader.h"

#define CACHE_SIZE_LIMIT (8 << 20)
#define FAST_POLL_PERIOD_NS NSEC_PER_SEC
#define FEEDBACK_VECTOR_SHARED_INFO 24
#define PAGE_BYTES 4096

static void free_code(struct v8_code *code)
{
	free(code->code_hashes);
	free(code->table);
	array_free(&code->calls);
	array_free(&code->inlinings);
	free(code);
}

/* The lookup caches are cheap to rebuild. */
static void clear_lookup_caches(struct v8_code_cache *cache)
{
	map_free(&cache->position_cache);
	map_free(&cache->epilogue_cache);
	map_free(&cache->empty_page_cache);
}

static void clear_code_cache(struct v8_code_cache *cache)
{
	clear_lookup_caches(cache);
	array_for_each(code, &cache->entries)
		free_code(*code);
	array_free(&cache->entries);
	map_free(&cache->bytecodes);
	array_free(&cache->machine_code);
	cache->memory_usage = 0;
}

void v8_code_cache_free(struct v8_code_cache *cache)
{
	clear_code_cache(cache);
	map_free(&cache->heap.types);
	v8_functions_free(&cache->functions);
}

size_t v8_code_cache_get_memory_usage(const struct v8_code_cache *cache)
{
	return cache->memory_usage + cache->functions.memory_usage +
	       cache->functions.scripts.memory_usage +
	       map_get_memory_usage(&cache->position_cache) +
	       map_get_memory_usage(&cache->epilogue_cache) +
	       map_get_memory_usage(&cache->empty_page_cache);
}

static int64_t get_cycle_time(const struct v8_code_cache *cache)
{
	return reader_get_time_ns(cache->heap.process);
}

void v8_code_cache_begin_sample(struct v8_code_cache *cache)
{
	struct process *process = cache->heap.process;
	struct v8_functions *functions = &cache->functions;
	if (cache->poll_cycle != reader_get_poll_cycle(process))
		v8_functions_expire_liveness(functions);
	cache->poll_cycle = reader_get_poll_cycle(process);
	/* Recently loaded scripts, and their process, may be short-lived, so poll faster. */
	if (reader_get_time_ns(process) - functions->scripts.newest_script_ns < FAST_POLL_PERIOD_NS)
		reader_request_fast_poll(process);

	size_t lookup_count = cache->position_cache.count + cache->epilogue_cache.count +
			      cache->empty_page_cache.count;
	size_t name_bytes = functions->memory_usage + functions->scripts.memory_usage;
	if (name_bytes > CACHE_SIZE_LIMIT * 3 / 4)
		v8_code_cache_free(cache);
	else if (name_bytes + cache->memory_usage > CACHE_SIZE_LIMIT)
		clear_code_cache(cache);
	else if (lookup_count * sizeof(struct map_slot) > CACHE_SIZE_LIMIT / 16)
		clear_lookup_caches(cache);
}

uint64_t v8_closure_read_shared_info(struct v8_code_cache *cache, uint64_t closure)
{
	return v8_heap_read_field(&cache->heap, closure, cache->heap.build->layout->closure_shared);
}

static struct v8_function *find_function(struct v8_code_cache *cache, uint64_t shared)
{
	return v8_function_find(&cache->functions, &cache->heap, shared);
}

static struct v8_function *find_function_by_identity(struct v8_code_cache *cache,
						     const struct v8_frame_context *context)
{
	return v8_function_find_by_identity(&cache->functions, &cache->heap, &context->identity);
}

/*
 * Return whether the header is unchanged, i.e. no garbage collection affected @code while its
 * tables were read.
 */
static bool is_header_unchanged(struct v8_code_cache *cache, const struct v8_code *code)
{
	const struct v8_code_header *header = &code->header;
	struct v8_code_header current;
	if (header->kind == V8_BYTECODE
		    ? !v8_code_header_read_bytecode(&cache->heap, header->object, header->shared,
						    &current)
		    : !v8_code_header_read(&cache->heap, header->object, &current))
		return false;
	if (current.identity_hash != header->identity_hash ||
	    current.positions != header->positions || current.literals != header->literals ||
	    current.inlinings != header->inlinings)
		return false;
	if (!code->function)
		return true;
	v8_functions_expire_liveness(&cache->functions);
	return find_function(cache, current.shared) == code->function;
}

static struct v8_code *read_code(struct v8_code_cache *cache, const struct v8_code_header *header,
				 struct v8_function *function)
{
	struct v8_code *code = calloc(1, sizeof(*code));
	if (!code)
		return NULL;
	*code = (struct v8_code){ .function = function,
				  .serial = cache->entries.count,
				  .header = *header,
				  .last_verified_ns = get_cycle_time(cache) };
	/*
	 * Use the current time: in a slow poll cycle, the code may have changed since the cycle
	 * began.
	 */
	code->first_seen_ns = units_get_time_ns(CLOCK_MONOTONIC);
	if (!v8_code_read_tables(cache, code) || !is_header_unchanged(cache, code) ||
	    !array_push(&cache->entries, code)) {
		free_code(code);
		return NULL;
	}
	cache->memory_usage +=
		sizeof(*code) + 3 * sizeof(struct map_slot) + code->table_size +
		(code->code_hashes ? header->size / V8_CODE_BLOCK_SIZE * sizeof(*code->code_hashes)
				   : 0) +
		code->calls.capacity * sizeof(struct v8_call_site) +
		code->inlinings.capacity * sizeof(struct v8_inlining);
	return code;
}

/*
 * Check for a frame without an identity, whose code was first observed after the sample. Only a
 * similar function from a newer script can reuse the addresses of both a function's code and its
 * closure.
 */
static bool script_predates_sample(const struct v8_code *code,
				   const struct v8_frame_context *context)
{
	return code->function->script->first_seen_ns < context->time;
}

static struct v8_code *add_bytecode(struct v8_code_cache *cache, uint64_t pointer, uint64_t shared,
				    struct v8_function *function)
{
	struct v8_code_header header;
	if (!v8_code_header_read_bytecode(&cache->heap, pointer, shared, &header))
		return NULL;
	struct v8_code *code = read_code(cache, &header, function);
	if (code)
		map_put_pointer(&cache->bytecodes, pointer, code);
	return code;
}

/* Read the current bytecode at @pointer. Returns NULL unless it belongs to @shared. */
static struct v8_code *read_current_bytecode(struct v8_code_cache *cache, uint64_t pointer,
					     uint64_t shared)
{
	struct v8_function *function = v8_shared_info_has_bytecode(&cache->heap, shared, pointer)
					       ? find_function(cache, shared)
					       : NULL;
	if (!function)
		return NULL;
	struct v8_code *code = map_get_pointer(&cache->bytecodes, pointer);
	if (code && code->function == function) {
		code->header.shared = shared;
		code->last_verified_ns = get_cycle_time(cache);
		return code;
	}
	return add_bytecode(cache, pointer, shared, function);
}

static const struct v8_code *find_bytecode_by_identity(struct v8_code_cache *cache,
						       const struct v8_frame_context *context)
{
	struct v8_function *function = find_function_by_identity(cache, context);
	struct v8_code *code = map_get_pointer(&cache->bytecodes, context->bytecode);
	if (code && code->function == function)
		return code;
	return function && v8_shared_info_has_bytecode(&cache->heap, context->identity.shared_info,
						       context->bytecode)
		       ? add_bytecode(cache, context->bytecode, context->identity.shared_info,
				      function)
		       : NULL;
}

/* The feedback vector may be missing and the closure is often short-lived, so try both. */
static const struct v8_code *find_bytecode_without_identity(struct v8_code_cache *cache,
							    const struct v8_frame_context *context)
{
	uint64_t pointer = context->bytecode;
	struct v8_code *code = map_get_pointer(&cache->bytecodes, pointer);
	if (code && code->last_verified_ns < context->time)
		code = read_current_bytecode(cache, pointer, code->header.shared);
	if (code && code->first_seen_ns < context->time)
		return code;
	code = read_current_bytecode(cache, pointer,
				     v8_heap_read_field(&cache->heap, context->feedback_vector,
							FEEDBACK_VECTOR_SHARED_INFO))
		       ?: read_current_bytecode(
				  cache, pointer,
				  v8_closure_read_shared_info(cache, context->closure));
	/* Poll faster while new code appears: new closures often live for only milliseconds. */
	reader_request_fast_poll(cache->heap.process);
	return code && (code->first_seen_ns < context->time ||
			script_predates_sample(code, context))
		       ? code
		       : NULL;
}

const struct v8_code *v8_code_find_bytecode(struct v8_code_cache *cache,
					    const struct v8_frame_context *context)
{
	if (!v8_is_pointer(context->bytecode))
		return NULL;
	return context->identity.function_id ? find_bytecode_by_identity(cache, context)
					     : find_bytecode_without_identity(cache, context);
}

static bool contains_pc(const struct v8_code_header *header, uint64_t pc)
{
	return pc - header->start < header->size;
}

/* Return the index of the first machine code range that ends after @address. */
static size_t find_range_index(const struct v8_code_cache *cache, uint64_t address)
{
	return bisect(i, cache->machine_code.count, cache->machine_code.items[i].end <= address);
}

static struct v8_code *add_machine_code(struct v8_code_cache *cache,
					const struct v8_code_header *header)
{
	size_t range_count = cache->machine_code.count;
	struct v8_function *function = find_function(cache, header->shared);
	if ((header->kind == V8_OPTIMISED && !function) ||
	    !array_reserve(&cache->machine_code, range_count + 1))
		return NULL;
	struct v8_code *code = read_code(cache, header, function);
	if (!code)
		return NULL;
	struct v8_code_range *items = cache->machine_code.items;
	size_t first = find_range_index(cache, header->start), end = first;
	while (end < range_count && items[end].code->header.start < header->start + header->size)
		end++;
	memmove(items + first + 1, items + end, (range_count - end) * sizeof(*items));
	items[first] = (struct v8_code_range){ header->start + header->size, code };
	cache->machine_code.count = range_count + 1 - (end - first);
	return code;
}

static struct v8_code *find_cached_code(const struct v8_code_cache *cache, uint64_t pc)
{
	size_t index = find_range_index(cache, pc);
	struct v8_code *code =
		index < cache->machine_code.count ? cache->machine_code.items[index].code : NULL;
	return code && contains_pc(&code->header, pc) ? code : NULL;
}

/*
 * Return the machine code that is at @pc at some time after the sample. It may still be @code, but
 * re-reading that object would not prove it: a dead object can stay readable after its instructions
 * were overwritten.
 */
static struct v8_code *read_current_code(struct v8_code_cache *cache, struct v8_code *code,
					 uint64_t pc, uint64_t mapping_start, int64_t time)
{
	if (code && time <= code->last_verified_ns)
		return code;
	if (time <= (int64_t)map_get(&cache->empty_page_cache, pc / PAGE_BYTES))
		return NULL;
	uint64_t object = v8_code_header_find_object(&cache->heap, pc, mapping_start);
	if (!object)
		map_put(&cache->empty_page_cache, pc / PAGE_BYTES, get_cycle_time(cache) | 1);
	struct v8_code_header header;
	if (!v8_code_header_read(&cache->heap, object, &header) || !contains_pc(&header, pc))
		return NULL;
	if (!code || object != code->header.object ||
	    header.identity_hash != code->header.identity_hash ||
	    find_function(cache, header.shared) != code->function)
		return add_machine_code(cache, &header);
	code->last_verified_ns = get_cycle_time(cache);
	return code;
}

/* Return whether @code belongs to the function in the frame identity of @context. */
static bool matches_identity(struct v8_code_cache *cache, const struct v8_code *code,
			     const struct v8_frame_context *context)
{
	if (!context->identity.function_id)
		return false;
	if (code->header.kind == V8_BASELINE)
		return code->header.bytecode == context->bytecode;
	return code->function && code->function == find_function_by_identity(cache, context);
}

/* Validate code that was first observed after the sample and does not match a frame identity. */
static bool matches_frame(struct v8_code_cache *cache, const struct v8_code *code,
			  const struct v8_frame_context *context)
{
	reader_request_fast_poll(cache->heap.process);
	if (!code->function)
		return code->header.kind == V8_BASELINE || !context->closure;
	return !context->identity.function_id && script_predates_sample(code, context) &&
	       v8_closure_read_shared_info(cache, context->closure) == code->header.shared;
}

/*
 * The frame identity does not cover inlined functions: a recompiled function can have identical
 * instructions at the same address but different inlined callees.
 */
static bool are_inlinings_valid(struct v8_code_cache *cache, struct v8_code *code, int64_t time)
{
	struct v8_code_header header;
	if (code->inlinings.count && time > code->last_verified_ns &&
	    v8_code_header_read(&cache->heap, code->header.object, &header) &&
	    header.identity_hash == code->header.identity_hash)
		code->last_verified_ns = get_cycle_time(cache);
	return !code->inlinings.count || time <= code->last_verified_ns;
}

const struct v8_code *v8_code_find_machine_code(struct v8_code_cache *cache, uint64_t pc,
						uint64_t mapping_start,
						const struct v8_frame_context *context)
{
	uint32_t code_hash = context->identity.code_hash;
	struct v8_code *code = find_cached_code(cache, pc);
	if (code && code->was_sampled && code_hash &&
	    code->code_hashes[v8_code_get_hash_index(code, pc)] == code_hash &&
	    matches_identity(cache, code, context) &&
	    are_inlinings_valid(cache, code, context->time))
		return code;

	code = read_current_code(cache, code, pc, mapping_start, context->time);
	if (!code)
		return NULL;
	uint32_t *cached_hash = &code->code_hashes[v8_code_get_hash_index(code, pc)];
	if (context->time <= code->first_seen_ns &&
	    ((code_hash && code_hash != *cached_hash) ||
	     !(matches_identity(cache, code, context) || matches_frame(cache, code, context))))
		return NULL;
	/* Update the hash, because the garbage collector rewrites pointers embedded in the code. */
	*cached_hash = code_hash ?: *cached_hash;
	code->was_sampled = true;
	return code;
}
