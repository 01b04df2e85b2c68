/* Tests which functions and lines of two versions of a program end up in one row. */
#include <stdio.h>

#include "libpp/model/stable_names.h"
#include "tests/unit/profile_fixture.h"

/* Most entries omit most fields. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

/* The samples of one function, or of one of its lines, in one source. */
struct entry {
	uint32_t diff_index;
	const char *name;
	uint32_t line, sample_count;
	uint32_t column, signature, sampled_line;
	const char *file, *callee;
	/* A native function has the key of its build, and optionally a path and an offset. */
	const char *build, *image;
	uint64_t start;
};

static void add_entry(struct profile *profile, const struct entry *entry)
{
	const struct image_info info = {
		.kind = entry->build ? IMAGE_ELF : IMAGE_DYNSYM,
		.path = entry->image
				?: entry->build ? "/srv/app"
						: "[managed]",
		.key = entry->build,
	};
	struct profile_function function = {
		.image = profile_add_image(profile, &info),
		.name = entry->name,
		.file = entry->file ?: "/srv/app.js",
		.line = entry->line,
		.column = entry->column,
		.signature = entry->signature,
		.last_line = entry->sampled_line,
		.has_symbol = !strstr(entry->name, "+0x"),
		.start = entry->start,
	};
	uint32_t node = add_frame(profile, 0, &function, entry->sampled_line);
	if (entry->callee) {
		function = (struct profile_function){ .image = function.image,
						      .name = entry->callee,
						      .has_symbol = true };
		node = add_frame(profile, node, &function, 0);
	}
	add_samples(profile, entry->diff_index, node, entry->sample_count, 1);
}

static int compare_texts(const void *left, const void *right)
{
	return strverscmp(left, right);
}

/*
 * Append a sorted line `NAME@LINE BEFORE AFTER` to @out for each outermost frame. LINE is the
 * sampled line, followed by `?` if that is inferred; or else the first line of the function.
 */
static void format_rows(const struct profile *profile, struct buffer *out)
{
	struct row {
		char text[96];
		const struct profile_location *location;
		uint64_t counts[2];
	} rows[32] = {};
	size_t row_count = 0;
	array_for_each(sample, &profile->samples) {
		uint32_t node = profile->stacks.nodes.items[sample->node].parent ?: sample->node;
		const struct profile_location *location = profile_get_node_location(profile, node);
		struct row *row = rows;
		while (row->location && (row->location->function != location->function ||
					 row->location->line != location->line ||
					 row->location->file != location->file))
			row++;
		row_count += !row->location;
		row->location = location;
		row->counts[sample->diff_index] += sample->count;
	}
	for (struct row *row = rows; row < rows + row_count; row++) {
		const struct profile_location *location = row->location;
		snprintf(row->text, sizeof(row->text), "%s@%u%s %lu %lu", location->function->name,
			 *location->file ? location->line : location->function->line,
			 location->function->has_inferred_lines ? "?" : "", row->counts[0],
			 row->counts[1]);
	}
	qsort(rows, row_count, sizeof(*rows), compare_texts);
	for (size_t i = 0; i < row_count; i++)
		buffer_printf(out, "%s%s", i ? ", " : "", rows[i].text);
}

static void check_entries(const char *expected, const struct entry *entries)
{
	cleanup(profile_destroy_p) struct profile *profile =
		create_profile(MEASURE_CPU, (double[]){ 10, 10 });
	profile->source_count = 1;
	for (const struct entry *entry = entries; entry->name; entry++)
		profile->source_count = MAX(profile->source_count, entry->diff_index + 1);
	for (const struct entry *entry = entries; entry->name; entry++)
		add_entry(profile, entry);
	finish_profile(profile);
	cleanup(buffer_free) struct buffer actual = {};
	format_rows(profile, &actual);
	assert_string_equal(buffer_get_text(&actual), expected);
}

#define CHECK_ROWS(expected, ...) check_entries(expected, (const struct entry[]){ __VA_ARGS__, {} })

