/* The parts of the x86-64 and i386 calling conventions that the unwinder needs. */
#ifndef X86_64_ABI_H
#define X86_64_ABI_H
#include "daemon/arch/x86_64/registers.h"

#define ABI_RED_ZONE 128
#define ABI_FRAME_POINTER REG_BP
/* The callee-saved registers of the x86-64 ABI. */
#define ABI_SAVED_REGS { REG_BX, REG_BP, REG_12, REG_13, REG_14, REG_15 }

/* Return a mask with one bit for each callee-saved register. */
static inline uint32_t abi_get_callee_saved_mask(unsigned int word_size)
{
	uint32_t common_mask = 1U << REG_BX | 1U << REG_BP;
	return word_size == 4 ? common_mask | 1U << REG_SI | 1U << REG_DI
			      : common_mask | 0xfU << REG_12;
}

/* Return the register with the DWARF number @number, or REG_COUNT if it is not sampled. */
static inline enum reg abi_map_dwarf_register(unsigned int word_size, uint64_t number)
{
	static const uint8_t i386_regs[] = { REG_AX, REG_CX, REG_DX, REG_BX, REG_SP,
					     REG_BP, REG_SI, REG_DI, REG_PC };
	if (word_size == 4)
		return number < sizeof(i386_regs) ? i386_regs[number] : REG_COUNT;
	return number < REG_COUNT ? number : REG_COUNT;
}

/* Return true if @regs, sampled just after clone(2), belong to the new thread. */
static inline bool abi_is_clone_child(const struct regs *regs)
{
	return regs_is_valid(regs, REG_AX) && !regs->value[REG_AX];
}

#endif
