/* Tests the decoding of x86-64 code for the V8 and Ruby readers. */
#include <string.h>

#include "daemon/runtime/ruby/machine_code.h"
#include "daemon/runtime/v8/machine_code.h"
#include "libutil/array.h"
#include "tests/unit/test.h"

/* Expand to the bytes and the size of a string literal. */
#define CODE(literal) (const uint8_t *)(literal), sizeof(literal) - 1
#define ACCESSOR_ADDRESS 0x1000

#define BUILD_FRAME "\x55\x48\x89\xe5" /* push %rbp; mov %rsp, %rbp */

static void assert_accessor(const uint8_t *bytes, size_t size, uint64_t expected_address,
			    unsigned int expected_load_count)
{
	struct v8_table_reference reference = v8_decode_accessor(bytes, size, ACCESSOR_ADDRESS);
	assert_int_equal(reference.address, expected_address);
	assert_int_equal(reference.load_count, expected_load_count);
}

TEST(test_v8_accessor_with_absolute_address)
{
	/* mov $0x18c4000, %eax; ret */
	assert_accessor(CODE("\xb8\x00\x40\x8c\x01\xc3"), 0x18c4000, 0);
	/* movslq %edi, %rdi; lea (%rdi,%rdi,2), %rax; mov 0x2bc6840(,%rax,8), %rax; ret */
	assert_accessor(CODE("\x48\x63\xff\x48\x8d\x04\x7f\x48\x8b\x04\xc5\x40\x68\xbc\x02\xc3"),
			0x2bc6840, 0);
}

TEST(test_v8_accessor_with_relative_address)
{
	/* lea -0x107(%rip), %rdx; mov (%rdx,%rax,8), %rax; ret */
	assert_accessor(CODE("\x48\x8d\x15\xf9\xfe\xff\xff\x48\x8b\x04\xc2\xc3"), 0xf00, 0);
	/* mov 0xf9(%rip), %rax; ret */
	assert_accessor(CODE("\x48\x8b\x05\xf9\0\0\0\xc3"), 0x1100, 1);
	/* mov 0xf9(%rip), %rax; mov (%rax), %rax; ret */
	assert_accessor(CODE("\x48\x8b\x05\xf9\0\0\0\x48\x8b\x00\xc3"), 0x1100, 2);
}

TEST(test_v8_accessor_rejects_operand_bytes_and_truncated_code)
{
	/* add $-0x48, %rdi; xor %eax, %eax; ret. The immediate is the opcode of a mov to %eax. */
	assert_accessor(CODE("\x48\x83\xc7\xb8\x31\xc0\xc3"), 0, 0);
	assert_accessor(CODE("\xb8\x00\x40"), 0, 0);
	assert_accessor(CODE(""), 0, 0);
}

TEST(test_v8_frame_start_is_offset_of_frame_pointer_move)
{
	assert_int_equal(v8_find_frame_start(CODE(BUILD_FRAME)), 1);
	/* mov -0xc(%rcx), %ebx */
	assert_int_equal(v8_find_frame_start(CODE("\x8b\x59\xf4" BUILD_FRAME)), 4);
	/* The same bytes as the immediate of a mov to %eax. */
	assert_int_equal(v8_find_frame_start(CODE("\xb8" BUILD_FRAME)), 0);
	assert_int_equal(v8_find_frame_start(CODE("\x55\x48\x89")), 0);
}

TEST(test_v8_frame_teardown_at_each_epilogue_instruction)
{
	static const struct {
		const uint8_t *bytes;
		size_t size;
		bool is_after_teardown;
	} instructions[] = {
		{ CODE("\x48\x3b\xc2"), false },     /* cmp %rdx, %rax */
		{ CODE("\x74\x20"), false },	     /* je */
		{ CODE("\x48\x8b\x4d\xe8"), false }, /* mov -0x18(%rbp), %rcx */
		{ CODE("\x48\x8b\xe5"), false },     /* mov %rbp, %rsp */
		{ CODE("\x5d"), false },	     /* pop %rbp */
		{ CODE("\x48\x83\xf9\x02"), true },  /* cmp $2, %rcx */
		{ CODE("\x7f\x03"), true },	     /* jg */
		{ CODE("\xc2\x10\x00"), true },	     /* ret $16 */
		{ CODE("\x41\x5a"), true },	     /* pop %r10 */
		{ CODE("\x48\x8d\x24\xcc"), true },  /* lea (%rsp,%rcx,8), %rsp */
		{ CODE("\x41\x52"), true },	     /* push %r10 */
		{ CODE("\xc3"), true },		     /* ret */
		{ CODE("\x50"), false },	     /* push %rax */
		{ CODE("\xff\xd3"), false },	     /* call *%rbx */
		{ CODE("\xc2"), false },	     /* a truncated ret */
	};
	uint8_t bytes[64];
	size_t offset = sizeof(bytes);
	for (size_t i = ARRAY_SIZE(instructions); i--;) {
		offset -= instructions[i].size;
		memcpy(bytes + offset, instructions[i].bytes, instructions[i].size);
		assert_int_equal(v8_is_after_frame_teardown(bytes + offset, sizeof(bytes) - offset),
				 instructions[i].is_after_teardown);
	}
}

TEST(test_ruby_jumps_exclude_operand_bytes_and_indirect_jumps)
{
	/* mov $0xe9, %eax; jmp *%rax; je; jmp .+0x105; jmp .-0xfb */
	static const char code[] = "\xb8\xe9\0\0\0\xff\xe0\x74\x05\xe9\0\x01\0\0\xe9\0\xff\xff\xff";
	size_t offset = 0;
	int64_t target_offset;
	assert_true(ruby_find_next_jump(CODE(code), &offset, &target_offset));
	assert_int_equal(target_offset, 9 + 0x105);
	assert_true(ruby_find_next_jump(CODE(code), &offset, &target_offset));
	assert_int_equal(target_offset, 14 - 0xfb);
	assert_false(ruby_find_next_jump(CODE(code), &offset, &target_offset));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_v8_accessor_with_absolute_address),
		cmocka_unit_test(test_v8_accessor_with_relative_address),
		cmocka_unit_test(test_v8_accessor_rejects_operand_bytes_and_truncated_code),
		cmocka_unit_test(test_v8_frame_start_is_offset_of_frame_pointer_move),
		cmocka_unit_test(test_v8_frame_teardown_at_each_epilogue_instruction),
		cmocka_unit_test(test_ruby_jumps_exclude_operand_bytes_and_indirect_jumps),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