TEST(overloads_pair_by_signature)
{
	CHECK_ROWS("encode@3 300 301, encode@4 100 101", { 0, "encode", 2, 100, .signature = 1 },
		   { 0, "encode", 3, 300, .signature = 2 }, { 1, "encode", 3, 301, .signature = 2 },
		   { 1, "encode", 4, 101, .signature = 1 });
	/* A parameter was added. */
	CHECK_ROWS("encode@2 100 101, encode@3 300 301", { 0, "encode", 2, 100, .signature = 1 },
		   { 0, "encode", 3, 300, .signature = 2 }, { 1, "encode", 2, 101, .signature = 1 },
		   { 1, "encode", 3, 301, .signature = 3 });
	/* The baseline was recorded without signatures. */
	CHECK_ROWS("encode@3 100 101, encode@4 300 301", { 0, "encode", 2, 100 },
		   { 0, "encode", 3, 300 }, { 1, "encode", 3, 101, .signature = 2 },
		   { 1, "encode", 4, 301, .signature = 1 });
}

TEST(recordings_of_both_formats_give_one_row)
{
	CHECK_ROWS("encode@2 101 0, encode@3 302 0", { 0, "encode", 2, 100 },
		   { 0, "encode", 2, 1, .signature = 1 }, { 0, "encode", 3, 2, .signature = 2 },
		   { 0, "encode", 3, 300 });
	CHECK_ROWS("handle@2 101 0", { 0, "handle", 2, 100 }, { 0, "handle", 2, 1, .column = 9 });
}

TEST(equal_names_pair_in_order)
{
	CHECK_ROWS("handle@3 100 101, handle@4 300 301", { 0, "handle", 2, 100 },
		   { 0, "handle", 3, 300 }, { 1, "handle", 3, 101 }, { 1, "handle", 4, 301 });
	CHECK_ROWS("handle@1 100 101, handle@1 300 301", { 0, "handle", 1, 100, 20 },
		   { 0, "handle", 1, 300, 90 }, { 1, "handle", 1, 101, 90 },
		   { 1, "handle", 1, 301, 160 });
	CHECK_ROWS("(anonymous app.js:6)@6 100 101, (anonymous app.js:7)@7 300 301",
		   { 0, "(anonymous app.js:5)", 5, 100 }, { 0, "(anonymous app.js:6)", 6, 300 },
		   { 1, "(anonymous app.js:6)", 6, 101 }, { 1, "(anonymous app.js:7)", 7, 301 });
}

TEST(uncertain_pairs_are_merged)
{
	/* The functions have swapped their positions. */
	CHECK_ROWS("handle@9 400 402", { 0, "handle", 2, 100 }, { 0, "handle", 8, 300 },
		   { 1, "handle", 3, 301 }, { 1, "handle", 9, 101 });
	CHECK_ROWS("App.lambda$run$*@7 400 452", { 0, "App.lambda$run$0", 5, 100, .signature = 1 },
		   { 0, "App.lambda$run$1", 6, 300, .signature = 1 },
		   { 1, "App.lambda$run$0", 5, 50, .signature = 1 },
		   { 1, "App.lambda$run$1", 6, 101, .signature = 1 },
		   { 1, "App.lambda$run$2", 7, 301, .signature = 1 });
}

TEST(functions_that_exchange_costs_are_merged)
{
	CHECK_ROWS("handle@8 400 402", { 0, "handle", 2, 100 }, { 0, "handle", 8, 300 },
		   { 1, "handle", 2, 301 }, { 1, "handle", 8, 101 });
	/* The costs are too close for the test of the order, and the file has also moved. */
	CHECK_ROWS("handle@9 2400 2402", { 0, "handle", 2, 1000 }, { 0, "handle", 8, 1400 },
		   { 1, "handle", 3, 1401 }, { 1, "handle", 9, 1001 });
	/* Three functions are rotated, and the last one stays. */
	CHECK_ROWS("block@6 1300 1300, block@8 500 510", { 0, "block", 2, 100 },
		   { 0, "block", 4, 300 }, { 0, "block", 6, 900 }, { 0, "block", 8, 500 },
		   { 1, "block", 2, 900 }, { 1, "block", 4, 100 }, { 1, "block", 6, 300 },
		   { 1, "block", 8, 510 });
	/* Their lines would show the same false change. */
	CHECK_ROWS("handle@0 400 402", { 0, "handle", 2, 100, .sampled_line = 3 },
		   { 0, "handle", 8, 300, .sampled_line = 9 },
		   { 1, "handle", 2, 301, .sampled_line = 3 },
		   { 1, "handle", 8, 101, .sampled_line = 9 });
	/* Other changes are retained. */
	CHECK_ROWS("handle@2 100 300, handle@8 300 301", { 0, "handle", 2, 100 },
		   { 0, "handle", 8, 300 }, { 1, "handle", 2, 300 }, { 1, "handle", 8, 301 });
	CHECK_ROWS("handle@2 100 200, handle@8 3000 1500", { 0, "handle", 2, 100 },
		   { 0, "handle", 8, 3000 }, { 1, "handle", 2, 200 }, { 1, "handle", 8, 1500 });
}

