#include "pp/worker/line_program.h"

#include <dwarf.h>
#include <sys/param.h>

struct line_state {
	struct cursor code;
	uint8_t min_instruction_size, line_range, opcode_base;
	int8_t line_base;
	const uint8_t *operand_counts; /* by standard opcode minus 1 */

	uint64_t address, file, line;
	struct line_span current_span; /* starts at the previous row */
	bool in_sequence;
	void (*callback)(const struct line_span *span, void *context);
	void *context;
};

static bool read_header(struct line_state *state, struct cursor bytes)
{
	uint64_t length = cursor_read_u32(&bytes);
	size_t offset_size = length == UINT32_MAX ? 8 : 4;
	state->code =
		cursor_read_slice(&bytes, offset_size == 8 ? cursor_read_u64(&bytes) : length);
	uint16_t version = cursor_read_u16(&state->code);
	/* skip the address and segment sizes */
	cursor_read_bytes(&state->code, version >= 5 ? 2 : 0);
	struct cursor header =
		cursor_read_slice(&state->code, cursor_read_unsigned(&state->code, offset_size));
	state->min_instruction_size = cursor_read_u8(&header);
	/* skip the operation count and is_stmt */
	cursor_read_bytes(&header, version >= 4 ? 2 : 1);
	state->line_base = (int8_t)cursor_read_u8(&header);
	state->line_range = cursor_read_u8(&header);
	state->opcode_base = cursor_read_u8(&header);
	state->operand_counts = cursor_read_bytes(&header, state->opcode_base - 1ULL);
	return !header.failed && version >= 2 && version <= 5 && state->line_range;
}

static void add_row(struct line_state *state)
{
	struct line_span *current_span = &state->current_span;
	current_span->end = state->address;
	if (state->in_sequence && current_span->start < current_span->end)
		state->callback(current_span, state->context);
	*current_span = (struct line_span){ state->in_sequence ? current_span->sequence_start
							       : state->address,
					    state->address, 0, state->file, state->line };
	state->in_sequence = true;
}

static void run_extended_opcode(struct line_state *state)
{
	struct cursor operands = cursor_read_slice(&state->code, cursor_read_uleb(&state->code));
	uint8_t opcode = cursor_read_u8(&operands);
	if (opcode == DW_LNE_set_address) {
		state->address =
			cursor_read_unsigned(&operands, MIN(cursor_get_remaining(&operands), 8));
	} else if (opcode == DW_LNE_end_sequence) {
		add_row(state);
		state->in_sequence = false;
		state->address = 0;
		state->file = state->line = 1;
	}
}

static void run_standard_opcode(struct line_state *state, uint8_t opcode)
{
	struct cursor *code = &state->code;
	switch (opcode) {
	case DW_LNS_copy:
		add_row(state);
		break;
	case DW_LNS_advance_pc:
		state->address += cursor_read_uleb(code) * state->min_instruction_size;
		break;
	case DW_LNS_advance_line:
		state->line += cursor_read_sleb(code);
		break;
	case DW_LNS_set_file:
		state->file = cursor_read_uleb(code);
		break;
	case DW_LNS_const_add_pc:
		state->address += (255 - state->opcode_base) / state->line_range *
				  state->min_instruction_size;
		break;
	case DW_LNS_fixed_advance_pc:
		state->address += cursor_read_u16(code);
		break;
	default:
		for (int i = 0; i < state->operand_counts[opcode - 1]; i++)
			cursor_read_uleb(code);
	}
}

void line_program_run(struct cursor bytes,
		      void (*callback)(const struct line_span *span, void *context), void *context)
{
	struct line_state state = {
		.file = 1, .line = 1, .callback = callback, .context = context
	};
	if (!read_header(&state, bytes))
		return;
	while (cursor_get_remaining(&state.code)) {
		uint8_t opcode = cursor_read_u8(&state.code);
		if (opcode >= state.opcode_base) {
			int adjusted_opcode = opcode - state.opcode_base;
			state.address +=
				adjusted_opcode / state.line_range * state.min_instruction_size;
			state.line += state.line_base + adjusted_opcode % state.line_range;
			add_row(&state);
		} else if (opcode) {
			run_standard_opcode(&state, opcode);
		} else {
			run_extended_opcode(&state);
		}
	}
}
