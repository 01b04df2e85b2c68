/* Reads the tables that map code offsets to functions, source lines and frame states. */
#include "daemon/runtime/v8/code.h"
#include "daemon/runtime/v8/machine_code.h"
#include "libutil/cleanup.h"
#include "libutil/cursor.h"

#define INLININGS_MAX 4096
#define INLINING_RECORD_SIZE 16
#define POSITION_CACHED_FLAG (1ULL << 63)

/* A source position encodes a script offset and an inlining ID, each biased by 1. */
int64_t v8_position_get_script_offset(uint64_t position)
{
	return position & 1 ? -1 : (int64_t)(position >> 1 & 0x3fffffff) - 1;
}

static uint32_t get_inlining_id(uint64_t position)
{
	return position >> 31 & 0xffff;
}

static struct v8_source_position make_position(const struct v8_code *code, uint32_t inlining,
					       uint32_t line)
{
	if (inlining > code->inlinings.count)
		return (struct v8_source_position){};
	return (struct v8_source_position){ inlining ? code->inlinings.items[inlining - 1].function
						     : code->function,
					    line, inlining };
}

/* Each record contains the position of the call and the callee's index in the literal array. */
static bool read_inlinings(struct v8_code_cache *cache, struct v8_code *code)
{
	struct v8_heap *heap = &cache->heap;
	cleanup(buffer_free) struct buffer records = {};
	struct v8_object literals;
	if (!v8_heap_read_byte_array(heap, code->header.inlinings, &records) ||
	    records.size > (size_t)INLININGS_MAX * INLINING_RECORD_SIZE ||
	    (records.size && !v8_heap_read_array(heap, code->header.literals, &literals)))
		return false;
	struct cursor cursor = cursor_create(records.data, records.size);
	while (cursor_get_remaining(&cursor)) {
		uint64_t position = cursor_read_u64(&cursor);
		int32_t index = cursor_read_u64(&cursor);
		struct v8_inlining inlining = { code->function, 0, get_inlining_id(position) };
		/* A caller must precede its inlined callees, which rules out cycles. */
		struct v8_function *caller =
			make_position(code, inlining.caller_inlining, 0).function;
		if (cursor.failed || !caller || index < -1 ||
		    index >= v8_object_get_smi(&literals, 8))
			return false;
		if (index >= 0) {
			uint64_t shared = 0;
			v8_heap_read_object_bytes(heap, &literals,
						  V8_ARRAY_HEADER_SIZE + 8L * index, &shared, 8);
			inlining.function =
				v8_function_find(&cache->functions, heap, shared & ~V8_WEAK_BIT);
		}
		inlining.caller_line =
			v8_script_get_line(caller->script, v8_position_get_script_offset(position));
		if (!inlining.function || !array_push(&code->inlinings, inlining))
			return false;
	}
	return true;
}

/*
 * The table of baseline code lists the size of the prologue and the machine code size for each
 * bytecode. Convert it to (machine code size, bytecode size) pairs in @pairs. Fails unless the
 * table and the bytecode end together.
 */
static bool read_baseline_table(struct v8_heap *heap, const struct v8_code_header *header,
				struct buffer *pairs)
{
	cleanup(buffer_free) struct buffer sizes = {}, bytes = {};
	struct v8_object array;
	if (!v8_heap_read_byte_array(heap, header->positions, &sizes) ||
	    !v8_heap_read_object(heap, header->bytecode, V8_BYTECODE_ARRAY, &array) ||
	    !v8_heap_copy_memory(heap, header->bytecode - 1 + heap->build->layout->bytecode_start,
				 v8_object_get_smi(&array, 8), &bytes))
		return false;
	struct cursor code_sizes = cursor_create(sizes.data, sizes.size);
	struct cursor bytecodes = cursor_create(bytes.data, bytes.size);
	buffer_add_uleb(pairs, cursor_read_uleb(&code_sizes));
	buffer_add_u8(pairs, 1);
	while (cursor_get_remaining(&bytecodes)) {
		size_t start = bytecodes.offset, scale = 0;
		uint8_t opcode = cursor_read_u8(&bytecodes);
		/*
		 * Opcodes 0 to 3 are the two operand-widening prefixes and their breakpoint
		 * variants.
		 */
		if (opcode < 4) {
			scale = 1 + (opcode & 1);
			opcode = cursor_read_u8(&bytecodes);
		}
		cursor_read_bytes(&bytecodes, heap->build->bytecode_sizes[scale][opcode] - 1ULL);
		buffer_add_uleb(pairs, cursor_read_uleb(&code_sizes));
		buffer_add_u8(pairs, bytecodes.offset - start);
	}
	return !bytecodes.failed && !code_sizes.failed && !cursor_get_remaining(&code_sizes) &&
	       !pairs->failed;
}

