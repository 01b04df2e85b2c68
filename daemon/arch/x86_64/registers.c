#include "daemon/arch/x86_64/registers.h"

#include <asm/perf_regs.h>
#include <stddef.h>

#include "daemon/bpf/shared.h"
#include "libutil/array.h"
#include "libutil/cursor.h"

#define USER_CODE_SEGMENT_32 0x23
#define ROW(perf, dwarf, field)                                                                    \
	{ PERF_REG_X86_##perf, REG_##dwarf, offsetof(struct user_regs, field) }

/* In the order in which the kernel writes the registers to a sample. */
static const struct {
	uint8_t perf, dwarf, offset;
} sampled_regs[] = {
	ROW(AX, AX, ax),   ROW(BX, BX, bx),   ROW(CX, CX, cx),	 ROW(DX, DX, dx),
	ROW(SI, SI, si),   ROW(DI, DI, di),   ROW(BP, BP, bp),	 ROW(SP, SP, sp),
	ROW(IP, PC, ip),   ROW(R8, 8, r8),    ROW(R9, 9, r9),	 ROW(R10, 10, r10),
	ROW(R11, 11, r11), ROW(R12, 12, r12), ROW(R13, 13, r13), ROW(R14, 14, r14),
	ROW(R15, 15, r15),
};

uint64_t regs_get_sample_mask(void)
{
	uint64_t mask = 0;
	for (size_t i = 0; i < ARRAY_SIZE(sampled_regs); i++)
		mask |= 1ULL << sampled_regs[i].perf;
	return mask;
}

/* In an NMI that interrupts the kernel, perf_get_regs_user() reports -1 for all these registers. */
static const struct {
	uint8_t reg, offset;
} omitted_in_nmi[] = {
	{ REG_BX, offsetof(struct callee_saved_regs, bx) },
	{ REG_12, offsetof(struct callee_saved_regs, r12) },
	{ REG_13, offsetof(struct callee_saved_regs, r13) },
	{ REG_14, offsetof(struct callee_saved_regs, r14) },
	{ REG_15, offsetof(struct callee_saved_regs, r15) },
};

static bool has_omitted_regs(const struct regs *regs)
{
	for (size_t i = 0; i < ARRAY_SIZE(omitted_in_nmi); i++)
		if (regs->value[omitted_in_nmi[i].reg] != UINT64_MAX)
			return false;
	return true;
}

void regs_parse_sample(struct regs *regs, struct cursor *sample, const void *callee_saved)
{
	for (size_t i = 0; i < ARRAY_SIZE(sampled_regs); i++)
		regs->value[sampled_regs[i].dwarf] = cursor_read_u64(sample);
	regs->valid_mask = (1U << REG_COUNT) - 1;
	if (!has_omitted_regs(regs))
		return;

	for (size_t i = 0; i < ARRAY_SIZE(omitted_in_nmi); i++) {
		enum reg reg = omitted_in_nmi[i].reg;
		if (callee_saved)
			memcpy(&regs->value[reg],
			       (const char *)callee_saved + omitted_in_nmi[i].offset,
			       sizeof(regs->value[reg]));
		else
			regs->valid_mask &= ~(1U << reg);
	}
}

uint8_t regs_convert_user_regs(struct regs *regs, const struct user_regs *user_regs)
{
	for (size_t i = 0; i < ARRAY_SIZE(sampled_regs); i++)
		regs_set(regs, sampled_regs[i].dwarf,
			 *(const __u64 *)((const char *)user_regs + sampled_regs[i].offset));
	if (!user_regs->ip)
		return 0;
	return (uint16_t)user_regs->cs == USER_CODE_SEGMENT_32 ? 4 : 8;
}

size_t regs_get_user_regs_offset(enum reg reg)
{
	size_t index = 0;
	while (sampled_regs[index].dwarf != reg)
		index++;
	return sampled_regs[index].offset;
}
