/* Unwind rules, which compute a caller's registers from those of its callee. */
#ifndef RULE_H
#define RULE_H
#include "daemon/target/sample.h"

enum location_kind {
	LOCATION_SAME,	    /* unchanged if the register is callee-saved */
	LOCATION_UNDEFINED, /* not recoverable */
	LOCATION_AT_CFA,    /* saved at CFA + @offset */
	LOCATION_CFA,	    /* equals CFA + @offset */
	LOCATION_REGISTER,  /* equals @reg + @offset */
	/* saved at the address that the expression @code computes */
	LOCATION_AT_EXPRESSION,
	LOCATION_EXPRESSION, /* equals the value of the expression @code */
};

struct location {
	uint8_t kind;
	uint8_t reg; /* enum reg; REG_COUNT if the register is not sampled */
	uint16_t size;
	int32_t offset;
	const uint8_t *code;
};

enum rule_flag {
	RULE_SIGNAL = 1,     /* the caller's PC is an interrupted instruction */
	RULE_TRAMPOLINE = 2, /* the return address is its start; no call precedes it */
	RULE_INFERRED = 4,   /* inferred from machine code; validate the result */
	RULE_CLONE = 8,	     /* just after clone(2), where the new thread has no caller */
};

/* The CFA is the stack pointer before the call. An undefined PC marks the outermost frame. */
struct rule {
	struct location cfa, regs[REG_COUNT];
	uint32_t flags;
};

static inline bool rule_is_root(const struct rule *rule)
{
	return rule->regs[REG_PC].kind == LOCATION_UNDEFINED;
}

/*
 * Compute @caller from @regs and the stack in @sample. Returns false unless the caller's PC and SP
 * were recovered.
 */
bool rule_apply(const struct rule *rule, const struct sample *sample, const struct regs *regs,
		struct regs *caller);

#endif
