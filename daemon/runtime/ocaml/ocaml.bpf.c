// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Copies the stacks of an OCaml 5 thread: its C stack, its fiber, and that fiber's parents. */
#include "daemon/bpf/program.h"
#include "daemon/bpf/tls.h"

/* Offsets in caml_domain_state, struct stack_info and struct stack_handler. */
#define DOMAIN_FIBER 0x28
#define DOMAIN_C_STACK 0x40
#define FIBER_SP 0
#define FIBER_HANDLER 16
#define HANDLER_PARENT 24
#define HANDLER_SIZE 32

#define FIBERS_MAX 32
/* A noalloc call leaves the saved SP stale, so this many extra bytes below it are copied. */
#define STALE_MARGIN 4096

RUNTIME_PROGRAM(context, scratch)
{
	__u64 sp = scratch->thread.regs.sp, bx = scratch->thread.regs.bx;
	__u64 domain = program_read_word(
		tls_get_address((void *)scratch->setting.config, scratch->thread.fs_base));
	__u64 fiber = program_read_word(domain + DOMAIN_FIBER),
	      top = program_read_word(fiber + FIBER_HANDLER);
	__u64 start = sp - RED_ZONE_SIZE;
	if (fiber < sp && sp < top) {
		__u64 c_sp = program_read_word(domain + DOMAIN_C_STACK);
		program_send_range(context, c_sp, program_get_stack_end(scratch, c_sp));
	} else {
		program_send_range(context, start, scratch->stack_end);
		start = program_read_word(fiber + FIBER_SP);
		start = (fiber < bx && bx < start ? bx : start) - STALE_MARGIN;
	}

	__u64 remaining = COPY_STACK_MAX;
	for (int i = 0; i < FIBERS_MAX && top; i++) {
		start = start < fiber ? fiber : start;
		__u64 size = top + HANDLER_SIZE - start;
		program_send_range(context, start, start + (size < remaining ? size : remaining));
		if (size >= remaining)
			return;
		remaining -= size;
		fiber = program_read_word(top + HANDLER_PARENT);
		if (!fiber || !program_send_chunk(context, fiber + FIBER_SP, 8))
			return;
		start = program_read_word(fiber + FIBER_SP);
		top = program_read_word(fiber + FIBER_HANDLER);
	}
}
