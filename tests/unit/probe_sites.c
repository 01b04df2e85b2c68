/* Tests the choice of probe sites, on functions in this program's own file. */
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "daemon/unwind/probe_sites.h"
#include "libutil/cleanup.h"
#include "libutil/elf_file.h"
#include "libutil/error.h"

#define CONDITION_EQUAL 4

asm(R"(
	.pushsection .text
	.macro function name
	.cfi_endproc
\name:	.cfi_startproc
	.endm
fast_path:
	.cfi_startproc
	endbr64; cmp $64, %rdi
fast_path_entry:
	ja 1f; push %rbx; mov (%rdi), %rbx; test %rbx, %rbx
fast_path_jump:
	je 1f; lea 16(%rbx), %rax; pop %rbx; ret
1:	ud2
function result_in_memory
	endbr64
result_in_memory_entry:
	push %rbx; test %rdi, %rdi; je 1f; mov (%rdi), %rax
1:	pop %rbx
result_in_memory_return:
	ret
function loop_at_entry
	nop
1:	test %rsi, %rsi; jne 1b; ret
function clobbered_argument
	add $8, %rdi; jne 1f
1:	ret
function memset_tail_call
	push %rbx; call abort@PLT; mov %rax, %rdi; pop %rbx
memset_tail_call_jump:
	jmp memset@PLT
function no_return
	push %rbx; call abort@PLT
function following_function
	ret
function forwarder
	jmp free@PLT
function jump_table
	push %rbx
	.cfi_def_cfa_offset 16
	jmp *(%rsi, %rdi, 8)
	.cfi_endproc
	.purgem function
	.popsection
)");

static struct elf_file file;

static uint64_t get_address(const char *label)
{
	GElf_Sym symbol;
	assert_true(elf_file_find_symbol(&file, label, true, &symbol));
	return symbol.st_value;
}

static struct probe_site_list find_sites(const char *name, enum malloc_signature signature,
					 size_t expected_count)
{
	struct probe_site_list sites = {};
	struct probed_function function = { name, get_address(name), signature };
	assert_int_equal(probe_sites_find(&file, &function, 1, &sites, NULL), 0);
	assert_int_equal(sites.entries.count, expected_count);
	return sites;
}

static void assert_site_is_at(const struct malloc_site *site, const char *label)
{
	uint64_t address = get_address(label), offset = 0;
	array_for_each(segment, &file.segments)
		if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
			offset = address - segment->p_vaddr + segment->p_offset;
	assert_int_equal(site->file_offset, offset);
}

#define assert_expression(expression, name, expected_addend)                                       \
	do {                                                                                       \
		assert_true((expression).is_known);                                                \
		assert_int_equal((expression).register_offset, offsetof(struct user_regs, name));  \
		assert_int_equal((expression).addend, expected_addend);                            \
	} while (0)

static void test_entry_and_return_are_probed_at_jumps(void **)
{
	cleanup(array_free) struct probe_site_list sites =
		find_sites("fast_path", SIGNATURE_MALLOC, 2);
	const struct malloc_site *entry = &sites.entries.items[0], *jump = entry + 1;
	assert_site_is_at(entry, "fast_path_entry");
	assert_int_equal(entry->signature, SIGNATURE_MALLOC);
	assert_site_is_at(jump, "fast_path_jump");
	assert_int_equal(jump->condition, CONDITION_EQUAL);
	assert_false(jump->returns[true].result.is_known);
	assert_expression(jump->returns[false].result, bx, 16);
	assert_expression(jump->returns[false].sp, sp, 8);
}

static void test_return_is_probed_if_result_is_in_no_register(void **)
{
	cleanup(array_free) struct probe_site_list sites =
		find_sites("result_in_memory", SIGNATURE_MALLOC, 2);
	const struct malloc_site *entry = &sites.entries.items[0], *exit = entry + 1;
	assert_site_is_at(entry, "result_in_memory_entry");
	assert_site_is_at(exit, "result_in_memory_return");
	assert_int_equal(exit->condition, MALLOC_UNCONDITIONAL);
	assert_expression(exit->returns[true].result, ax, 0);
	assert_expression(exit->returns[true].sp, sp, 0);
}

static void test_entry_probe_runs_once_and_sees_arguments(void **)
{
	static const char *const names[] = { "loop_at_entry", "clobbered_argument" };
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		cleanup(array_free) struct probe_site_list sites =
			find_sites(names[i], SIGNATURE_FREE, 1);
		assert_site_is_at(sites.entries.items, names[i]);
	}
}

static void test_tail_call_of_memset_returns_its_argument(void **)
{
	cleanup(array_free) struct probe_site_list sites =
		find_sites("memset_tail_call", SIGNATURE_CALLOC, 2);
	assert_site_is_at(&sites.entries.items[1], "memset_tail_call_jump");
	assert_expression(sites.entries.items[1].returns[true].result, di, 0);
}

static void test_bytes_after_last_call_are_not_probed(void **)
{
	cleanup(array_free) struct probe_site_list sites =
		find_sites("no_return", SIGNATURE_MALLOC, 1);
	assert_site_is_at(sites.entries.items, "no_return");
}

static void test_forwarder_is_not_probed(void **)
{
	find_sites("forwarder", SIGNATURE_FREE, 0);
}

static void test_jump_table_is_refused(void **)
{
	cleanup(array_free) struct probe_site_list sites = {};
	struct probed_function function = { "malloc", get_address("jump_table"), SIGNATURE_MALLOC };
	struct error err;
	assert_int_equal(probe_sites_find(&file, &function, 1, &sites, &err), -ENOTSUP);
	assert_string_equal(err.message, "the returns of malloc() cannot be found");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_entry_and_return_are_probed_at_jumps),
		cmocka_unit_test(test_return_is_probed_if_result_is_in_no_register),
		cmocka_unit_test(test_entry_probe_runs_once_and_sees_arguments),
		cmocka_unit_test(test_tail_call_of_memset_returns_its_argument),
		cmocka_unit_test(test_bytes_after_last_call_are_not_probed),
		cmocka_unit_test(test_forwarder_is_not_probed),
		cmocka_unit_test(test_jump_table_is_refused),
	};
	autoclose int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	if (elf_file_open(&file, fd) < 0)
		return EXIT_FAILURE;
	int failure_count = cmocka_run_group_tests(tests, NULL, NULL);
	elf_file_close(&file);
	return failure_count;
}
