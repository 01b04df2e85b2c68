/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The part of the stack capture program that sends the callee-saved user registers, which perf
 * omits when an NMI interrupts the kernel.
 */
#ifndef BPF_CALLEE_SAVED_H
#define BPF_CALLEE_SAVED_H
#include "daemon/bpf/program.h"

#define USER_PRIVILEGE_LEVEL 3

/*
 * Send the registers in @scratch->thread.regs, which was read from the kernel address @user_regs.
 */
static __always_inline void send_callee_saved_regs(struct bpf_perf_event_data *context,
						   struct scratch *scratch, void *user_regs)
{
	if (context->regs.cs & USER_PRIVILEGE_LEVEL)
		return;
	/*
	 * Copy the pointer to a scalar, because the verifier forbids this arithmetic on pointers.
	 */
	__u64 address;
	bpf_probe_read_kernel(&address, sizeof(address), &user_regs);
	/* If the entry code is still pushing the registers, the saved values are stale. */
	if (context->regs.rsp - address - 1 < sizeof(struct user_regs))
		return;
	__builtin_memcpy(scratch->data, &scratch->thread.regs, sizeof(struct callee_saved_regs));
	program_send_record(context, scratch, COPY_REGISTERS, 0, sizeof(struct callee_saved_regs));
}

#endif
