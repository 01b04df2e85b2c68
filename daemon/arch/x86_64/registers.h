/* The x86-64 registers. A 32-bit process uses the low halves of the same registers. */
#ifndef X86_64_REGISTERS_H
#define X86_64_REGISTERS_H
#include <stddef.h>
#include <stdint.h>

/* The values are the DWARF register numbers. */
enum reg {
	REG_AX,
	REG_DX,
	REG_CX,
	REG_BX,
	REG_SI,
	REG_DI,
	REG_BP,
	REG_SP,
	REG_8,
	REG_9,
	REG_10,
	REG_11,
	REG_12,
	REG_13,
	REG_14,
	REG_15,
	REG_PC,
	REG_COUNT
};

struct regs {
	uint64_t value[REG_COUNT];
	uint32_t valid_mask; /* one bit for each register whose value is valid */
};

static inline void regs_set(struct regs *regs, enum reg reg, uint64_t value)
{
	regs->value[reg] = value;
	regs->valid_mask |= 1U << reg;
}

static inline bool regs_is_valid(const struct regs *regs, enum reg reg)
{
	return regs->valid_mask >> reg & 1;
}

static inline bool address_is_kernel(uint64_t address)
{
	/* The legacy vsyscall page is in the kernel's address range but belongs to user space. */
	return (int64_t)address < 0 && address >> 12 != 0xffffffffff600;
}

struct cursor;
struct user_regs;

/* Return the mask of registers to sample, for perf_event_attr.sample_regs_user. */
uint64_t regs_get_sample_mask(void);
/*
 * Read @regs from the cursor @sample. Registers that the kernel omitted are copied from
 * @callee_saved, a struct callee_saved_regs of any alignment. If that is NULL, they are marked
 * invalid.
 */
void regs_parse_sample(struct regs *regs, struct cursor *sample, const void *callee_saved);

/*
 * Set all of @regs from @user_regs. Returns the thread's word size, or 0 if it has no user state.
 */
uint8_t regs_convert_user_regs(struct regs *regs, const struct user_regs *user_regs);

/* Return the offset in struct user_regs of @reg, which is below REG_COUNT. */
size_t regs_get_user_regs_offset(enum reg reg);

#endif
