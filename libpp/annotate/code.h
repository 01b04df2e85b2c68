/* Disassembles sampled machine code through sysprofd-symbols. */
#ifndef ANNOTATE_CODE_H
#define ANNOTATE_CODE_H
#include "libpp/symbols/symtab.h"
#include "libutil/buffer.h"
#include "libutil/cursor.h"

/* A contiguous range of one function: its main part, a cold part, or a dynamic symbol. */
struct code_range {
	struct symtab *symtab;
	uint64_t offset, size; /* In frame offsets. @size is 0 for interpreted code. */
	uint64_t address;
	/* True if the range is separate from the main part of its function. */
	bool is_cold;
	/*
	 * True if @offset may be inside an instruction, so that the range cannot be disassembled.
	 */
	bool has_unknown_start;
	/* Encoded instructions, set by code_disassemble(). Empty if the code is unavailable. */
	struct cursor instructions;
};

struct instruction {
	const uint8_t *bytes;
	unsigned int length;
	uint64_t target; /* address operand at the end of @text, or 0 */
	const char *text;
};

/* Return the range that contains @offset. If its bounds are unknown, it is one instruction. */
struct code_range code_find_range(struct symtab *symtab, uint64_t offset);

/*
 * Disassemble @ranges, which must belong to one image. The instructions are owned by the symbol
 * table of the first range. @syntax is the value for objdump -M. Unavailable code causes a warning.
 * Returns 0 or -ENOMEM.
 */
int code_disassemble(struct code_range **ranges, size_t range_count, const char *syntax);

/* Load the source lines of all instructions in the disassembled @ranges. Returns 0 or -ENOMEM. */
int code_load_lines(struct code_range **ranges, size_t range_count);

/* Decode the next entry of @instructions into @instruction. Returns false at the end. */
bool code_read_instruction(struct cursor *instructions, struct instruction *instruction);

/*
 * Append the escaped symbolic form of @address, such as ` <function+0x10>`, to @out. @address is
 * resolved in the image of @range. Appends nothing if no function is found.
 */
void code_format_address(const struct code_range *range, uint64_t address, struct buffer *out);

#endif
