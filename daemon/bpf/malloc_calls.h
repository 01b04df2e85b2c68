/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Pairs the entries of allocation functions with their returns, which have the same stack pointer.
 * A call can end without a return, by an exception or a tail call, and a return can lack an entry.
 * This code uses no BPF helper, so that tests can run it.
 */
#ifndef BPF_MALLOC_CALLS_H
#define BPF_MALLOC_CALLS_H
#include <stdbool.h>

#include "daemon/bpf/malloc_shared.h"

#define MALLOC_CALL_DEPTH_MAX 4

#define FLAG_CARRY 0
#define FLAG_PARITY 2
#define FLAG_ZERO 6
#define FLAG_SIGN 7
#define FLAG_OVERFLOW 11

struct malloc_call {
	__u64 sp; /* 0 in an unused entry */
	__u64 size;
	__u64 pointer; /* the first argument of realloc() and posix_memalign() */
	/* The block that the last nested call returned. That call has counted it. */
	__u64 nested_result;
	enum malloc_signature signature;
};

/* The calls of a thread that are in progress, innermost first. */
struct malloc_call_stack {
	struct malloc_call calls[MALLOC_CALL_DEPTH_MAX];
};

static inline void malloc_pop_call(struct malloc_call_stack *stack)
{
	for (int i = 1; i < MALLOC_CALL_DEPTH_MAX; i++)
		stack->calls[i - 1] = stack->calls[i];
	stack->calls[MALLOC_CALL_DEPTH_MAX - 1].sp = 0;
}

/* Discard the calls whose frames are below @sp. */
static inline void malloc_discard_calls(struct malloc_call_stack *stack, __u64 sp)
{
	for (int i = 0; i < MALLOC_CALL_DEPTH_MAX; i++) {
		if (!stack->calls[0].sp || stack->calls[0].sp >= sp)
			return;
		malloc_pop_call(stack);
	}
}

/* Push the call of a function with @signature, at whose entry the registers are @regs. */
static inline void malloc_begin_call(struct malloc_call_stack *stack,
				     enum malloc_signature signature, const struct user_regs *regs)
{
	malloc_discard_calls(stack, regs->sp + 1);
	for (int i = MALLOC_CALL_DEPTH_MAX - 1; i > 0; i--)
		stack->calls[i] = stack->calls[i - 1];
	struct malloc_call *call = &stack->calls[0];
	call->sp = regs->sp;
	call->pointer = regs->di;
	call->nested_result = 0;
	call->signature = signature;
	if (signature == SIGNATURE_MALLOC)
		call->size = regs->di;
	else if (signature == SIGNATURE_CALLOC)
		call->size = regs->di * regs->si; /* the call fails if this overflows */
	else if (signature == SIGNATURE_POSIX_MEMALIGN)
		call->size = regs->dx;
	else
		call->size = regs->si;
}

/* Move the call that returns at @sp to *@call. Returns false if its entry was not seen. */
static inline bool malloc_end_call(struct malloc_call_stack *stack, __u64 sp,
				   struct malloc_call *call)
{
	malloc_discard_calls(stack, sp);
	if (!sp || stack->calls[0].sp != sp)
		return false;
	*call = stack->calls[0];
	malloc_pop_call(stack);
	return true;
}

/*
 * Note that @call, which has just ended, returned the block at @address. Returns false if the call
 * failed, or only passed on the block of a nested call.
 */
static inline bool malloc_claim_result(struct malloc_call_stack *stack,
				       const struct malloc_call *call, __u64 address)
{
	stack->calls[0].nested_result = address;
	return address && address != call->nested_result;
}

/* Return whether @condition, the low four bits of a jump's opcode, holds for @flags. */
static inline bool malloc_test_condition(__u8 condition, __u64 flags)
{
	__u64 carry = flags >> FLAG_CARRY & 1, zero = flags >> FLAG_ZERO & 1;
	__u64 sign = flags >> FLAG_SIGN & 1, overflow = flags >> FLAG_OVERFLOW & 1;
	__u64 parity = flags >> FLAG_PARITY & 1, less = sign ^ overflow;
	/* One bit for each pair of codes: O, B, E, BE, S, P, L and LE. An odd code negates. */
	__u64 results = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 |
			parity << 5 | less << 6 | (less | zero) << 7 |
			1 << MALLOC_UNCONDITIONAL / 2;
	return (results >> (condition / 2 & 15) ^ condition) & 1;
}

static inline __u64 malloc_evaluate_expression(struct malloc_expression expression,
					       const struct user_regs *regs)
{
	__u64 index = expression.register_offset / sizeof(__u64);
	/* Otherwise clang may check a copy of the index, and the verifier loses the bound. */
	asm volatile("" : "+r"(index));
	if (index >= sizeof(*regs) / sizeof(__u64))
		return 0;
	return ((const __u64 *)regs)[index] + expression.addend;
}

#endif
