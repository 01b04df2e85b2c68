/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The first step of every capture: copying the used part of the thread's user stack. */
#ifndef BPF_USER_STACK_H
#define BPF_USER_STACK_H
#include "daemon/bpf/program.h"

/* The signal frame is below the saved vector registers, which occupy up to 11 KB with AMX. */
#define SIGNAL_FRAME_SEARCH_SIZE (16 << 10)
#define UCONTEXT_STACK 16
#define UCONTEXT_SP 160

/*
 * Check the four 16-byte-aligned addresses from @ucontext up for a ucontext_t whose alternate stack
 * has @base and @size. Returns its saved stack pointer, or 0. The function is global so that it is
 * verified only once.
 */
__noinline __u64 find_saved_sp(__u64 ucontext, __u64 base, __u64 size)
{
	__u64 words[10];
	if (bpf_probe_read_user(words, sizeof(words), (void *)ucontext + UCONTEXT_STACK) < 0)
		return 0;
#ifdef __bpf__
#pragma unroll
#endif
	for (int index = 6; index >= 0; index -= 2)
		if (!((words[index] ^ base) | (words[index + 2] ^ size)))
			return program_read_word(ucontext + 8 * index + UCONTEXT_SP);
	return 0;
}

/* Return the stack pointer in the signal frame at the top of the alternate stack at @base, or 0. */
__noinline __u64 find_interrupted_sp(__u64 base, __u64 size)
{
	__u64 top = (base + size) & ~15UL, sp = 0;
	for (__u64 offset = 64; !sp && offset <= SIGNAL_FRAME_SEARCH_SIZE; offset += 64)
		sp = find_saved_sp(top - offset, base, size);
	return sp;
}

/*
 * Send the stack of @scratch->thread, and set @scratch->stack_end. @program_flags is the union of
 * the flags of the process's runtime programs.
 */
static __always_inline void send_user_stack(PROGRAM_CONTEXT context, struct scratch *scratch,
					    __u32 program_flags)
{
	__u64 sp = scratch->thread.regs.sp, base = scratch->thread.alternate_stack;
	__u64 size = scratch->thread.alternate_stack_size;
	if (sp - base < size) {
		program_send_range(context, sp - RED_ZONE_SIZE, base + size);
		sp = find_interrupted_sp(base, size);
	}
	scratch->stack_end = program_get_stack_end(scratch, sp);
	if (sp && !(program_flags & PROGRAM_COPIES_STACK))
		program_send_range(context, sp - RED_ZONE_SIZE, scratch->stack_end);
}

#endif
