/* Tests the alignment, the function filters and the inclusive counts of the text views. */
#include "libpp/formats/registry.h"
#include "libpp/views/function_filter.h"
#include "libpp/views/table.h"
#include "tests/unit/profile_fixture.h"

/* Four wide characters, and an `e` with a combining accent. */
#define WIDE "\u8bf7\u6c42\u5904\U0001f680"
#define COMBINING "e\u0301"

static struct profile *create_single_profile(void)
{
	struct profile *profile = create_profile(MEASURE_CPU, (double[]){ 10, 10 });
	profile->source_count = 1;
	profile->bucket_seconds = 1;
	return profile;
}

static const struct profile_image *add_image(struct profile *profile, const char *path)
{
	return profile_add_image(profile, &(struct image_info){ IMAGE_ELF, path, "", "" });
}

static uint32_t add_call(struct profile *profile, uint32_t parent, const char *name, uint32_t line)
{
	const struct profile_function function = {
		.image = add_image(profile, "app"), .name = name, .raw_name = name, .file = "app.c"
	};
	return add_frame(profile, parent, &function, line);
}

static void add_default_task(struct profile *profile)
{
	profile_add_task(profile,
			 &(struct profile_task){ .application = add_image(profile, "app") });
}

/* Add a sample whose names are all @name, except that its function and comm are `END`. */
static void add_named_sample(struct profile *profile, const char *name)
{
	const struct profile_function function = { .image = add_image(profile, name),
						   .name = "END",
						   .raw_name = "END",
						   .file = name,
						   .line = 1 };
	const struct profile_task task = {
		.application = add_image(profile, *name == 'a' ? "other" : name),
		.comm = "END",
		.service = name,
		.cmdline = name,
	};
	const struct profile_sample sample = { .count = 1,
					       .time = profile->samples.count,
					       .node = add_frame(profile, 0, &function, 1),
					       .task = profile_add_task(profile, &task)->id };
	assert_int_equal(profile_add_sample(profile, &sample, 1), 0);
}

/* Return the text report, which the caller frees. */
static char *write_report(const struct profile *profile, struct report_options options)
{
	char *text;
	size_t size;
	struct error err = {};
	FILE *file = open_memstream(&text, &size);
	assert_int_equal(report_write(&(struct report){ &options, .profile = profile },
				      format_find("text", &err), file, &err),
			 0);
	assert_int_equal(fclose(file), 0);
	return text;
}

/* Return the display width from @start to @end, using only the characters of these tests. */
static int get_width(const char *start, const char *end)
{
	int width = 0;
	for (; start < end; start++) {
		uint8_t byte = *start;
		if (byte >= 0xe0)
			width += 2;
		else if (byte < 0x80)
			width++;
	}
	return width;
}

/* Assert that @expected_count lines of @text have the word `END` in the column of @title. */
static void assert_aligned(char *text, const char *title, int indent, int expected_count)
{
	int title_column = -1, count = 0;
	for (const char *line; (line = strsep(&text, "\n"));) {
		if (strstr(line, title))
			title_column = get_width(line, strstr(line, title));
		const char *end = strstr(line, "END");
		count += end && get_width(line, end) == title_column + indent;
	}
	assert_int_equal(count, expected_count);
}

TEST(test_long_wide_and_combining_names_keep_columns_aligned)
{
	static const char *const names[] = {
		"a",
		WIDE,
		COMBINING COMBINING,
		"\t\xff",
		"a-name-that-is-longer-than-any-default-column",
		"x" WIDE WIDE WIDE WIDE WIDE WIDE WIDE WIDE WIDE WIDE COMBINING,
	};
	cleanup(profile_destroy_p) struct profile *profile = create_single_profile();
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		add_named_sample(profile, names[i]);
	finish_profile(profile);

	static const struct {
		struct report_options options;
		const char *title;
		int indent;
	} cases[] = {
		{ { .view = VIEW_SYMBOLS, .debug_info = true }, "symbol name", 0 },
		{ { .view = VIEW_CALLGRAPH }, "symbol name", 0 },
		{ { .view = VIEW_TREE }, "symbol name", 2 },
		{ { .view = VIEW_TREE, .long_filenames = true }, "symbol name", 2 },
		{ { .view = VIEW_GROUPS,
		    .group_fields = { FIELD_SERVICE, FIELD_CMDLINE, FIELD_LINE, FIELD_COMM },
		    .group_field_count = 4 },
		  "comm",
		  0 },
		{ { .view = VIEW_TIMELINE,
		    .group_fields = { FIELD_SERVICE, FIELD_COMM },
		    .group_field_count = 2 },
		  "comm",
		  0 },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		autofree char *text = write_report(profile, cases[i].options);
		assert_aligned(text, cases[i].title, cases[i].indent, ARRAY_SIZE(names));
	}
}

