/* Compares the unwinder's CFI rules for the C library with libdw's, and with inferred rules. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>

#include "daemon/unwind/cfi.h"
#include "daemon/unwind/expression.h"
#include "libutil/cleanup.h"

static struct elf_file libc;
static struct cfi_position text = { .file = &libc };
static struct cfi *cfi;

static int open_libc(void **)
{
	Dl_info found;
	assert_true(dladdr(getppid, &found));
	text.fd = open(found.dli_fname, O_RDONLY | O_CLOEXEC);
	assert_int_equal(elf_file_open(&libc, text.fd), 0);
	assert_non_null(elf_file_find_section(&libc, ".text", &text.segment));
	assert_non_null(cfi = cfi_create(&libc, text.fd));
	return 0;
}

static int close_libc(void **)
{
	cfi_destroy(cfi);
	elf_file_close(&libc);
	return close(text.fd);
}

static bool find_rule(uint64_t address, struct rule *rule)
{
	struct fde fde;
	return fde_table_find(&cfi->eh_frame, text.fd, address, &fde) == 0 &&
	       fde_compute_rule(&fde, address, rule);
}

static void compare_register(Dwarf_Frame *frame, const struct location *location, enum reg reg)
{
	Dwarf_Op op_buffer[3], *ops;
	size_t op_count;
	assert_int_equal(dwarf_frame_register(frame, reg, op_buffer, &ops, &op_count), 0);
	if (location->kind == LOCATION_SAME || location->kind == LOCATION_UNDEFINED) {
		assert_true(!op_count || reg == REG_SP);
	} else if (location->kind == LOCATION_AT_CFA) {
		assert_int_equal(op_count, location->offset ? 2 : 1);
		assert_int_equal(ops[0].atom, DW_OP_call_frame_cfa);
		assert_int_equal(location->offset, op_count == 2 ? ops[1].number : 0);
	} else if (location->kind == LOCATION_REGISTER) {
		assert_int_equal(location->reg, op_count ? ops[0].number : reg);
	} else {
		assert_true(op_count);
	}
}

static void test_rules_match_libdw(void **)
{
	Dwarf_CFI *libdw_cfi = dwarf_getcfi_elf(libc.elf);
	size_t compared_count = 0;
	for (uint64_t offset = 0; offset < text.segment.size; offset += 13) {
		uint64_t address = text.segment.address + offset;
		autofree Dwarf_Frame *frame = NULL;
		struct rule rule = {};
		bool is_covered = dwarf_cfi_addrframe(libdw_cfi, address, &frame) == 0;
		assert_int_equal(find_rule(address, &rule), is_covered);
		if (!is_covered)
			continue;
		Dwarf_Op *ops;
		size_t op_count;
		assert_int_equal(dwarf_frame_cfa(frame, &ops, &op_count), 0);
		if (rule.cfa.kind == LOCATION_REGISTER) {
			assert_int_equal(ops[0].number, rule.cfa.reg);
			assert_int_equal(ops[0].number2, rule.cfa.offset);
		} else {
			assert_memory_equal(&ops[0].atom, rule.cfa.code, 1);
		}
		for (enum reg reg = 0; reg < REG_COUNT; reg++)
			compare_register(frame, &rule.regs[reg], reg);
		compared_count++;
	}
	dwarf_cfi_end(libdw_cfi);
	assert_true(compared_count > 50000);
}

/* Infer the rule at the return address of each call, as if the library had no unwind data. */
static void test_inferred_rules_match_compiler_cfi(void **)
{
	struct code_reader code;
	cfi_init_code_reader(&text, &code);
	size_t call_count = 0, correct_count = 0, incorrect_count = 0;
	for (uint64_t pc = code.start + 16; pc < code.end; pc += 7) {
		struct rule expected, inferred;
		uint64_t target;
		if (code_find_call_before(&code, pc, &target) != CALL_DIRECT ||
		    target < code.start || target >= code.end || !find_rule(pc - 1, &expected) ||
		    expected.cfa.reg != REG_SP)
			continue;
		call_count++;
		if (!code_infer_rule(&code, pc, false, 4000, &inferred))
			continue;
		if (inferred.cfa.reg == REG_SP && inferred.cfa.offset == expected.cfa.offset)
			correct_count++;
		else
			incorrect_count++;
	}
	print_message("%zu calls: %zu correct, %zu incorrect\n", call_count, correct_count,
		      incorrect_count);
	/*
	 * Many of the other calls are to noreturn functions such as abort(), so no ret is
	 * reachable.
	 */
	assert_true(call_count > 500 && correct_count > call_count * 70 / 100 &&
		    incorrect_count < call_count / 100);
}

/* The linker's CFA rule for a PLT entry is SP + 8, or SP + 16 from offset 11 onwards. */
static void test_plt_expression_includes_pushed_word(void **)
{
	static const uint8_t code[] = { DW_OP_breg7, 8,		DW_OP_breg16, 0,
					DW_OP_lit15, DW_OP_and, DW_OP_lit11,  DW_OP_ge,
					DW_OP_lit3,  DW_OP_shl, DW_OP_plus };
	static const struct sample sample = { .word_size = 8 };
	struct regs regs = {};
	uint64_t cfa;
	regs_set(&regs, REG_SP, 1000);
	assert_false(expression_evaluate(code, sizeof(code), &sample, &regs, NULL, &cfa));
	for (uint64_t offset = 0; offset < 16; offset++) {
		regs_set(&regs, REG_PC, 0x1000 + offset);
		assert_true(expression_evaluate(code, sizeof(code), &sample, &regs, NULL, &cfa));
		assert_int_equal(cfa, offset < 11 ? 1008 : 1016);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_rules_match_libdw),
		cmocka_unit_test(test_inferred_rules_match_compiler_cfi),
		cmocka_unit_test(test_plt_expression_includes_pushed_word),
	};
	return cmocka_run_group_tests(tests, open_libc, close_libc);
}