static bool read_instructions(struct v8_heap *heap, struct v8_code *code)
{
	const struct v8_code_header *header = &code->header;
	uint64_t first = v8_get_code_block_start(header->start);
	size_t block_count = v8_code_get_hash_index(code, header->start + header->size - 1) + 1;
	cleanup(buffer_free) struct buffer bytes = {};
	if (!v8_heap_copy_memory(heap, first, block_count * V8_CODE_BLOCK_SIZE, &bytes) ||
	    !(code->code_hashes = calloc(block_count, sizeof(*code->code_hashes))))
		return false;
	for (size_t i = 0; i < block_count; i++)
		code->code_hashes[i] =
			v8_hash_code_block(first + i * V8_CODE_BLOCK_SIZE,
					   (const void *)(bytes.data + i * V8_CODE_BLOCK_SIZE));

	/* Baseline code calls a builtin to build its frame. */
	if (header->kind != V8_BASELINE)
		code->frame_start = v8_find_frame_start(bytes.data + (header->start - first),
							MIN(V8_PROLOGUE_SIZE_MAX, header->size));
	return true;
}

/*
 * Each encoded entry has two deltas: the code offset (with flags in its low bits) and the position.
 */
struct position_entry {
	int64_t offset;
	uint64_t position;
};

/* Return the last entry at or before @offset. */
static struct position_entry find_entry(const struct v8_layout *layout, const uint8_t *table,
					size_t size, int64_t offset)
{
	struct cursor entries = cursor_create(table, size);
	struct position_entry entry = { .offset = -1 };
	while (cursor_get_remaining(&entries)) {
		uint32_t offset_delta =
			(uint32_t)cursor_read_uleb(&entries) >> layout->position_flag_bits;
		if (entry.offset + offset_delta > offset)
			break;
		entry.offset += offset_delta;
		entry.position += cursor_read_zigzag(&entries);
	}
	return entry;
}

uint64_t v8_position_lookup(const struct v8_layout *layout, const uint8_t *table, size_t size,
			    int64_t offset)
{
	return find_entry(layout, table, size, offset).position;
}

static bool read_optimised_tables(struct v8_code_cache *cache, struct v8_code *code,
				  struct buffer *table)
{
	const struct v8_layout *layout = cache->heap.build->layout;
	const struct v8_code_header *header = &code->header;
	if (!v8_heap_read_byte_array(&cache->heap, header->positions, table) ||
	    (table->size && !read_inlinings(cache, code)))
		return false;
	/* Deoptimising a frame redirects its return address to one of the deoptimisation exits. */
	code->table_end = table->size ? header->first_deopt_exit - 1L : 0;
	if (!header->is_maglev)
		return true;
	/* The function's slow paths follow the last entry and have no entries of their own. */
	code->table_end = find_entry(layout, table->data, table->size, code->table_end).offset;
	if (layout->has_maglev_safepoints && !v8_maglev_read_calls(cache, code))
		array_free(&code->calls);
	return true;
}

bool v8_code_read_tables(struct v8_code_cache *cache, struct v8_code *code)
{
	struct v8_heap *heap = &cache->heap;
	const struct v8_code_header *header = &code->header;
	cleanup(buffer_free) struct buffer table = {};
	if (header->kind == V8_OPTIMISED && !read_optimised_tables(cache, code, &table))
		return false;
	/* These two tables are optional: without them only the line numbers are missing. */
	if (header->kind == V8_BYTECODE)
		v8_heap_read_byte_array(heap, header->positions, &table);
	if (header->kind == V8_BASELINE && !read_baseline_table(heap, header, &table))
		table.size = 0;
	if (header->kind != V8_BYTECODE && !read_instructions(heap, code))
		return false;

	if (!table.size)
		return true;
	code->table = malloc(table.size);
	if (!code->table)
		return false;
	memcpy(code->table, table.data, table.size);
	code->table_size = table.size;
	return true;
}

