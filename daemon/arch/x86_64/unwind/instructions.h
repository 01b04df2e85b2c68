/* Decodes x86-64 and i386 instructions from a struct code_reader. */
#ifndef X86_64_INSTRUCTIONS_H
#define X86_64_INSTRUCTIONS_H
#include <Zydis/Zydis.h>

#include "daemon/unwind/code.h"

struct instruction {
	ZydisDecodedInstruction info;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

bool code_decode_instruction(struct code_reader *code, uint64_t address,
			     struct instruction *instruction);

/*
 * Return true if the bytes at @address match the @size bytes of @pattern, in which '?' matches any
 * byte.
 */
bool code_matches(struct code_reader *code, uint64_t address, const char *pattern, size_t size);
#define CODE_MATCHES(code, address, literal)                                                       \
	code_matches(code, address, literal, sizeof(literal) - 1)

#endif
