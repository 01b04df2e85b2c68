#include "daemon/unwind/rule.h"

#include "daemon/arch/arch.h"
#include "daemon/unwind/expression.h"

struct frame_state {
	const struct sample *sample;
	const struct regs *regs;
	const uint64_t *cfa; /* NULL while the CFA itself is being computed */
};

static bool read_register(const struct regs *regs, enum reg reg, uint64_t *value)
{
	if (reg >= REG_COUNT || !regs_is_valid(regs, reg))
		return false;
	*value = regs->value[reg];
	return true;
}

static bool read_saved_register(const struct frame_state *frame, enum reg reg, uint64_t address,
				uint64_t *value)
{
	*value = 0;
	if (sample_read_memory(frame->sample, address, value, frame->sample->word_size))
		return true;
	/*
	 * Compilers emit no CFI for the pops of an epilogue. A slot below SP has already been
	 * restored to its register.
	 */
	return reg != REG_PC && reg != REG_SP &&
	       frame->regs->value[REG_SP] - address - 1 < ABI_RED_ZONE &&
	       read_register(frame->regs, reg, value);
}

static bool evaluate_location(const struct frame_state *frame, const struct location *location,
			      enum reg reg, uint64_t *value)
{
	switch (location->kind) {
	case LOCATION_AT_CFA:
		return frame->cfa &&
		       read_saved_register(frame, reg, *frame->cfa + location->offset, value);
	case LOCATION_CFA:
		if (frame->cfa)
			*value = *frame->cfa + location->offset;
		return frame->cfa;
	case LOCATION_REGISTER:
		if (!read_register(frame->regs, location->reg, value))
			return false;
		*value += location->offset;
		return true;
	case LOCATION_AT_EXPRESSION:
	case LOCATION_EXPRESSION:
		return expression_evaluate(location->code, location->size, frame->sample,
					   frame->regs, frame->cfa, value) &&
		       (location->kind == LOCATION_EXPRESSION ||
			read_saved_register(frame, reg, *value, value));
	default:
		return false;
	}
}

bool rule_apply(const struct rule *rule, const struct sample *sample, const struct regs *regs,
		struct regs *caller)
{
	struct frame_state frame = { sample, regs, NULL };
	uint64_t cfa, value, mask = sample->word_size == 4 ? UINT32_MAX : UINT64_MAX;
	if (!evaluate_location(&frame, &rule->cfa, REG_SP, &cfa))
		return false;
	cfa &= mask;
	frame.cfa = &cfa;

	*caller = *regs;
	caller->valid_mask &= abi_get_callee_saved_mask(sample->word_size);
	regs_set(caller, REG_SP, cfa);
	for (enum reg reg = 0; reg < REG_COUNT; reg++) {
		if (rule->regs[reg].kind == LOCATION_SAME)
			continue;
		if (evaluate_location(&frame, &rule->regs[reg], reg, &value))
			regs_set(caller, reg, value & mask);
		else
			caller->valid_mask &= ~(1U << reg);
	}
	return regs_is_valid(caller, REG_PC) && regs_is_valid(caller, REG_SP);
}
