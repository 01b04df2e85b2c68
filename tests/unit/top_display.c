/* Tests that any name is clipped to its width, and that none of its control codes survives. */
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "libutil/array.h"
#include "libutil/cleanup.h"
#include "pp/top/display.h"
#include "tests/unit/test.h"

static void assert_clipped(const char *text, size_t width, const char *expected)
{
	cleanup(buffer_free) struct buffer out = {};
	display_append_clipped(&out, text, width);
	assert_string_equal(buffer_get_text(&out), expected);
}

TEST(wide_character_is_never_split)
{
	assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
	assert_clipped("数据库", 6, "数据库");
	assert_clipped("数据库", 5, "数据…");
	assert_clipped("数据库", 4, "数…");
	assert_clipped("数据库", 0, "");
}

TEST(combining_character_needs_a_base)
{
	assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
	assert_clipped("e\u0301", 1, "e\u0301");
	assert_clipped("\u0301e", 20, "\\xcc\\x81e");
}

TEST(long_name_keeps_both_ends)
{
	assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
	cleanup(buffer_free) struct buffer out = {};
	display_append_name(&out, "libexample.so.1+0x1234", 14);
	assert_string_equal(buffer_get_text(&out), "libexa…+0x1234");
}

TEST(other_locales_get_ascii)
{
	assert_non_null(setlocale(LC_CTYPE, "C"));
	assert_clipped("é", 8, "\\xc3\\xa9");
	assert_clipped("service", 5, "serv~");
}

static void generate_name(unsigned int *seed, struct buffer *name)
{
	static const char *const parts[] = { "a",      " ",    "数",	    "\u0301", "\u200b",
					     "\u202e", "😀",   "\033[2J",   "\n",     "\1",
					     "\xc3",   "\x9b", "\U000e0fff" };
	for (int count = rand_r(seed) % 12; count; count--)
		buffer_printf(name, "%s", parts[rand_r(seed) % ARRAY_SIZE(parts)]);
}

TEST(padded_name_has_the_exact_width)
{
	unsigned int seed = 1;
	for (int i = 0; i < 4000; i++) {
		assert_non_null(setlocale(LC_CTYPE, i < 3000 ? "C.UTF-8" : "C"));
		cleanup(buffer_free) struct buffer name = {}, out = {};
		generate_name(&seed, &name);
		size_t width = rand_r(&seed) % 30;
		if (i % 2)
			display_append_padded(&out, buffer_get_text(&name), width);
		else
			display_append_name(&out, buffer_get_text(&name), width);

		wchar_t characters[128];
		size_t count = mbstowcs(characters, buffer_get_text(&out), ARRAY_SIZE(characters));
		assert_in_range(count, 0, ARRAY_SIZE(characters) - 1);
		assert_int_equal(wcswidth(characters, count), width);
		assert_int_equal(display_find_line_break(buffer_get_text(&name), width) > 0,
				 name.size > 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(wide_character_is_never_split),
		cmocka_unit_test(combining_character_needs_a_base),
		cmocka_unit_test(long_name_keeps_both_ends),
		cmocka_unit_test(other_locales_get_ascii),
		cmocka_unit_test(padded_name_has_the_exact_width),
	};
	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
