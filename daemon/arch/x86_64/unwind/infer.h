/* Symbolic execution of x86-64 code. daemon/unwind/code.h has the functions that infer rules. */
#ifndef X86_64_INFER_H
#define X86_64_INFER_H
#include "daemon/arch/x86_64/unwind/instructions.h"

/*
 * A value in terms of the initial registers: @base + @offset, or the initial memory contents at
 * that address.
 */
struct symbolic_value {
	enum {
		VALUE_UNKNOWN,
		VALUE_SUM,
		VALUE_LOADED
	} kind : 8;
	enum reg base : 8;
	int32_t offset;
};

/* The instructions from an address to the first jump, call, return or trap. */
struct code_block {
	struct instruction last;
	uint64_t last_address;
	struct symbolic_value regs[REG_COUNT]; /* before @last */
};

/*
 * Execute the block at @address, and fill @block. Each instruction decrements *@instructions_left.
 * Returns false if that reaches 0, or if an instruction cannot be decoded.
 */
bool code_execute_block(struct code_reader *code, uint64_t address, unsigned int *instructions_left,
			struct code_block *block);

#endif