static struct v8_source_position find_call_position(const struct v8_code *code,
						    uint32_t return_offset)
{
	array_for_each(call, &code->calls)
		if (call->return_offset == return_offset ||
		    call->deopt_exit_offset == return_offset)
			return make_position(code, call->inlining, call->line);
	return make_position(code, 0, 0);
}

static struct v8_source_position decode_position(const struct v8_layout *layout,
						 const struct v8_code *code, int64_t offset)
{
	if (code->header.kind == V8_OPTIMISED && offset >= code->table_end)
		return find_call_position(code, offset + 1);
	uint64_t position = v8_position_lookup(layout, code->table, code->table_size, offset);
	struct v8_source_position source_position =
		make_position(code, get_inlining_id(position), 0);
	if (source_position.function)
		source_position.line = v8_script_get_line(source_position.function->script,
							  v8_position_get_script_offset(position));
	/* The code before the first entry is the prologue. */
	if (source_position.function && !position && code->table_size)
		source_position.line = source_position.function->first_line;
	return source_position;
}

static uint64_t make_position_key(const struct v8_code *code, uint32_t offset)
{
	return (uint64_t)code->serial << 32 | offset;
}

struct v8_source_position v8_code_get_position(struct v8_code_cache *cache,
					       const struct v8_code *code, int64_t offset)
{
	uint64_t cached = map_get(&cache->position_cache, make_position_key(code, offset));
	if (cached)
		return make_position(code, (cached & ~POSITION_CACHED_FLAG) >> 32, cached);
	struct v8_source_position source_position =
		decode_position(cache->heap.build->layout, code, offset);
	if (source_position.function)
		map_put(&cache->position_cache, make_position_key(code, offset),
			POSITION_CACHED_FLAG | (uint64_t)source_position.inlining << 32 |
				source_position.line);
	return source_position;
}

struct v8_source_position v8_code_get_caller_position(const struct v8_code *code,
						      struct v8_source_position position)
{
	if (!position.inlining)
		return (struct v8_source_position){};
	const struct v8_inlining *inlining = &code->inlinings.items[position.inlining - 1];
	return make_position(code, inlining->caller_inlining, inlining->caller_line);
}

int64_t v8_code_get_bytecode_offset(struct v8_code_cache *cache, const struct v8_code *code,
				    uint32_t offset)
{
	uint64_t cached = map_get(&cache->position_cache, make_position_key(code, offset));
	if (cached)
		return (int32_t)cached;
	struct cursor pairs = cursor_create(code->table, code->table_size);
	int32_t bytecode = -1;
	for (uint64_t end = cursor_read_uleb(&pairs);
	     end <= offset && cursor_get_remaining(&pairs) > 1;) {
		bytecode += cursor_read_u8(&pairs);
		end += cursor_read_uleb(&pairs);
	}
	map_put(&cache->position_cache, make_position_key(code, offset),
		POSITION_CACHED_FLAG | (uint32_t)bytecode);
	return bytecode;
}

bool v8_code_is_outside_frame(struct v8_code_cache *cache, const struct v8_code *code,
			      uint32_t offset)
{
	if (offset <= code->frame_start)
		return true;
	uint64_t cached = map_get(&cache->epilogue_cache, make_position_key(code, offset));
	if (cached)
		return cached - 1;
	uint8_t bytes[V8_EPILOGUE_SIZE_MAX];
	size_t size = MIN(sizeof(bytes), code->header.size - offset);
	if (!process_read_memory(cache->heap.process, code->header.start + offset, bytes, size))
		return false;
	bool is_after_teardown = v8_is_after_frame_teardown(bytes, size);
	map_put(&cache->epilogue_cache, make_position_key(code, offset), 1 + is_after_teardown);
	return is_after_teardown;
}
