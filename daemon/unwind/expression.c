#include "daemon/unwind/expression.h"

#include <dwarf.h>

#include "daemon/arch/arch.h"
#include "libutil/cursor.h"

#define DEPTH_MAX 32
#define OPERATIONS_MAX 256

/* Any error marks the cursor @code as failed, which ends the evaluation. */
struct evaluator {
	struct cursor code;
	const struct sample *sample;
	const struct regs *regs;
	unsigned int depth;
	uint64_t stack[DEPTH_MAX];
};

static uint64_t fail_evaluation(struct evaluator *evaluator)
{
	cursor_set_failed(&evaluator->code);
	return 0;
}

static void push_value(struct evaluator *evaluator, uint64_t value)
{
	if (evaluator->depth < DEPTH_MAX)
		evaluator->stack[evaluator->depth++] = value;
	else
		fail_evaluation(evaluator);
}

static uint64_t pop_value(struct evaluator *evaluator)
{
	return evaluator->depth ? evaluator->stack[--evaluator->depth] : fail_evaluation(evaluator);
}

static uint64_t peek_value(struct evaluator *evaluator, unsigned int index)
{
	return index < evaluator->depth ? evaluator->stack[evaluator->depth - 1 - index]
					: fail_evaluation(evaluator);
}

static uint64_t load_memory(struct evaluator *evaluator, unsigned int size)
{
	uint64_t value = 0;
	return size <= 8 && sample_read_memory(evaluator->sample, pop_value(evaluator), &value,
					       size)
		       ? value
		       : fail_evaluation(evaluator);
}

static uint64_t read_register_with_offset(struct evaluator *evaluator, uint64_t number)
{
	enum reg reg = abi_map_dwarf_register(evaluator->sample->word_size, number);
	if (reg == REG_COUNT || !regs_is_valid(evaluator->regs, reg))
		return fail_evaluation(evaluator);
	return evaluator->regs->value[reg] + cursor_read_sleb(&evaluator->code);
}

/*
 * Read the operand of DW_OP_const1u + @index. Unsigned and signed opcodes alternate at each size.
 */
static uint64_t read_constant(struct evaluator *evaluator, unsigned int index)
{
	unsigned int size = 1U << index / 2, unused_bits = 64 - 8 * size;
	uint64_t value = cursor_read_unsigned(&evaluator->code, size);
	return index & 1 ? (uint64_t)((int64_t)(value << unused_bits) >> unused_bits) : value;
}

static uint64_t apply_binary_operator(struct evaluator *evaluator, uint8_t op)
{
	uint64_t b = pop_value(evaluator), a = pop_value(evaluator);
	switch (op) {
	case DW_OP_and:
		return a & b;
	case DW_OP_or:
		return a | b;
	case DW_OP_xor:
		return a ^ b;
	case DW_OP_plus:
		return a + b;
	case DW_OP_minus:
		return a - b;
	case DW_OP_mul:
		return a * b;
	case DW_OP_div:
		if (b == UINT64_MAX)
			return -a;
		return b ? (uint64_t)((int64_t)a / (int64_t)b) : fail_evaluation(evaluator);
	case DW_OP_mod:
		return b ? a % b : fail_evaluation(evaluator);
	case DW_OP_shl:
		return b < 64 ? a << b : 0;
	case DW_OP_shr:
		return b < 64 ? a >> b : 0;
	case DW_OP_shra:
		return (int64_t)a >> (b < 64 ? b : 63);
	case DW_OP_eq:
		return a == b;
	case DW_OP_ne:
		return a != b;
	case DW_OP_ge:
		return (int64_t)a >= (int64_t)b;
	case DW_OP_gt:
		return (int64_t)a > (int64_t)b;
	case DW_OP_le:
		return (int64_t)a <= (int64_t)b;
	case DW_OP_lt:
		return (int64_t)a < (int64_t)b;
	default:
		return fail_evaluation(evaluator);
	}
}

/* Execute @op, an operation that produces one value, and return the value to push. */
static uint64_t compute_value(struct evaluator *evaluator, uint8_t op)
{
	switch (op) {
	case DW_OP_lit0 ... DW_OP_lit31:
		return op - DW_OP_lit0;
	case DW_OP_const1u ... DW_OP_const8s:
		return read_constant(evaluator, op - DW_OP_const1u);
	case DW_OP_constu:
	case DW_OP_consts:
		return cursor_read_leb(&evaluator->code, op == DW_OP_consts);
	case DW_OP_breg0 ... DW_OP_breg31:
		return read_register_with_offset(evaluator, op - DW_OP_breg0);
	case DW_OP_bregx:
		return read_register_with_offset(evaluator, cursor_read_uleb(&evaluator->code));
	case DW_OP_dup:
	case DW_OP_over:
		return peek_value(evaluator, op == DW_OP_over);
	case DW_OP_pick:
		return peek_value(evaluator, cursor_read_u8(&evaluator->code));
	case DW_OP_deref:
		return load_memory(evaluator, evaluator->sample->word_size);
	case DW_OP_deref_size:
		return load_memory(evaluator, cursor_read_u8(&evaluator->code));
	case DW_OP_abs:
		return (int64_t)peek_value(evaluator, 0) < 0 ? -pop_value(evaluator)
							     : pop_value(evaluator);
	case DW_OP_neg:
		return -pop_value(evaluator);
	case DW_OP_not:
		return ~pop_value(evaluator);
	case DW_OP_plus_uconst:
		return pop_value(evaluator) + cursor_read_uleb(&evaluator->code);
	default:
		return apply_binary_operator(evaluator, op);
	}
}

/* Move the top value of the stack below the next @count values. */
static void rotate_stack(struct evaluator *evaluator, unsigned int count)
{
	if (evaluator->depth <= count) {
		fail_evaluation(evaluator);
		return;
	}
	uint64_t top = peek_value(evaluator, 0),
		 *bottom = &evaluator->stack[evaluator->depth - 1 - count];
	memmove(bottom + 1, bottom, count * sizeof(*bottom));
	*bottom = top;
}

static void execute_branch(struct evaluator *evaluator, bool is_taken)
{
	int16_t distance = cursor_read_u16(&evaluator->code);
	size_t target = evaluator->code.offset + (is_taken ? distance : 0);
	if (target > evaluator->code.size)
		fail_evaluation(evaluator);
	else
		evaluator->code.offset = target;
}

bool expression_evaluate(const uint8_t *code, size_t size, const struct sample *sample,
			 const struct regs *regs, const uint64_t *initial, uint64_t *result)
{
	struct evaluator evaluator = { .code = cursor_create(code, size),
				       .sample = sample,
				       .regs = regs };
	if (initial)
		push_value(&evaluator, *initial);
	for (unsigned int count = 0;
	     cursor_get_remaining(&evaluator.code) && !evaluator.code.failed; count++) {
		uint8_t op = cursor_read_u8(&evaluator.code);
		if (count == OPERATIONS_MAX)
			return false;
		if (op == DW_OP_drop)
			pop_value(&evaluator);
		else if (op == DW_OP_swap || op == DW_OP_rot)
			rotate_stack(&evaluator, op == DW_OP_swap ? 1 : 2);
		else if (op == DW_OP_skip || op == DW_OP_bra)
			execute_branch(&evaluator, op == DW_OP_skip || pop_value(&evaluator));
		else if (op != DW_OP_nop)
			push_value(&evaluator, compute_value(&evaluator, op));
	}
	*result = pop_value(&evaluator);
	return !evaluator.code.failed;
}
