/*
 * Maglev code has no position table in V8 13, and one that omits the slow paths in V8 14. However,
 * the code can be deoptimised at every call, so every call has a safepoint that references a
 * translation: a description of the equivalent interpreted frames. Translations provide the inlined
 * functions and source lines for calls, but not for other instructions.
 */
#include "daemon/runtime/v8/code.h"
#include "libutil/cleanup.h"
#include "libutil/cursor.h"

#define SAFEPOINTS_MAX 4096
#define INLININGS_MAX 1024
#define OPERATIONS_MAX (1 << 18) /* Total for all translations of one code object. */

/* Indexes in the deoptimisation data. */
#define DEOPT_TRANSLATIONS 0
#define DEOPT_BYTECODES 2
#define DEOPT_FIRST_ENTRY 12
#define DEOPT_ENTRY_SIZE 3
#define DEOPT_ENTRY_TRANSLATION 1

enum opcode {
	FRAME_WITH_RESULT = 0,
	FRAME_WITHOUT_RESULT = 1,
	LAST_FRAME = 10,
	BEGIN = 14,
	BEGIN_WITH_FEEDBACK = 15,
	/*
	 * Copy operations from the basis. The count is the operand, or is encoded in a higher
	 * opcode.
	 */
	REPEAT = 44,
};

static const uint8_t operand_counts[REPEAT] = { 6, 4, 3, 3, 2, 1, 3, 4, 3, 3, 3, 1, 0, 0, 3,
						3, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
						1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 2 };

struct operation {
	uint8_t opcode;
	uint64_t operands[6];
};

/* A function compiled into the code, identified by the index of its bytecode array. */
struct code_function {
	uint64_t index;
	struct v8_function *function;
	struct buffer positions;
};

struct reader {
	struct v8_code_cache *cache;
	struct v8_code *code;
	struct buffer data, translations, literals, bytecodes;
	ARRAY(struct code_function) code_functions;
	unsigned int operation_count;
};

static void free_reader(struct reader *reader)
{
	buffer_free(&reader->data);
	buffer_free(&reader->translations);
	buffer_free(&reader->literals);
	buffer_free(&reader->bytecodes);
	array_for_each(code_function, &reader->code_functions)
		buffer_free(&code_function->positions);
	array_free(&reader->code_functions);
}

static bool copy_array(struct v8_heap *heap, uint64_t pointer, struct buffer *out)
{
	struct v8_object array;
	return v8_heap_read_array(heap, pointer, &array) &&
	       v8_heap_copy_memory(heap, pointer - 1 + V8_ARRAY_HEADER_SIZE,
				   8L * v8_object_get_smi(&array, 8), out);
}

static struct cursor make_cursor(const struct buffer *buffer, uint64_t offset)
{
	struct cursor cursor = cursor_create(buffer->data, buffer->size);
	cursor_read_bytes(&cursor, offset);
	return cursor;
}

/* Return element @index of @array, or 0 if @index is out of range. */
static uint64_t get_word(const struct buffer *array, uint64_t index)
{
	struct cursor cursor = make_cursor(array, 8 * (uint64_t)(uint32_t)index);
	return cursor_read_u64(&cursor);
}

static int64_t decode_signed_operand(uint64_t operand)
{
	return operand & 1 ? -(int64_t)(operand >> 1) : (int64_t)(operand >> 1);
}

static const struct code_function *find_code_function(struct reader *reader,
						      const struct operation *frame)
{
	uint64_t index = decode_signed_operand(frame->operands[2]);
	array_for_each(code_function, &reader->code_functions)
		if (code_function->index == index)
			return code_function;

	struct v8_heap *heap = &reader->cache->heap;
	uint64_t shared = get_word(&reader->literals, decode_signed_operand(frame->operands[1]));
	struct v8_function *function =
		v8_function_find(&reader->cache->functions, heap, shared & ~V8_WEAK_BIT);
	struct v8_object bytecode;
	if (!function || reader->code_functions.count == INLININGS_MAX ||
	    !v8_heap_read_object(heap, get_word(&reader->bytecodes, index), V8_BYTECODE_ARRAY,
				 &bytecode))
		return NULL;
	struct code_function *code_function = array_add(&reader->code_functions);
	if (code_function) {
		*code_function = (struct code_function){ .index = index, .function = function };
		v8_heap_read_byte_array(
			heap,
			v8_object_get_word(&bytecode, heap->build->layout->bytecode_positions),
			&code_function->positions);
	}
	return code_function;
}

/* Frames are listed outermost first. Advance @source_position into @frame, the next inner one. */
static bool enter_frame(struct reader *reader, const struct operation *frame,
			struct v8_source_position *source_position)
{
	struct v8_code *code = reader->code;
	const struct code_function *code_function = find_code_function(reader, frame);
	if (!code_function ||
	    (!source_position->function && code_function->function != code->function))
		return false;
	if (source_position->function) {
		struct v8_inlining inlining = { code_function->function, source_position->line,
						source_position->inlining };
		size_t i = 0;
		while (i < code->inlinings.count &&
		       memcmp(&code->inlinings.items[i], &inlining, sizeof(inlining)) != 0)
			i++;
		if (i >= INLININGS_MAX ||
		    (i == code->inlinings.count && !array_push(&code->inlinings, inlining)))
			return false;
		source_position->inlining = i + 1;
	}
	source_position->function = code_function->function;
	uint64_t position = v8_position_lookup(
		reader->cache->heap.build->layout, code_function->positions.data,
		code_function->positions.size, decode_signed_operand(frame->operands[0]));
	source_position->line = v8_script_get_line(code_function->function->script,
						   v8_position_get_script_offset(position));
	return true;
}

