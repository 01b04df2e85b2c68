/* Decodes the prologues and epilogues of V8's x86-64 code, and the accessors of its tables. */
#include "daemon/arch/x86_64/registers.h"
#include "daemon/arch/x86_64/runtime/code_buffer.h"
#include "daemon/runtime/v8/machine_code.h"

struct v8_registers v8_get_registers(const struct regs *regs)
{
	return (struct v8_registers){ .closure = regs->value[REG_DI],
				      .bytecode = regs->value[REG_12],
				      .bytecode_offset = regs->value[REG_9] };
}

static bool is_register(const ZydisDecodedOperand *operand, ZydisRegister reg)
{
	return operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->reg.value == reg;
}

/* Return whether @instruction is a @mnemonic whose first operand is @reg. */
static bool matches_instruction(const struct instruction *instruction, ZydisMnemonic mnemonic,
				ZydisRegister reg)
{
	return instruction->info.mnemonic == mnemonic &&
	       is_register(&instruction->operands[0], reg);
}

/* Return whether the code from @offset to the end of @code contains `mov (%rax), %rax`. */
static bool has_result_dereference(struct code_reader *code, size_t offset)
{
	struct instruction instruction;
	const ZydisDecodedOperand *source = &instruction.operands[1];
	while (code_buffer_decode_next(code, &offset, &instruction))
		if (matches_instruction(&instruction, ZYDIS_MNEMONIC_MOV, ZYDIS_REGISTER_RAX) &&
		    source->type == ZYDIS_OPERAND_TYPE_MEMORY &&
		    source->mem.base == ZYDIS_REGISTER_RAX &&
		    source->mem.index == ZYDIS_REGISTER_NONE && !source->mem.disp.value)
			return true;
	return false;
}

struct v8_table_reference v8_decode_accessor(const uint8_t *bytes, size_t size, uint64_t address)
{
	struct code_reader code = code_buffer_create_reader(bytes, size);
	struct instruction instruction;
	const ZydisDecodedOperand *source = &instruction.operands[1];
	for (size_t offset = 0; code_buffer_decode_next(&code, &offset, &instruction);) {
		bool is_move = instruction.info.mnemonic == ZYDIS_MNEMONIC_MOV;
		if (!is_move && instruction.info.mnemonic != ZYDIS_MNEMONIC_LEA)
			continue;
		/* mov $ADDRESS, %eax */
		if (source->type == ZYDIS_OPERAND_TYPE_IMMEDIATE &&
		    is_register(&instruction.operands[0], ZYDIS_REGISTER_EAX))
			return (struct v8_table_reference){ .address =
								    (uint32_t)source->imm.value.u };
		if (source->type != ZYDIS_OPERAND_TYPE_MEMORY ||
		    instruction.info.operand_width != 64)
			continue;
		/* mov ADDRESS(,%rax,8), %rax */
		if (is_move && source->mem.base == ZYDIS_REGISTER_NONE && source->mem.scale == 8)
			return (struct v8_table_reference){ .address = source->mem.disp.value };
		/* A lea or mov of ADDRESS(%rip), in position-independent code. */
		if (source->mem.base == ZYDIS_REGISTER_RIP)
			return (struct v8_table_reference){
				.address = address + offset + source->mem.disp.value,
				.load_count = is_move + has_result_dereference(&code, offset),
			};
	}
	return (struct v8_table_reference){};
}

/* Every frame is built by `push %rbp; mov %rsp, %rbp`. */
uint32_t v8_find_frame_start(const uint8_t *bytes, size_t size)
{
	struct code_reader code = code_buffer_create_reader(bytes, size);
	struct instruction instruction;
	bool follows_push = false;
	for (size_t offset = 0; code_buffer_decode_next(&code, &offset, &instruction);) {
		if (follows_push &&
		    matches_instruction(&instruction, ZYDIS_MNEMONIC_MOV, ZYDIS_REGISTER_RBP) &&
		    is_register(&instruction.operands[1], ZYDIS_REGISTER_RSP))
			return offset - instruction.info.length;
		follows_push =
			matches_instruction(&instruction, ZYDIS_MNEMONIC_PUSH, ZYDIS_REGISTER_RBP);
	}
	return 0;
}

/*
 * Return whether @instruction can occur between the frame teardown and a `ret`. The longest such
 * sequence is the following, in which Maglev uses %r8 and %r9 instead:
 *
 *	cmp $PARAMETER_COUNT, %rcx; jg 1f; ret $PARAMETER_SIZE
 * 1:	pop %r10; lea (%rsp,%rcx,8), %rsp; push %r10; ret
 */
static bool is_argument_cleanup(const struct instruction *instruction)
{
	switch (instruction->info.mnemonic) {
	case ZYDIS_MNEMONIC_CMP:
	case ZYDIS_MNEMONIC_PUSH:
		return true;
	case ZYDIS_MNEMONIC_POP:
		return !is_register(&instruction->operands[0], ZYDIS_REGISTER_RBP);
	case ZYDIS_MNEMONIC_LEA:
		return is_register(&instruction->operands[0], ZYDIS_REGISTER_RSP);
	default:
		return instruction->info.meta.category == ZYDIS_CATEGORY_COND_BR;
	}
}

/*
 * Instructions can only be decoded forwards. If a `ret` is reached without restoring %rbp, then
 * %rbp is already the caller's. In a function's body, the first instruction usually ends the loop.
 */
bool v8_is_after_frame_teardown(const uint8_t *bytes, size_t size)
{
	struct code_reader code = code_buffer_create_reader(bytes, size);
	struct instruction instruction;
	for (size_t offset = 0; code_buffer_decode_next(&code, &offset, &instruction);)
		if (!is_argument_cleanup(&instruction))
			return instruction.info.mnemonic == ZYDIS_MNEMONIC_RET;
	return false;
}
