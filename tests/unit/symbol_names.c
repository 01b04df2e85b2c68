#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "libpp/symbols/names.h"
#include "libsym/cold_symbol.h"
#include "libutil/escape.h"
#include "pp/worker/demangle.h"

static void assert_demangled(const char *raw, enum demangle_dialect dialect, const char *expected)
{
	cleanup(buffer_free) struct buffer out = {};
	demangle_name(raw, dialect, &out);
	assert_string_equal(buffer_get_text(&out), expected);
}

static void test_demangle_supports_each_language(void **)
{
	assert_demangled("_ZN6Ledger9reconcileEi", DIALECT_NONE, "Ledger::reconcile(int)");
	assert_demangled("_Znwm@plt", DIALECT_NONE, "operator new(unsigned long)@plt");
	assert_demangled("_ZN4core3fmt5write17h0123456789abcdefE", DIALECT_NONE,
			 "core::fmt::write");
	assert_demangled("_RNvCs1234_6ledger9reconcile", DIALECT_NONE, "ledger::reconcile");
	assert_demangled("camlLedger__reconcile_348", DIALECT_OCAML, "Ledger.reconcile");
	assert_demangled("camlStdlib__List.map_dps_1313", DIALECT_OCAML, "Stdlib.List.map_dps");
	assert_demangled("camlLedger.a__b$2b_7", DIALECT_OCAML, "Ledger.a__b+");
	assert_demangled("runtime.memmove.abi0", DIALECT_GO, "runtime.memmove");
	assert_demangled("camlLedger__reconcile_348", DIALECT_NONE, "");
	assert_demangled("caml_alloc_1", DIALECT_OCAML, "");
	assert_demangled("_Zzz", DIALECT_NONE, "");
}

/* Each argument refers to the previous argument twice, so the output size doubles 30 times. */
static void test_exponentially_expanding_name_is_truncated(void **)
{
	cleanup(buffer_free) struct buffer name = {}, out = {};
	buffer_printf(&name, "_Z1f1AIiiE");
	for (const char *digit = "0123456789ABCDEFGHIJKLMNOPQRST"; *digit; digit++)
		buffer_printf(&name, "S_IS%c_S%c_E", *digit, *digit);
	demangle_name(buffer_get_text(&name), DIALECT_NONE, &out);
	assert_int_equal(out.size, DEMANGLED_MAX + 3);
}

static void assert_simplified(const char *name, const char *expected)
{
	cleanup(buffer_free) struct buffer out = {};
	names_simplify_templates(name, &out);
	assert_string_equal(buffer_get_text(&out), expected);
}

static void test_smart_demangling_removes_only_default_arguments(void **)
{
	assert_simplified("f(std::vector<std::__cxx11::basic_string<char, std::char_traits<char>, "
			  "std::allocator<char> >, std::allocator<int> >&)",
			  "f(vector<string>&)");
	assert_simplified("g(int, std::allocator<int>)", "g(int, allocator<int>)");
	assert_simplified("mystd::h(a::std::b)", "mystd::h(a::std::b)");
}

static void test_cold_parts_resolve_to_parent_function(void **)
{
	assert_int_equal(cold_symbol_get_base_length("f.cold.2962", 11), 1);
	assert_int_equal(cold_symbol_get_base_length("f.cold2", 7), 7);
	cleanup(cold_symbol_resolver_free) struct cold_symbol_resolver parents = {};
	cold_symbol_request_parent(&parents, "f.cold", 6);
	cold_symbol_add_candidate(&parents, "f", 1, 1, 0x100);
	cold_symbol_add_candidate(&parents, "f", 1, 2, 0x200);
	uint64_t address = 0;
	assert_true(cold_symbol_find_parent(&parents, "f.cold", 6, 2, &address));
	assert_int_equal(address, 0x200);
	assert_false(cold_symbol_find_parent(&parents, "f.cold", 6, 3, &address));
}

static void test_every_byte_is_escaped_at_every_index(void **)
{
	for (unsigned int byte = 1; byte <= UINT8_MAX; byte++) {
		for (int index = 0; index < 20; index++) {
			char name[] = "~ ~ ~ ~ ~ ~ ~ ~ ~ ~ ";
			name[index] = byte;
			cleanup(buffer_free) struct buffer out = {}, expected = {};
			buffer_printf(&expected,
				      byte >= ' ' && byte <= '~' ? "%.*s%c%s" : "%.*s\\x%02x%s",
				      index, name, byte, name + index + 1);
			assert_int_equal(escape_text(&out, name), expected.size);
			assert_string_equal(buffer_get_text(&out), buffer_get_text(&expected));
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_demangle_supports_each_language),
		cmocka_unit_test(test_exponentially_expanding_name_is_truncated),
		cmocka_unit_test(test_smart_demangling_removes_only_default_arguments),
		cmocka_unit_test(test_cold_parts_resolve_to_parent_function),
		cmocka_unit_test(test_every_byte_is_escaped_at_every_index),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
