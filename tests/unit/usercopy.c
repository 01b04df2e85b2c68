/* Tests the detection of the BPF usercopy deadlock with synthetic data for many kernel versions. */
#include "daemon/supervisor/usercopy.h"

#include "libutil/array.h"
#include "tests/unit/test.h"

#define FIELD_OFFSET 0xa88
#define CHECK_ADDRESS 0xffffffff81300000

#define HARDENED_SYMBOLS                                                                           \
	"ffffffff81200000 T find_vmap_area\nffffffff81200100 T find_vm_area\n"                     \
	"ffffffff81300000 t check_heap_object\nffffffff81300200 T __check_object_size\n"           \
	"ffffffff81300200 t an_alias\nffffffff81300280 T __check_object_size_other\n"              \
	"ffffffff81900000 t __check_object_size.cold\nffffffff81900040 t next\n"

/* call find_vmap_area, at CHECK_ADDRESS */
#define CALL_LOOKUP 0xe8, 0xfb, 0xff, 0xef, 0xff
/* mov FIELD_OFFSET(%rax), %eax */
#define LOAD_PAGEFAULT_DISABLED 0x8b, 0x80, 0x88, 0x0a, 0x00, 0x00

static const uint8_t code_before_bug[16] = { 0xe8, 0x00, 0x01, 0x00, 0x00 };
static const uint8_t code_with_bug[16] = { CALL_LOOKUP };
static const uint8_t code_with_fix[16] = { CALL_LOOKUP, LOAD_PAGEFAULT_DISABLED };

static struct usercopy_symbols parse_symbols(const char *text)
{
	return usercopy_parse_symbols(cursor_create(text, strlen(text)));
}

/* @code is NULL to simulate unreadable kernel code. */
static bool can_deadlock(const char *release, const char *kallsyms, const uint8_t *code)
{
	struct usercopy_kernel_info kernel_info = { .version =
							    kernel_version_parse(release, "", ""),
						    .symbols = parse_symbols(kallsyms),
						    .is_code_scanned = code != NULL };
	if (code)
		usercopy_scan_code(&kernel_info, code, sizeof(code_with_fix), CHECK_ADDRESS,
				   FIELD_OFFSET);
	return usercopy_can_deadlock(&kernel_info);
}

TEST(test_upstream_version_is_parsed_for_each_distribution)
{
	static const struct {
		const char *release, *build, *signature;
		struct kernel_version expected;
	} cases[] = {
		{ "6.1.0-9-amd64\n", "#1 SMP Debian 6.1.27-1 (2023-05-08)\n", "", { 6, 1, 27 } },
		{ "6.1.0-0.deb11.13-amd64", "#1 SMP Debian 6.1.55-1~bpo11+1", "", { 6, 1, 55 } },
		{ "6.12.100+deb12-amd64", "#1 SMP Debian 6.12.100-1~deb12u1", "", { 6, 12, 100 } },
		{ "6.2.0-39-generic",
		  "#40~22.04.1-Ubuntu SMP",
		  "Ubuntu 6.2.0-39.40~22.04.1-generic 6.2.16\n",
		  { 6, 2, 16 } },
		{ "5.14.0-284.11.1.el9_2.x86_64", "#1 SMP", "", { 5, 14, 0 } },
		{ "5.14.21-150500.55.39-default", "#1 SMP", "", { 5, 14, 21 } },
		{ "6.1.25-37.47.amzn2023.x86_64", "#1 SMP", "", { 6, 1, 25 } },
		{ "6.3-rc7", "#1 SMP", "", { 6, 3, 0 } },
		{ "6.1.0-custom", "#1 SMP Debian 12.2.99", "", { 6, 1, 0 } },
		{ "6.1.4294967332", "", "", {} },
		{ "", "#1 SMP Debian 6.1.55-1", "", {} },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct kernel_version version =
			kernel_version_parse(cases[i].release, cases[i].build, cases[i].signature);
		assert_memory_equal(&version, &cases[i].expected, sizeof(version));
	}
}

TEST(test_version_is_used_without_symbols_or_code)
{
	static const char *const affected[] = { "5.14.0-284.el9", "5.19.0", "6.0.19", "6.1.35",
						"6.2.16",	  "6.3.9",  "" };
	static const char *const safe[] = { "5.10.223", "5.15.0-91", "5.18.19", "6.1.36",
					    "6.3.10",	"6.4.0",     "7.0.0" };
	for (size_t i = 0; i < ARRAY_SIZE(affected); i++)
		assert_true(can_deadlock(affected[i], "", NULL));
	for (size_t i = 0; i < ARRAY_SIZE(safe); i++)
		assert_false(can_deadlock(safe[i], "", NULL));
}

TEST(test_code_scan_detects_backports)
{
	assert_false(can_deadlock("5.14.0-70.el9", HARDENED_SYMBOLS, code_before_bug));
	assert_true(can_deadlock("5.14.0-284.el9", HARDENED_SYMBOLS, code_with_bug));
	assert_true(can_deadlock("5.15.0", HARDENED_SYMBOLS, code_with_bug));
	assert_false(can_deadlock("5.14.0-427.el9", HARDENED_SYMBOLS, code_with_fix));
	assert_false(can_deadlock("6.2.0-39", HARDENED_SYMBOLS, code_with_fix));
	assert_true(can_deadlock("6.2.0-20", HARDENED_SYMBOLS, code_with_bug));
	/* The call to find_vmap_area() may be inlined. */
	assert_true(can_deadlock("6.2.0", HARDENED_SYMBOLS, code_before_bug));
}

TEST(test_symbols_without_addresses_are_used)
{
	assert_false(can_deadlock("6.2.0", "0 T find_vmap_area\n", NULL));
	assert_true(can_deadlock("5.15.0", "0 T find_vmap_area\n0 T __check_object_size\n", NULL));
	assert_false(can_deadlock("5.14.0", "0 t find_vmap_area\n0 T __check_object_size\n", NULL));
}

TEST(test_check_function_sizes_are_parsed)
{
	struct usercopy_symbols symbols = parse_symbols(HARDENED_SYMBOLS);
	assert_int_equal(symbols.function_count, 3);
	assert_int_equal(symbols.functions[0].size, 0x200);
	assert_int_equal(symbols.functions[1].size, 0x80);
	assert_int_equal(symbols.functions[2].size, 0x40);
}

TEST(test_last_boot_parameter_can_disable_check)
{
	assert_true(usercopy_is_disabled("hardened_usercopy=off\n"));
	assert_true(usercopy_is_disabled("quiet hardened_usercopy=on hardened_usercopy=0 ro"));
	assert_false(usercopy_is_disabled("hardened_usercopy=off hardened_usercopy=on"));
	assert_false(usercopy_is_disabled("quiet -- hardened_usercopy=off"));
	assert_false(usercopy_is_disabled("x.hardened_usercopy=off y=\"a hardened_usercopy=0\""));
	assert_false(usercopy_can_deadlock(&(struct usercopy_kernel_info){
		.version = { 6, 2, 0 }, .is_disabled_at_boot = true }));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_upstream_version_is_parsed_for_each_distribution),
		cmocka_unit_test(test_version_is_used_without_symbols_or_code),
		cmocka_unit_test(test_code_scan_detects_backports),
		cmocka_unit_test(test_symbols_without_addresses_are_used),
		cmocka_unit_test(test_check_function_sizes_are_parsed),
		cmocka_unit_test(test_last_boot_parameter_can_disable_check),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
