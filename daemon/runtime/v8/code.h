/*
 * Per-process cache of bytecode and machine code by address, with their source lines. V8 gives no
 * notification when it frees or moves code, so an address alone does not identify code. Code is
 * attributed to a frame if it matches the frame identity captured by the BPF program, or if it was
 * observed at that address both before and after the sample.
 */
#ifndef V8_CODE_H
#define V8_CODE_H
#include "daemon/runtime/v8/code_header.h"
#include "daemon/runtime/v8/function.h"

/* A source line in a function, which may be inlined into another function. */
struct v8_source_position {
	struct v8_function *function;
	uint32_t line;
	uint32_t inlining; /* 1 + the index in the code's inlinings; 0 if not inlined. */
};

struct v8_inlining {
	struct v8_function *function;
	uint32_t caller_line, caller_inlining;
};

/* The source position of a call in Maglev code, whose position table is partial or missing. */
struct v8_call_site {
	uint32_t return_offset, deopt_exit_offset; /* Relative to the start of the code. */
	uint32_t line, inlining;
};

/* The fields that every frame accesses come first, for cache locality. */
struct v8_code {
	struct v8_function *function; /* Set for bytecode and optimised code. */
	uint32_t serial;
	/* Offset of the instruction that sets the frame pointer; 0 if there is none. */
	uint32_t frame_start;
	/* A sample was attributed to this code, so it was read while it was live. */
	bool was_sampled;
	/* Hashes of the machine code blocks, as the BPF program computes them. */
	uint32_t *code_hashes;
	struct v8_code_header header;

	int64_t first_seen_ns, last_verified_ns; /* When the code was first and last observed. */
	uint8_t *table;
	size_t table_size;
	/* For optimised code: the first offset that @table does not cover. */
	int64_t table_end;
	ARRAY(struct v8_call_site) calls;
	ARRAY(struct v8_inlining) inlinings;
};

/* @end is duplicated here so that a binary search accesses only one array. */
struct v8_code_range {
	uint64_t end;
	struct v8_code *code;
};

/* A zeroed cache with @heap initialized is empty. */
struct v8_code_cache {
	struct v8_heap heap;
	struct v8_functions functions;
	ARRAY(struct v8_code *) entries;	  /* Includes code that has been replaced. */
	struct map bytecodes;			  /* Keyed by tagged pointer. */
	ARRAY(struct v8_code_range) machine_code; /* Sorted by address. */
	struct map position_cache;		  /* Keyed by code serial and offset. */
	struct map epilogue_cache; /* Keyed likewise; 1 + whether the frame is torn down. */
	/* Page number -> time of the last search that found no code object. */
	struct map empty_page_cache;
	size_t memory_usage;
	uint64_t poll_cycle;
};

static inline size_t v8_code_get_hash_index(const struct v8_code *code, uint64_t pc)
{
	return (pc - v8_get_code_block_start(code->header.start)) / V8_CODE_BLOCK_SIZE;
}

/* The values from a sample that identify a frame's code. Unavailable values are 0. */
struct v8_frame_context {
	int64_t time;
	uint64_t closure, bytecode, feedback_vector;
	struct v8_frame_identity identity;
};

void v8_code_cache_free(struct v8_code_cache *cache);
size_t v8_code_cache_get_memory_usage(const struct v8_code_cache *cache);

/*
 * Call before each sample. If the cache exceeds its size limit, this invalidates all pointers
 * returned earlier.
 */
void v8_code_cache_begin_sample(struct v8_code_cache *cache);

/*
 * Return the machine code at @pc, in a mapping that starts at @mapping_start, or NULL if it cannot
 * be identified with certainty.
 */
const struct v8_code *v8_code_find_machine_code(struct v8_code_cache *cache, uint64_t pc,
						uint64_t mapping_start,
						const struct v8_frame_context *context);
/* Return the bytecode of @context, or NULL if it cannot be identified with certainty. */
const struct v8_code *v8_code_find_bytecode(struct v8_code_cache *cache,
					    const struct v8_frame_context *context);

/* Return the current SharedFunctionInfo pointer of @closure, without validation. */
uint64_t v8_closure_read_shared_info(struct v8_code_cache *cache, uint64_t closure);

/* Return the source position of @offset in @code, which is bytecode or optimised code. */
struct v8_source_position v8_code_get_position(struct v8_code_cache *cache,
					       const struct v8_code *code, int64_t offset);
/* Return the position of the call at which @position was inlined; zeroed if it was not inlined. */
struct v8_source_position v8_code_get_caller_position(const struct v8_code *code,
						      struct v8_source_position position);

/* Return the bytecode offset for @offset in the baseline @code, or -1 for the prologue. */
int64_t v8_code_get_bytecode_offset(struct v8_code_cache *cache, const struct v8_code *code,
				    uint32_t offset);

/* Return whether @offset in the machine code @code precedes frame setup or follows teardown. */
bool v8_code_is_outside_frame(struct v8_code_cache *cache, const struct v8_code *code,
			      uint32_t offset);

/* Read the tables of @code, whose header and function are set. Used only by code.c. */
bool v8_code_read_tables(struct v8_code_cache *cache, struct v8_code *code);

/* Fill in the calls of the Maglev @code and extend its inlinings. Used only by positions.c. */
bool v8_maglev_read_calls(struct v8_code_cache *cache, struct v8_code *code);

/*
 * Return the encoded source position for @offset in the position table @table, or 0 if there is
 * none.
 */
uint64_t v8_position_lookup(const struct v8_layout *layout, const uint8_t *table, size_t size,
			    int64_t offset);
/* Return the character offset in the script that @position encodes, or -1 if there is none. */
int64_t v8_position_get_script_offset(uint64_t position);

#endif
