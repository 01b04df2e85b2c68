/* Follows the branches of a compiled Java method to the next instruction with a PC descriptor. */
#include "daemon/arch/x86_64/unwind/instructions.h"
#include "daemon/runtime/hotspot/pc_info.h"

#define PATH_INSTRUCTIONS_MAX 128
/* The code before the call of an uncommon trap only saves the live registers. */
#define TRAP_INSTRUCTIONS_MAX 32

struct path_search {
	struct jvm *jvm;
	const struct blob *blob;
	/* Traps are at the end of the method, so they have a separate buffer. */
	struct code_reader code, trap_code;
	uint64_t taken_branches[PATH_INSTRUCTIONS_MAX];
	size_t taken_count;
};

static bool read_code(void *process, uint64_t address, void *data, size_t size)
{
	return process_read_memory(process, address, data, size);
}

/* Return the target of the jump or call that ends at @end, or 0 if it is indirect. */
static uint64_t get_direct_target(const struct instruction *instruction, uint64_t end)
{
	const ZydisDecodedOperand *operand = &instruction->operands[0];
	return operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE ? end + operand->imm.value.s : 0;
}

/* Return the scope of the uncommon trap whose code starts at @pc, or 0 if that is other code. */
static uint32_t find_trap_scope(struct path_search *search, uint64_t pc)
{
	struct instruction instruction;
	for (int i = 0; i < TRAP_INSTRUCTIONS_MAX &&
			code_decode_instruction(&search->trap_code, pc, &instruction);
	     i++) {
		pc += instruction.info.length;
		if (instruction.info.mnemonic == ZYDIS_MNEMONIC_CALL)
			return hotspot_is_uncommon_trap(search->jvm,
							get_direct_target(&instruction, pc))
				       ? hotspot_get_scope_at(search->blob, pc)
				       : 0;
		if (instruction.info.meta.branch_type != ZYDIS_BRANCH_TYPE_NONE)
			break;
	}
	return 0;
}

/* Return true the first time that the search reaches the backward branch that ends at @end. */
static bool should_repeat_loop(struct path_search *search, uint64_t end)
{
	for (size_t i = 0; i < search->taken_count; i++)
		if (search->taken_branches[i] == end)
			return false;
	search->taken_branches[search->taken_count++] = end;
	return true;
}

uint32_t hotspot_find_reached_scope(struct jvm *jvm, const struct blob *blob, uint64_t pc)
{
	struct path_search search = {
		.jvm = jvm,
		.blob = blob,
		.code = { .read = read_code,
			  .source = jvm->process,
			  .start = blob->code,
			  .end = MIN(blob->stubs, blob->end),
			  .word_size = 8 },
	};
	search.trap_code = search.code;

	struct instruction instruction;
	uint32_t scope = 0;
	for (int i = 0; !scope && i < PATH_INSTRUCTIONS_MAX &&
			code_decode_instruction(&search.code, pc, &instruction);
	     i++) {
		uint64_t start = pc;
		pc += instruction.info.length;
		ZydisInstructionCategory category = instruction.info.meta.category;
		if (instruction.info.mnemonic == ZYDIS_MNEMONIC_TEST &&
		    instruction.operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY) {
			scope = hotspot_get_scope_at(blob, start); /* A safepoint poll. */
		} else if (category == ZYDIS_CATEGORY_CALL) {
			scope = hotspot_get_scope_at(blob, pc);
		} else if (category == ZYDIS_CATEGORY_UNCOND_BR) {
			pc = get_direct_target(&instruction, pc);
		} else if (category == ZYDIS_CATEGORY_COND_BR) {
			/* The compilers put the likely successor of a forward branch after it. */
			uint64_t target = get_direct_target(&instruction, pc);
			if (target > start)
				scope = find_trap_scope(&search, target);
			else if (should_repeat_loop(&search, pc))
				pc = target;
		} else if (category == ZYDIS_CATEGORY_RET) {
			break;
		}
	}
	return scope;
}
