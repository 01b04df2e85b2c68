// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Copies the entire stack of a goroutine. On the system stack, it also copies the stack of the user
 * goroutine that made the switch; the probe data is then that goroutine's saved SP.
 */
#include "daemon/bpf/program.h"

/* Field offsets in the Go runtime's g and m structs. */
#define G_STACK_LOW 0
#define G_STACK_HIGH 8
#define G_M 48
#define G_SAVED_SP 56
#define M_G0 0
/* m.curg follows a gobuf, which is one word shorter in newer releases. */
#define M_CURRENT_G 192

/* The recorded upper bound of a system stack is a few frames below its root frame. */
#define G0_STACK_MARGIN 256

static __always_inline bool is_on_stack(__u64 g, __u64 sp)
{
	return program_read_word(g + G_STACK_LOW) <= sp && sp < program_read_word(g + G_STACK_HIGH);
}

/* Copy the top of the stack of a goroutine that switched stacks without saving its SP. */
static __always_inline void copy_stack_top(PROGRAM_CONTEXT context, __u64 g)
{
	__u64 low = program_read_word(g + G_STACK_LOW), high = program_read_word(g + G_STACK_HIGH);
	program_send_range(
		context,
		high - low > DEFAULT_STACK_COPY_SIZE ? high - DEFAULT_STACK_COPY_SIZE : low, high);
}

RUNTIME_PROGRAM(context, scratch)
{
	/* Go code keeps g in r14. Assembly and C code may not, but g is also in TLS. */
	__u64 sp = scratch->thread.regs.sp, g = program_read_word(scratch->thread.fs_base - 8);
	if (!is_on_stack(g, sp) && is_on_stack(scratch->thread.regs.r14, sp))
		g = scratch->thread.regs.r14;
	__u64 m = program_read_word(g + G_M);
	if (!is_on_stack(g, sp)) {
		if (program_read_word(program_read_word(m + M_G0) + G_M) == m)
			copy_stack_top(context, g);
		program_send_range(context, sp - RED_ZONE_SIZE, scratch->stack_end);
		return;
	}
	__u64 margin = program_read_word(m + M_G0) == g ? G0_STACK_MARGIN : 0;
	program_send_range(context, sp - RED_ZONE_SIZE,
			   program_read_word(g + G_STACK_HIGH) + margin);

	__u64 user_g = program_read_word(m + M_CURRENT_G);
	if (program_read_word(user_g + G_M) != m)
		user_g = program_read_word(m + M_CURRENT_G - 8);
	__u64 saved_sp = program_read_word(user_g + G_SAVED_SP);
	if (user_g == g || program_read_word(user_g + G_M) != m || !is_on_stack(user_g, saved_sp))
		return;
	program_send_range(context, saved_sp - 16, program_read_word(user_g + G_STACK_HIGH));
	*(__u64 *)scratch->data = saved_sp;
	program_send_probe_data(context, scratch, sizeof(saved_sp));
}
