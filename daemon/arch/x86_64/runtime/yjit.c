#include "daemon/runtime/ruby/yjit.h"

#define FRAME_WORDS_MAX 24

/* Unwind to the caller of YJIT code, whose @return_address is stored at @slot. */
static enum step unwind_jit_frame(struct walk *walk, uint64_t slot, uint64_t return_address)
{
	static const enum reg saved_registers[] = { REG_13, REG_12, REG_BX };
	struct regs *regs = &walk->regs;
	uint64_t address = slot, word;
	/* With --yjit-perf, the prologue first pushes the frame pointer twice. */
	if (regs_is_valid(regs, REG_BP) && regs->value[REG_BP] == slot - 8 &&
	    walk_read_word(walk, slot - 8, &word)) {
		regs_set(regs, REG_BP, word);
		address -= 16;
	}
	for (size_t i = 0; i < ARRAY_SIZE(saved_registers); i++) {
		address -= 8;
		if (address >= regs->value[REG_SP] && walk_read_word(walk, address, &word))
			regs_set(regs, saved_registers[i], word);
	}
	regs_set(regs, REG_PC, return_address);
	regs_set(regs, REG_SP, slot + 8);
	walk->is_pc_exact = false;
	return STEP_CALLER;
}

/*
 * YJIT code keeps the execution context in r12 and is called only by the interpreter. It pushes
 * only live registers, none of which point to code, so the first interpreter address on the stack
 * is the return address.
 */
enum step ruby_unwind_yjit_frame(struct walk *walk, const struct image *interpreter,
				 uint64_t context)
{
	if (!regs_is_valid(&walk->regs, REG_12) || walk->regs.value[REG_12] != context)
		return STEP_UNHANDLED;

	uint64_t slot = walk->regs.value[REG_SP], word;
	for (size_t i = 0; i < FRAME_WORDS_MAX && walk_read_word(walk, slot, &word);
	     i++, slot += 8) {
		const struct mapping *caller = process_find_mapping(walk->process, word);
		if (caller && caller->image == interpreter) {
			walk_push_native_frame(walk, FRAME_INTERPRETER_INTERNAL);
			return unwind_jit_frame(walk, slot, word);
		}
	}
	return STEP_UNHANDLED;
}
