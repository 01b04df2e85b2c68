/* Executes the DW_CFA_* instructions of an FDE up to a given address. */
#include <dwarf.h>

#include "daemon/arch/arch.h"
#include "daemon/unwind/fde.h"

#define STATE_STACK_SIZE 8

/* Any error marks the cursor @code as failed, which ends the execution. */
struct interpreter {
	const struct fde *fde;
	struct cursor code;
	uint64_t address;
	struct rule *rule;
	const struct rule *initial; /* NULL while the CIE's instructions run */
	unsigned int state_count;
	struct rule state_stack[STATE_STACK_SIZE];
};

static enum reg read_register(struct interpreter *interpreter)
{
	return abi_map_dwarf_register(interpreter->fde->word_size,
				      cursor_read_uleb(&interpreter->code));
}

static int32_t read_offset(struct interpreter *interpreter, bool is_signed, uint64_t factor)
{
	int64_t offset = cursor_read_leb(&interpreter->code, is_signed) * factor;
	if (offset != (int32_t)offset)
		cursor_set_failed(&interpreter->code);
	return offset;
}

static void read_expression(struct interpreter *interpreter, enum location_kind kind,
			    struct location *location)
{
	uint64_t size = cursor_read_uleb(&interpreter->code);
	location->kind = kind;
	location->size = size;
	location->code =
		cursor_read_bytes(&interpreter->code, size <= UINT8_MAX ? size : UINT64_MAX);
}

static void define_register(struct interpreter *interpreter, uint8_t op, enum reg reg)
{
	uint64_t factor = interpreter->fde->data_factor;
	struct location location = { .kind = LOCATION_SAME };
	switch (op) {
	case DW_CFA_offset_extended:
	case DW_CFA_offset_extended_sf:
	case DW_CFA_GNU_negative_offset_extended:
		location.kind = LOCATION_AT_CFA;
		location.offset =
			read_offset(interpreter, op == DW_CFA_offset_extended_sf,
				    op == DW_CFA_GNU_negative_offset_extended ? -factor : factor);
		break;
	case DW_CFA_val_offset:
	case DW_CFA_val_offset_sf:
		location.kind = LOCATION_CFA;
		location.offset = read_offset(interpreter, op == DW_CFA_val_offset_sf, factor);
		break;
	case DW_CFA_restore_extended:
		if (interpreter->initial && reg < REG_COUNT)
			location = interpreter->initial->regs[reg];
		break;
	case DW_CFA_undefined:
		location.kind = LOCATION_UNDEFINED;
		break;
	case DW_CFA_same_value:
		/*
		 * For a caller-saved register, this differs from LOCATION_SAME, which would
		 * invalidate it.
		 */
		if (reg != REG_SP &&
		    !(abi_get_callee_saved_mask(interpreter->fde->word_size) >> reg & 1))
			location = (struct location){ .kind = LOCATION_REGISTER, .reg = reg };
		break;
	case DW_CFA_register:
		location.kind = LOCATION_REGISTER;
		location.reg = read_register(interpreter);
		break;
	case DW_CFA_expression:
		read_expression(interpreter, LOCATION_AT_EXPRESSION, &location);
		break;
	case DW_CFA_val_expression:
		read_expression(interpreter, LOCATION_EXPRESSION, &location);
		break;
	default:
		cursor_set_failed(&interpreter->code);
	}
	if (reg < REG_COUNT)
		interpreter->rule->regs[reg] = location;
}

static void define_cfa(struct interpreter *interpreter, uint8_t op)
{
	struct location *cfa = &interpreter->rule->cfa;
	if (op == DW_CFA_def_cfa || op == DW_CFA_def_cfa_sf || op == DW_CFA_def_cfa_register) {
		cfa->kind = LOCATION_REGISTER;
		cfa->reg = read_register(interpreter);
	}
	if (op == DW_CFA_def_cfa || op == DW_CFA_def_cfa_offset)
		cfa->offset = read_offset(interpreter, false, 1);
	else if (op == DW_CFA_def_cfa_sf || op == DW_CFA_def_cfa_offset_sf)
		cfa->offset = read_offset(interpreter, true, interpreter->fde->data_factor);
	else if (op == DW_CFA_def_cfa_expression)
		read_expression(interpreter, LOCATION_EXPRESSION, cfa);
}

static void execute_extended_op(struct interpreter *interpreter, uint8_t op)
{
	const struct fde *fde = interpreter->fde;
	switch (op) {
	case DW_CFA_nop:
		break;
	case DW_CFA_set_loc:
		interpreter->address = fde_read_pointer(&interpreter->code, fde->encoding,
							fde->program_address, fde->word_size);
		break;
	case DW_CFA_advance_loc1 ... DW_CFA_advance_loc4:
		interpreter->address +=
			cursor_read_unsigned(&interpreter->code, 1 << (op - DW_CFA_advance_loc1)) *
			fde->code_factor;
		break;
	case DW_CFA_remember_state:
		if (interpreter->state_count < STATE_STACK_SIZE)
			interpreter->state_stack[interpreter->state_count++] = *interpreter->rule;
		else
			cursor_set_failed(&interpreter->code);
		break;
	case DW_CFA_restore_state:
		if (interpreter->state_count)
			*interpreter->rule = interpreter->state_stack[--interpreter->state_count];
		else
			cursor_set_failed(&interpreter->code);
		break;
	case DW_CFA_def_cfa ... DW_CFA_def_cfa_expression:
	case DW_CFA_def_cfa_sf:
	case DW_CFA_def_cfa_offset_sf:
		define_cfa(interpreter, op);
		break;
	case DW_CFA_GNU_args_size:
		cursor_read_uleb(&interpreter->code);
		break;
	default:
		define_register(interpreter, op, read_register(interpreter));
	}
}

static bool execute_instructions(struct interpreter *interpreter, struct cursor code,
				 uint64_t address)
{
	interpreter->code = code;
	while (cursor_get_remaining(&interpreter->code) && interpreter->address <= address) {
		uint8_t op = cursor_read_u8(&interpreter->code), operand = op & 0x3f;
		if (op == operand)
			execute_extended_op(interpreter, op);
		else if (op - operand == DW_CFA_advance_loc)
			interpreter->address += operand * interpreter->fde->code_factor;
		else
			define_register(
				interpreter,
				op - operand == DW_CFA_offset ? DW_CFA_offset_extended
							      : DW_CFA_restore_extended,
				abi_map_dwarf_register(interpreter->fde->word_size, operand));
	}
	return !interpreter->code.failed;
}

bool fde_compute_rule(const struct fde *fde, uint64_t address, struct rule *rule)
{
	*rule = (struct rule){};
	/*
	 * Initialize each field separately: zeroing the state stack would take longer than most FDE
	 * programs.
	 */
	struct interpreter interpreter;
	interpreter.fde = fde;
	interpreter.address = fde->start;
	interpreter.rule = rule;
	interpreter.initial = NULL;
	interpreter.state_count = 0;
	if (!execute_instructions(&interpreter, fde->initial_instructions, address))
		return false;

	struct rule initial = *rule;
	interpreter.initial = &initial;
	if (!execute_instructions(&interpreter, fde->program, address))
		return false;
	/*
	 * OCaml marks ordinary calls that switch stacks as signal frames, so that gdb unwinds
	 * through them.
	 */
	const struct location *pc = &rule->regs[REG_PC];
	if (fde->is_signal && (pc->kind != LOCATION_AT_CFA || pc->offset != -fde->word_size))
		rule->flags = RULE_SIGNAL | RULE_TRAMPOLINE;
	return true;
}
