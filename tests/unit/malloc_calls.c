/* Tests the pairing of entries and returns in the allocation probes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "daemon/bpf/malloc_calls.h"

#define BLOCK 0x7000
#define OTHER_BLOCK 0x8000

static void begin_malloc(struct malloc_call_stack *stack, uint64_t sp, uint64_t size)
{
	malloc_begin_call(stack, SIGNATURE_MALLOC, &(struct user_regs){ .sp = sp, .di = size });
}

/* Return the size of the block that the return at @sp adds, or 0. */
static uint64_t return_block(struct malloc_call_stack *stack, uint64_t sp, uint64_t address)
{
	struct malloc_call call;
	if (!malloc_end_call(stack, sp, &call) || !malloc_claim_result(stack, &call, address))
		return 0;
	return call.size;
}

static void test_size_is_read_from_arguments(void **)
{
	static const uint64_t expected_sizes[] = {
		[SIGNATURE_MALLOC] = 3,		[SIGNATURE_CALLOC] = 15, [SIGNATURE_MEMALIGN] = 5,
		[SIGNATURE_POSIX_MEMALIGN] = 7, [SIGNATURE_REALLOC] = 5,
	};
	for (enum malloc_signature signature = SIGNATURE_MALLOC; signature < SIGNATURE_FREE;
	     signature++) {
		struct malloc_call_stack stack = {};
		malloc_begin_call(&stack, signature,
				  &(struct user_regs){ .sp = 900, .di = 3, .si = 5, .dx = 7 });
		assert_int_equal(return_block(&stack, 900, BLOCK), expected_sizes[signature]);
	}
}

static void test_block_of_nested_calls_counts_once(void **)
{
	struct malloc_call_stack stack = {};
	for (uint64_t sp = 900; sp >= 700; sp -= 100)
		begin_malloc(&stack, sp, 10);
	assert_int_equal(return_block(&stack, 700, BLOCK), 10);
	assert_int_equal(return_block(&stack, 800, BLOCK), 0);
	assert_int_equal(return_block(&stack, 900, BLOCK), 0);
	/* The next call may reuse the address. */
	begin_malloc(&stack, 900, 20);
	assert_int_equal(return_block(&stack, 900, BLOCK), 20);
}

static void test_nested_call_for_another_block_counts_too(void **)
{
	struct malloc_call_stack stack = {};
	begin_malloc(&stack, 900, 10);
	begin_malloc(&stack, 800, 20);
	assert_int_equal(return_block(&stack, 800, OTHER_BLOCK), 20);
	assert_int_equal(return_block(&stack, 900, BLOCK), 10);
}

static void test_tail_call_replaces_its_caller(void **)
{
	struct malloc_call_stack stack = {};
	begin_malloc(&stack, 900, 10);
	begin_malloc(&stack, 900, 20);
	assert_int_equal(return_block(&stack, 900, BLOCK), 20);
	assert_int_equal(return_block(&stack, 900, OTHER_BLOCK), 0);
}

static void test_calls_without_return_hide_no_later_call(void **)
{
	struct malloc_call_stack stack = {};
	for (uint64_t sp = 5000; sp > 1000; sp -= 100)
		begin_malloc(&stack, sp, 10);
	for (uint64_t sp = 50; sp < 6000; sp += 50) {
		begin_malloc(&stack, sp, sp);
		assert_int_equal(return_block(&stack, sp, BLOCK), sp);
	}
}

static void test_return_without_entry_or_result_is_ignored(void **)
{
	struct malloc_call_stack stack = {};
	assert_int_equal(return_block(&stack, 0, BLOCK), 0);
	begin_malloc(&stack, 900, 10);
	assert_int_equal(return_block(&stack, 800, BLOCK), 0);
	assert_int_equal(return_block(&stack, 900, 0), 0);
}

#define CHECK_CONDITION(condition, suffix)                                                         \
	do {                                                                                       \
		uint64_t flags;                                                                    \
		bool expected;                                                                     \
		asm("cmp %3, %2; set" suffix " %1; lea -128(%%rsp), %%rsp; pushf; pop %0;"         \
		    "lea 128(%%rsp), %%rsp"                                                        \
		    : "=&r"(flags), "=&q"(expected)                                                \
		    : "r"(left), "r"(right)                                                        \
		    : "cc");                                                                       \
		assert_int_equal(malloc_test_condition(condition, flags), expected);               \
		assert_int_equal(malloc_test_condition(condition + 1, flags), !expected);          \
		assert_true(malloc_test_condition(MALLOC_UNCONDITIONAL, flags));                   \
	} while (0)

static void test_conditions_agree_with_processor(void **)
{
	static const int64_t values[] = { INT64_MIN, -2, -1, 0, 1, 3, INT64_MAX };
	const size_t value_count = sizeof(values) / sizeof(*values);
	for (size_t i = 0; i < value_count * value_count; i++) {
		int64_t left = values[i / value_count], right = values[i % value_count];
		CHECK_CONDITION(0x0, "o");
		CHECK_CONDITION(0x2, "b");
		CHECK_CONDITION(0x4, "e");
		CHECK_CONDITION(0x6, "be");
		CHECK_CONDITION(0x8, "s");
		CHECK_CONDITION(0xa, "p");
		CHECK_CONDITION(0xc, "l");
		CHECK_CONDITION(0xe, "le");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_size_is_read_from_arguments),
		cmocka_unit_test(test_block_of_nested_calls_counts_once),
		cmocka_unit_test(test_nested_call_for_another_block_counts_too),
		cmocka_unit_test(test_tail_call_replaces_its_caller),
		cmocka_unit_test(test_calls_without_return_hide_no_later_call),
		cmocka_unit_test(test_return_without_entry_or_result_is_ignored),
		cmocka_unit_test(test_conditions_agree_with_processor),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
