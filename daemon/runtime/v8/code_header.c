#include "daemon/runtime/v8/code_header.h"

#define SHARED_DATA 8
#define WRAPPER_SHARED 8
#define STREAM_CODE 8
#define INLINE_CODE_HEADER_SIZE 128
#define CODE_KIND_MASK 15
#define CODE_SIZE_MAX (2 << 20)
#define SCAN_CHUNK_SIZE 4096

/* If a function has baseline code, its bytecode is referenced through that Code object. */
bool v8_shared_info_has_bytecode(struct v8_heap *heap, uint64_t shared, uint64_t bytecode)
{
	uint64_t data = v8_heap_read_field(heap, shared, SHARED_DATA);
	struct v8_object baseline;
	return data == bytecode ||
	       (v8_heap_read_object(heap, data, V8_CODE, &baseline) &&
		v8_object_get_word(&baseline, heap->build->layout->code_data) == bytecode);
}

bool v8_code_header_read_bytecode(struct v8_heap *heap, uint64_t bytecode, uint64_t shared,
				  struct v8_code_header *header)
{
	struct v8_object array;
	if (!v8_heap_read_object(heap, bytecode, V8_BYTECODE_ARRAY, &array))
		return false;
	*header = (struct v8_code_header){ .kind = V8_BYTECODE,
					   .object = bytecode,
					   .shared = shared };
	header->size = v8_object_get_smi(&array, 8);
	header->positions = v8_object_get_word(&array, heap->build->layout->bytecode_positions);
	return true;
}

static uint64_t get_element(const struct v8_object *array, size_t index)
{
	return v8_object_get_word(array, V8_ARRAY_HEADER_SIZE + 8 * index);
}

/* Optimised code references its functions through its deoptimisation data. */
static bool read_optimised_header(struct v8_heap *heap, uint64_t data,
				  struct v8_code_header *header)
{
	const struct v8_layout *layout = heap->build->layout;
	struct v8_object array;
	if (!v8_heap_read_array(heap, data, &array) ||
	    v8_object_get_smi(&array, 8) <= layout->deopt_inlinings + 1)
		return false;
	header->kind = V8_OPTIMISED;
	header->deopt_data = data;
	header->shared = get_element(&array, layout->deopt_shared);
	struct v8_object wrapper;
	if (heap->build->types[V8_SHARED_INFO_WRAPPER] &&
	    v8_heap_read_object(heap, header->shared, V8_SHARED_INFO_WRAPPER, &wrapper))
		header->shared = v8_object_get_word(&wrapper, WRAPPER_SHARED);
	header->literals = get_element(&array, layout->deopt_literals);
	header->inlinings = get_element(&array, layout->deopt_inlinings);
	header->first_deopt_exit = get_element(&array, layout->deopt_inlinings + 1) >> 32;
	header->identity_hash =
		map_mix_hash(header->identity_hash, get_element(&array, layout->deopt_id));
	return true;
}

bool v8_code_header_read(struct v8_heap *heap, uint64_t pointer, struct v8_code_header *header)
{
	const struct v8_layout *layout = heap->build->layout;
	struct v8_object code;
	*header = (struct v8_code_header){ .object = pointer };
	if (layout->code_start) {
		if (!v8_heap_read_object(heap, pointer, V8_INSTRUCTION_STREAM, &code))
			return false;
		pointer = v8_object_get_word(&code, STREAM_CODE);
	}
	if (!v8_heap_read_object(heap, pointer, V8_CODE, &code))
		return false;
	header->start = layout->code_start ? v8_object_get_word(&code, layout->code_start)
					   : pointer - 1 + INLINE_CODE_HEADER_SIZE;
	header->size = v8_object_get_u32(&code, layout->code_size);
	header->positions = v8_object_get_word(&code, layout->code_positions);
	if (header->start - header->object > INLINE_CODE_HEADER_SIZE ||
	    header->size > CODE_SIZE_MAX)
		return false;

	uint32_t kind = v8_object_get_u32(&code, layout->code_flags) & CODE_KIND_MASK;
	uint64_t data = v8_object_get_word(&code, layout->code_data);
	header->identity_hash = map_mix_hash(header->size, kind);
	header->is_maglev = kind == layout->baseline_kind + 1U;
	if (header->is_maglev || kind == layout->baseline_kind + 2U)
		return read_optimised_header(heap, data, header);
	header->kind = kind == layout->regexp_kind ? V8_REGEXP : V8_WRAPPER;
	if (kind == layout->baseline_kind) {
		header->kind = V8_BASELINE;
		header->bytecode = data;
		header->identity_hash = map_mix_hash(header->identity_hash, data);
	}
	return true;
}

static bool is_code_map(struct v8_heap *heap, uint64_t word)
{
	/* Worker threads may have their own maps, but at the same page offsets. */
	if (heap->code_map && (word ^ heap->code_map) & V8_PAGE_MASK)
		return false;
	enum v8_type type = heap->build->layout->code_start ? V8_INSTRUCTION_STREAM : V8_CODE;
	if (!v8_has_type(heap, v8_heap_get_instance_type(heap, word), type))
		return false;
	heap->code_map = word;
	return true;
}

uint64_t v8_code_header_find_object(struct v8_heap *heap, uint64_t pc, uint64_t mapping_start)
{
	for (uint64_t end = pc & ~7ULL; end > mapping_start && pc - end < CODE_SIZE_MAX;) {
		uint64_t words[SCAN_CHUNK_SIZE / 8],
			start = (end - 1) / SCAN_CHUNK_SIZE * SCAN_CHUNK_SIZE;
		if (!process_read_memory(heap->process, start, words, end - start))
			break;
		for (size_t i = (end - start) / 8; i--;)
			if (is_code_map(heap, words[i]))
				return start + 8 * i + 1;
		end = start;
	}
	return 0;
}