static struct operation read_operation(struct cursor *cursor)
{
	struct operation operation = { .opcode = cursor_read_u8(cursor) };
	if (operation.opcode > REPEAT)
		return (struct operation){ REPEAT, { operation.opcode - REPEAT - 1 } };
	size_t operand_count = operation.opcode == REPEAT ? 1 : operand_counts[operation.opcode];
	for (size_t i = 0; i < operand_count; i++)
		operation.operands[i] = cursor_read_uleb(cursor);
	return operation;
}

static bool is_begin_opcode(struct operation operation)
{
	return operation.opcode == BEGIN || operation.opcode == BEGIN_WITH_FEEDBACK;
}

/*
 * A translation may repeat the operations at the same indexes of an earlier one, called its basis.
 */
static bool read_translation(struct reader *reader, uint64_t start,
			     struct v8_source_position *source_position)
{
	struct cursor current = make_cursor(&reader->translations, start);
	struct operation begin = read_operation(&current);
	struct cursor basis = make_cursor(&reader->translations, start - begin.operands[0]);
	if (!is_begin_opcode(begin) || !is_begin_opcode(read_operation(&basis)))
		return false;
	uint64_t repeat_count = 0, basis_lag = 0;
	for (int64_t frame_count = decode_signed_operand(begin.operands[1]); frame_count > 0;) {
		if (++reader->operation_count > OPERATIONS_MAX)
			return false;
		struct operation operation = read_operation(repeat_count ? &basis : &current);
		if (current.failed || basis.failed || is_begin_opcode(operation))
			return false;
		if (operation.opcode == REPEAT) {
			for (; basis_lag; basis_lag--)
				read_operation(&basis);
			repeat_count = operation.operands[0];
			continue;
		}
		if (repeat_count)
			repeat_count--;
		else
			basis_lag++;
		frame_count -= operation.opcode <= LAST_FRAME;
		if (operation.opcode <= FRAME_WITHOUT_RESULT &&
		    !enter_frame(reader, &operation, source_position))
			return false;
	}
	return source_position->function;
}

/* The safepoint table follows the instructions. Its header gives the width of each field. */
static bool read_safepoints(struct reader *reader)
{
	struct v8_heap *heap = &reader->cache->heap;
	struct {
		uint32_t slots, count, widths, tagged_slots;
	} header;
	uint64_t address = reader->code->header.start + reader->code->header.size;
	if (!process_read_memory(heap->process, address, &header, sizeof(header)) ||
	    header.count > SAFEPOINTS_MAX || !(header.widths & 1))
		return false;
	size_t trailing_size = 1 + (header.widths >> 1 & 7), pc_width = header.widths >> 4 & 7;
	size_t index_width = header.widths >> 7 & 7;
	cleanup(buffer_free) struct buffer bytes = {};
	if (!v8_heap_copy_memory(heap, address + sizeof(header),
				 header.count * (2 * pc_width + index_width + trailing_size),
				 &bytes))
		return false;
	struct cursor entries = make_cursor(&bytes, 0);
	for (uint32_t i = 0; i < header.count; i++) {
		struct v8_call_site call = { .return_offset =
						     cursor_read_unsigned(&entries, pc_width) };
		/* This field and the next are biased by 1. */
		uint64_t deopt_index = cursor_read_unsigned(&entries, index_width);
		call.deopt_exit_offset = cursor_read_unsigned(&entries, pc_width) - 1;
		cursor_read_bytes(&entries, trailing_size);
		if (!deopt_index)
			continue;
		uint64_t entry = DEOPT_FIRST_ENTRY + DEOPT_ENTRY_SIZE * (deopt_index - 1);
		uint64_t start = get_word(&reader->data, entry + DEOPT_ENTRY_TRANSLATION) >> 32;
		struct v8_source_position source_position = {};
		if (entry + DEOPT_ENTRY_SIZE > reader->data.size / 8 ||
		    !read_translation(reader, start, &source_position))
			return false;
		call.line = source_position.line;
		call.inlining = source_position.inlining;
		if (!array_push(&reader->code->calls, call))
			return false;
	}
	return true;
}

bool v8_maglev_read_calls(struct v8_code_cache *cache, struct v8_code *code)
{
	cleanup(free_reader) struct reader reader = { .cache = cache, .code = code };
	struct v8_heap *heap = &cache->heap;
	return copy_array(heap, code->header.deopt_data, &reader.data) &&
	       v8_heap_read_byte_array(heap, get_word(&reader.data, DEOPT_TRANSLATIONS),
				       &reader.translations) &&
	       copy_array(heap, code->header.literals, &reader.literals) &&
	       copy_array(heap, get_word(&reader.data, DEOPT_BYTECODES), &reader.bytecodes) &&
	       read_safepoints(&reader);
}