TEST(neighbors_locate_anonymous_functions)
{
	CHECK_ROWS(
		"<lambda>@5 2 0, <lambda>@5 100 101, <lambda>@7 0 50, first@3 20 21, last@10 30 31",
		{ 0, "first", 2, 20 }, { 0, "<lambda>", 4, 100 }, { 0, "<lambda>", 5, 2 },
		{ 0, "last", 9, 30 }, { 1, "first", 3, 21 }, { 1, "<lambda>", 5, 101 },
		{ 1, "<lambda>", 7, 50 }, { 1, "last", 10, 31 });
}

TEST(rare_functions_of_unchanged_file_stay_apart)
{
	CHECK_ROWS("block@2 1 0, block@4 100 101, block@6 0 2", { 0, "block", 2, 1 },
		   { 0, "block", 4, 100 }, { 1, "block", 4, 101 }, { 1, "block", 6, 2 });
}

TEST(versions_in_one_source_are_one_function)
{
	CHECK_ROWS("encode@3 201 0, encode@4 601 0", { 0, "encode", 2, 100, .signature = 1 },
		   { 0, "encode", 3, 300, .signature = 2 }, { 0, "encode", 3, 101, .signature = 1 },
		   { 0, "encode", 4, 301, .signature = 2 });
	CHECK_ROWS("a@52 30 0, b@55 70 0, c@59 110 0", { 0, "a", 2, 10 }, { 0, "b", 5, 30 },
		   { 0, "c", 9, 50 }, { 0, "a", 52, 20 }, { 0, "b", 55, 40 }, { 0, "c", 59, 60 });
	/* Two classes with a method of one name are not two versions. */
	CHECK_ROWS("handle@2 100 0, handle@4 300 0", { 0, "handle", 2, 100 },
		   { 0, "handle", 4, 300 });
	/* A gradual deployment moves the load from one version to the other. */
	CHECK_ROWS("encode@3 100 100", { 0, "encode", 2, 90, .signature = 1 },
		   { 0, "encode", 3, 10, .signature = 1 }, { 1, "encode", 2, 10, .signature = 1 },
		   { 1, "encode", 3, 90, .signature = 1 });
}

#define PYTHON(name, line, sample_count) { 0, name, line, sample_count, .image = "[python]" }

TEST(python_properties_are_not_versions)
{
	CHECK_ROWS("a@2 10 0, a@6 20 0, b@10 30 0, b@14 40 0, c@18 50 0, c@22 60 0",
		   PYTHON("a", 2, 10), PYTHON("a", 6, 20), PYTHON("b", 10, 30), PYTHON("b", 14, 40),
		   PYTHON("c", 18, 50), PYTHON("c", 22, 60));
	CHECK_ROWS("a@12 30 0, b@20 70 0, c@28 110 0", PYTHON("a", 2, 10), PYTHON("b", 10, 30),
		   PYTHON("c", 18, 50), PYTHON("a", 12, 20), PYTHON("b", 20, 40),
		   PYTHON("c", 28, 60));
}