TEST(test_long_command_line_is_shortened_only_before_another_column)
{
	char name[200] = {};
	memset(name, 'x', sizeof(name) - 1);
	cleanup(profile_destroy_p) struct profile *profile = create_single_profile();
	add_named_sample(profile, name);
	finish_profile(profile);

	struct report_options options = { .view = VIEW_GROUPS,
					  .group_fields = { FIELD_CMDLINE, FIELD_COMM },
					  .group_field_count = 2 };
	autofree char *shortened = write_report(profile, options);
	assert_non_null(strstr(shortened, "x... END\n"));
	options.long_filenames = true;
	autofree char *with_long_names = write_report(profile, options);
	assert_non_null(strstr(with_long_names, name));
	options.long_filenames = false;
	options.group_field_count = 1;
	autofree char *as_last_column = write_report(profile, options);
	assert_non_null(strstr(as_last_column, name));
}

TEST(test_filters_match_names_before_patterns)
{
	static const char *const names[] = {
		"operator*(V, V)",
		"operator+(V, V)",
		"V::operator[](int)",
		"f(char*)",
		"f(char*, int)",
		"[unknown]",
		"n",
		"shop.Cart.add",
	};
	/* @expected has a digit for each name. */
	static const struct {
		const char *included, *excluded, *expected;
	} cases[] = {
		{ "", "", "11111111" },
		{ "operator*", "", "10000000" },
		{ "", "operator*", "01111111" },
		{ "*operator*", "operator*", "01100000" },
		{ "V::operator[]", "", "00100000" },
		{ "f(char*)", "", "00010000" },
		{ "f", "", "00011000" },
		{ "?", "", "00011010" },
		{ "[unknown]", "", "00000100" },
		{ "shop.*,[m-o]", "", "00000011" },
		{ "shop", "", "00000000" },
		{ "", "*(*", "00000111" },
	};
	cleanup(profile_destroy_p) struct profile *profile = create_single_profile();
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		add_call(profile, 0, names[i], 0);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct report_options options = {};
		assert_true(string_list_split(&options.include_symbols, cases[i].included, true));
		assert_true(string_list_split(&options.exclude_symbols, cases[i].excluded, true));
		autofree bool *is_selected = function_filter_select(&options, profile);
		char actual[ARRAY_SIZE(names) + 1] = {};
		for (size_t id = 0; id < ARRAY_SIZE(names); id++)
			actual[id] = '0' + is_selected[id];
		assert_string_equal(actual, cases[i].expected);
		string_list_free(&options.include_symbols);
		string_list_free(&options.exclude_symbols);
	}
}

TEST(test_inclusive_count_of_a_line_has_each_sample_once)
{
	cleanup(profile_destroy_p) struct profile *profile = create_single_profile();
	add_default_task(profile);
	/* walk() calls itself on line 2, and calls visit() on lines 3 and 4. */
	uint32_t recursion = add_call(profile, add_call(profile, 0, "walk", 2), "walk", 2);
	uint32_t first_call = add_call(profile, recursion, "walk", 3);
	uint32_t second_call = add_call(profile, recursion, "walk", 4);
	add_samples(profile, 0, add_call(profile, first_call, "visit", 9), 70, 1);
	add_samples(profile, 0, add_call(profile, second_call, "visit", 9), 20, 1);
	add_samples(profile, 0, add_call(profile, 0, "walk", 4), 5, 1);
	finish_profile(profile);

	const struct report_options options = { .view = VIEW_GROUPS,
						.group_fields = { FIELD_LINE },
						.group_field_count = 1 };
	cleanup(table_free) struct table table = {};
	struct error err = {};
	assert_int_equal(
		table_build(&table, &(struct report){ &options, .profile = profile }, &err), 0);
	/* The line, its self count and its inclusive count. */
	static const uint64_t expected[][3] = {
		{ 9, 90, 90 }, { 4, 5, 25 }, { 2, 0, 90 }, { 3, 0, 70 }
	};
	assert_int_equal(table.rows.count, ARRAY_SIZE(expected));
	for (size_t i = 0; i < ARRAY_SIZE(expected); i++) {
		const struct table_row *row = table.rows.items[i];
		assert_int_equal(row->location->line, expected[i][0]);
		assert_int_equal(row->self[0], expected[i][1]);
		assert_int_equal(row->inclusive[0], expected[i][2]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_long_wide_and_combining_names_keep_columns_aligned),
		cmocka_unit_test(test_long_command_line_is_shortened_only_before_another_column),
		cmocka_unit_test(test_filters_match_names_before_patterns),
		cmocka_unit_test(test_inclusive_count_of_a_line_has_each_sample_once),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