TEST(files_pair_across_directories)
{
	CHECK_ROWS("load@3 100 101, load@8 300 301", { 0, "load", 2, 100, .file = "/blue/a/io.py" },
		   { 0, "load", 7, 300, .file = "/blue/b/io.py" },
		   { 1, "load", 8, 301, .file = "/green/b/io.py" },
		   { 1, "load", 3, 101, .file = "/green/a/io.py" });
	CHECK_ROWS("load@2 100 101", { 0, "load", 2, 100, .file = "/releases/41/io.py" },
		   { 1, "load", 2, 50, .file = "/releases/41/io.py" },
		   { 1, "load", 2, 51, .file = "/releases/42/io.py" });
	CHECK_ROWS("load@2 0 51, load@2 100 50", { 0, "load", 2, 100, .file = "/billing/io.py" },
		   { 1, "load", 2, 50, .file = "/billing/io.py" },
		   { 1, "load", 2, 51, .file = "/orders/io.py" });
}

TEST(native_functions_pair_across_builds)
{
	CHECK_ROWS("parse@12 100 101",
		   { 0, "parse.isra.0", 10, 100, .build = "a", .image = "/old/app" },
		   { 1, "parse", 12, 101, .build = "b", .image = "/new/app" });
	CHECK_ROWS("parse@12 100 101", { 0, "parse", 10, 100, .build = "a" },
		   { 1, "parse", 12, 101, .build = "b" });
	CHECK_ROWS("f()::{lambda()#2}@0 100 101, f()::{lambda()#3}@0 300 301",
		   { 0, "f()::{lambda()#1}", 0, 100, .build = "a" },
		   { 0, "f()::{lambda()#2}", 0, 300, .build = "a" },
		   { 1, "f()::{lambda()#2}", 0, 101, .build = "b" },
		   { 1, "f()::{lambda()#3}", 0, 301, .build = "b" });
	/* One overload has a new parameter, and the other is unchanged. */
	CHECK_ROWS("Cart::add(char)@0 50 51, Cart::add@0 100 101",
		   { 0, "Cart::add(int (*)(int)) const", 0, 100, .build = "a" },
		   { 0, "Cart::add(char)", 0, 50, .build = "a" },
		   { 1, "Cart::add(int (*)(int), bool) const", 0, 101, .build = "b" },
		   { 1, "Cart::add(char)", 0, 51, .build = "b" });
	/* Static functions of one name. */
	CHECK_ROWS("helper@0 400 402", { 0, "helper", 0, 100, .build = "a", .start = 16 },
		   { 0, "helper", 0, 300, .build = "a", .start = 32 },
		   { 1, "helper", 0, 101, .build = "b", .start = 48 },
		   { 1, "helper", 0, 301, .build = "b", .start = 64 });
}

TEST(stripped_code_is_merged_only_across_builds)
{
	CHECK_ROWS("app+0x*@0 400 402", { 0, "app+0x10", 0, 100, .build = "a" },
		   { 0, "app+0x20", 0, 300, .build = "a" }, { 1, "app+0x20", 0, 101, .build = "b" },
		   { 1, "app+0x30", 0, 301, .build = "b" });
	CHECK_ROWS("app+0x10@0 100 0, app+0x20@0 300 301", { 0, "app+0x10", 0, 100, .build = "a" },
		   { 0, "app+0x20", 0, 300, .build = "a" },
		   { 1, "app+0x20", 0, 301, .build = "a" });
}

#define LINE(diff_index, first_line, line, sample_count, ...)                                      \
	{ diff_index, "f", first_line, sample_count, .sampled_line = line, __VA_ARGS__ }

TEST(lines_move_with_their_function)
{
	CHECK_ROWS("f@13 10 1000, f@14 50 50", LINE(0, 2, 3, 10), LINE(0, 2, 4, 50),
		   LINE(1, 12, 13, 1000), LINE(1, 12, 14, 50));
	CHECK_ROWS("f@13 100 200, f@14 50 100", LINE(0, 2, 3, 100), LINE(0, 2, 4, 50),
		   LINE(1, 12, 13, 200), LINE(1, 12, 14, 100));
	/* The line of a removed function is not that of the code that has moved there. */
	CHECK_ROWS("f@13 100 100, g@0 50 0", LINE(0, 2, 3, 100),
		   { 0, "g", 12, 50, .sampled_line = 13 }, LINE(1, 12, 13, 100));
}

TEST(lines_align_within_edited_function)
{
	CHECK_ROWS("f@13? 1000 990, f@14? 0 400, f@15? 300 310", LINE(0, 2, 3, 1000),
		   LINE(0, 2, 4, 300), LINE(1, 12, 13, 990), LINE(1, 12, 14, 400),
		   LINE(1, 12, 15, 310));
	CHECK_ROWS("f@3? 0 100, f@4? 100 100", LINE(0, 2, 3, 100, .callee = "parse"),
		   LINE(1, 2, 3, 100, .callee = "validate"), LINE(1, 2, 4, 100, .callee = "parse"));
	CHECK_ROWS("f@0? 500 0, f@3? 100 100, f@4? 200 200", LINE(0, 2, 3, 100), LINE(0, 2, 4, 500),
		   LINE(0, 2, 5, 200), LINE(1, 2, 3, 100), LINE(1, 2, 4, 200));
}

TEST(lines_of_unedited_code_are_not_realigned)
{
	CHECK_ROWS("f@3 100 0, f@5 0 100, g@9 20 20", LINE(0, 2, 3, 100), { 0, "g", 9, 20 },
		   LINE(1, 2, 5, 100), { 1, "g", 9, 20 });
	CHECK_ROWS("f@3 100 0, f@5 0 100", LINE(0, 2, 3, 100, .build = "a"),
		   LINE(1, 2, 5, 100, .build = "a"));
}

TEST(lines_of_old_version_in_second_source_are_translated)
{
	/* The new version has moved by 10 lines. */
	CHECK_ROWS("f@13 1000 1000, f@14 300 300", LINE(0, 2, 3, 1000, .signature = 1),
		   LINE(0, 2, 4, 300, .signature = 1), LINE(1, 2, 3, 500, .signature = 1),
		   LINE(1, 2, 4, 150, .signature = 1), LINE(1, 12, 13, 500, .signature = 1),
		   LINE(1, 12, 14, 150, .signature = 1));
	/* It also has a new line. */
	CHECK_ROWS("f@13? 1000 1000, f@14? 0 70, f@15? 300 300",
		   LINE(0, 2, 3, 1000, .signature = 1, .callee = "parse"),
		   LINE(0, 2, 4, 300, .signature = 1, .callee = "send"),
		   LINE(1, 2, 3, 500, .signature = 1, .callee = "parse"),
		   LINE(1, 2, 4, 150, .signature = 1, .callee = "send"),
		   LINE(1, 12, 13, 500, .signature = 1, .callee = "parse"),
		   LINE(1, 12, 14, 70, .signature = 1, .callee = "log"),
		   LINE(1, 12, 15, 150, .signature = 1, .callee = "send"));
	/* A profile that is not a difference. */
	CHECK_ROWS("f@13 800 0", LINE(0, 2, 3, 500, .signature = 1),
		   LINE(0, 12, 13, 300, .signature = 1));
}

TEST(lines_of_unknown_version_are_omitted)
{
	/* The edit that moved f is in or after `edited`, so `first` is unchanged. */
	CHECK_ROWS("edited@0 90 0, f@31 800 0, first@3 10 0, new@41 20 0",
		   { 0, "first", 2, 10, .sampled_line = 3 },
		   { 0, "edited", 5, 90, .sampled_line = 7 }, LINE(0, 20, 21, 500, .signature = 1),
		   LINE(0, 30, 31, 300, .signature = 1), { 0, "new", 40, 20, .sampled_line = 41 });
}

TEST(generated_numbers_are_removed)
{
	static const char *const names[][2] = {
		{ "Shop$1.lambda$run$12", "Shop$*.lambda$run$*" },
		{ "Shop$$Lambda$14.0x0000000800c03000.run", "Shop$$Lambda$*.0x*.run" },
		{ "jdk.proxy2.$Proxy31.get", "jdk.proxy*.$Proxy*.get" },
		{ "(anonymous v2:app.js:120)", "(anonymous v2:app.js:*)" },
		{ "main::{lambda(int)#2}::operator()(int) const [clone .isra.0]",
		  "main::{lambda(int)#*}::operator()(int) const" },
		{ "main::$_1::operator()", "main::$_*::operator()" },
		{ "app::run::h0123456789abcdef", "app::run::h*" },
		{ "main.serve.func2", "main.serve.func*" },
		{ "camlApp.fun_271", "camlApp.fun_*" },
		{ "sha256_block_2", "sha256_block_2" },
		{ "app::hash", "app::hash" },
		{ "Cart#add", "Cart#add" },
		{ "Cart.part.size", "Cart.part.size" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		cleanup(buffer_free) struct buffer name = {};
		stable_names_append_function(names[i][0], &name);
		assert_string_equal(buffer_get_text(&name), names[i][1]);
	}
}

/*
 * Whatever is paired, each source retains its samples. The comparison retains its lines, unless
 * they are ambiguous or belong to several versions.
 */
TEST(random_versions_retain_all_samples)
{
	static const char *const names[] = { "f", "g", "h$1", "h$2", "(anonymous a:3)", "app+0x1" };
	static const char *const files[] = { "/1/a", "/2/a", "/b/a" };
	static const char *const builds[] = { NULL, NULL, "a", "b" };
	srand48(1);
	for (int trial = 0; trial < 2000; trial++) {
		cleanup(profile_destroy_p) struct profile *profile =
			create_profile(MEASURE_CPU, (double[]){ 10, 20 });
		uint64_t counts[2] = {}, line_sum = 0;
		for (long i = 0, entry_count = 2 + lrand48() % 30; i < entry_count; i++) {
			struct entry entry = { .diff_index = 2 * i >= entry_count };
			entry.name = names[lrand48() % ARRAY_SIZE(names)];
			entry.line = lrand48() % 8;
			entry.sample_count = 1 + lrand48() % 40;
			entry.signature = lrand48() % 3;
			entry.sampled_line = entry.line + lrand48() % 5;
			entry.file = files[lrand48() % (1 + trial % 3)];
			entry.build = builds[lrand48() % ARRAY_SIZE(builds)];
			add_entry(profile, &entry);
			counts[entry.diff_index] += entry.sample_count;
			line_sum += entry.diff_index * entry.sample_count * entry.sampled_line;
		}
		finish_profile(profile);
		bool has_changed_lines = false;
		array_for_each(sample, &profile->samples) {
			const struct profile_location *location =
				profile_get_node_location(profile, sample->node);
			counts[sample->diff_index] -= sample->count;
			line_sum -= sample->diff_index * sample->count * location->line;
			has_changed_lines |= location->function->has_several_versions ||
					     location->function->has_ambiguous_lines;
			assert_false(location->flags & LOCATION_OLD_VERSION);
		}
		assert_true(counts[0] == 0 && counts[1] == 0);
		assert_true(line_sum == 0 || has_changed_lines);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(overloads_pair_by_signature),
		cmocka_unit_test(recordings_of_both_formats_give_one_row),
		cmocka_unit_test(equal_names_pair_in_order),
		cmocka_unit_test(uncertain_pairs_are_merged),
		cmocka_unit_test(functions_that_exchange_costs_are_merged),
		cmocka_unit_test(neighbors_locate_anonymous_functions),
		cmocka_unit_test(rare_functions_of_unchanged_file_stay_apart),
		cmocka_unit_test(versions_in_one_source_are_one_function),
		cmocka_unit_test(python_properties_are_not_versions),
		cmocka_unit_test(files_pair_across_directories),
		cmocka_unit_test(native_functions_pair_across_builds),
		cmocka_unit_test(stripped_code_is_merged_only_across_builds),
		cmocka_unit_test(lines_move_with_their_function),
		cmocka_unit_test(lines_align_within_edited_function),
		cmocka_unit_test(lines_of_unedited_code_are_not_realigned),
		cmocka_unit_test(lines_of_old_version_in_second_source_are_translated),
		cmocka_unit_test(lines_of_unknown_version_are_omitted),
		cmocka_unit_test(generated_numbers_are_removed),
		cmocka_unit_test(random_versions_retain_all_samples),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
