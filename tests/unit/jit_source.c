#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sys/stat.h>

#include "daemon/runtime/jit/names.h"
#include "daemon/runtime/jit/ticks.h"
#include "libutil/cleanup.h"
#include "libutil/units.h"
#include "tests/unit/jit_files.h"

DEFINE_CLEANUP(struct jit_source *, jit_source_destroy)
#define SOURCE(name, format, process_start_ns)                                                     \
	cleanup(jit_source_destroy_p) struct jit_source *name =                                    \
		create_empty_source(&format, process_start_ns)
#define BUFFER(name) cleanup(buffer_free) struct buffer name = {}
#define TEST(name) static void name(void **)
#define TIME_MAX INT64_MAX

static void write_text(struct jit_source *source, const char *text)
{
	append_to_source(source, text, strlen(text));
	read_to_end(source, 0);
}

/* Append @out to the file of @source, clear @out, and scan the file to its end. */
static void flush_buffer(struct jit_source *source, struct buffer *out, int64_t time)
{
	append_to_source(source, out->data, out->size);
	out->size = 0;
	read_to_end(source, time);
}

static void backdate_file(struct jit_source *source, time_t seconds_ago)
{
	struct timespec mtime = { time(NULL) - seconds_ago, 1 };
	assert_int_equal(futimens(source->file.fd, (struct timespec[]){ mtime, mtime }), 0);
}

TEST(test_perf_map_is_parsed_incrementally)
{
	SOURCE(map, perf_map_format, 0);
	write_text(map, "\xef\xbb\xbf"
			"1000 10 first one\r\n\n"
			"junk\n1000x 10 junk\n11112222333344441000 10 junk\n1004 0 empty\n"
			"0X0000000000000020A0\t0x10  second \n"
			"3000 10 unfinis");
	assert_string_equal(find_function_name(map, 0x100f, TIME_MAX), "first one");
	assert_string_equal(find_function_name(map, 0x1010, TIME_MAX), "");
	assert_string_equal(find_function_name(map, 0x20a0, TIME_MAX), "second");
	assert_string_equal(find_function_name(map, 0x3000, TIME_MAX), "");
	write_text(map, "hed\n");
	assert_string_equal(find_function_name(map, 0x3000, TIME_MAX), "unfinished");
}

TEST(test_long_line_is_truncated_and_remainder_skipped)
{
	SOURCE(map, perf_map_format, 0);
	BUFFER(out);
	buffer_printf(&out, "1000 10 %0*d2000 10 trap\n3000 10 next\n",
		      40 * JIT_RECORD_PREFIX_MAX - 8, 0);
	flush_buffer(map, &out, TIME_MAX);
	assert_int_equal(strlen(find_function_name(map, 0x1000, TIME_MAX)), DYNSYM_NAME_MAX - 1);
	assert_string_equal(find_function_name(map, 0x2000, TIME_MAX), "");
	assert_string_equal(find_function_name(map, 0x3000, TIME_MAX), "next");
}

TEST(test_address_reuse_is_ambiguous_between_reads)
{
	SOURCE(map, perf_map_format, 0);
	int64_t before = get_monotonic_time();
	write_text(map, "1000 40 old\n");
	int64_t between = get_monotonic_time();
	write_text(map, "1010 10 new\n2000 10 fresh\n");
	assert_string_equal(find_function_name(map, 0x1010, before), "old");
	assert_string_equal(find_function_name(map, 0x1010, between), "");
	assert_string_equal(find_function_name(map, 0x2000, between), "fresh");
	assert_string_equal(find_function_name(map, 0x1010, get_monotonic_time()), "new");
	assert_string_equal(find_function_name(map, 0x1000, get_monotonic_time()), "");
}

TEST(test_rewritten_map_invalidates_entries)
{
	static const char *const versions[] = { "1000 10 a\n", "2000 10 b\n", "3000 10 longer\n",
						"4000 1 c\n" };
	SOURCE(map, perf_map_format, 0);
	for (size_t i = 0; i < ARRAY_SIZE(versions); i++) {
		assert_int_equal(ftruncate(map->file.fd, 0), 0);
		append_to_source(map, versions[i], strlen(versions[i]));
		backdate_file(map, 10 - i);
		read_to_end(map, TIME_MAX);
		assert_non_null(find_description(map, 0x1000 * (i + 1), TIME_MAX));
		assert_null(jit_source_find_range(map, 0x1000 * i, TIME_MAX));
	}
}

TEST(test_stale_map_is_skipped)
{
	SOURCE(map, perf_map_format, get_monotonic_time());
	append_to_source(map, "1000 10 stale\n", 14);
	backdate_file(map, 5);
	read_to_end(map, TIME_MAX);
	write_text(map, "2000 10 appended\n");
	assert_string_equal(find_function_name(map, 0x1000, TIME_MAX), "");
	assert_string_equal(find_function_name(map, 0x2000, TIME_MAX), "appended");
}

TEST(test_large_backlog_is_skipped)
{
	SOURCE(map, perf_map_format, 0);
	write_text(map, "1000 10 maybe replaced\n");
	assert_int_equal(ftruncate(map->file.fd, 2LL << 30), 0);
	append_to_source(map, "\n2000 10 last\n", 14);
	size_t total = 0;
	do {
		size_t scanned_bytes = jit_source_read(map, TIME_MAX, 1 << 20);
		assert_in_range(scanned_bytes, 1, 1 << 20);
		total += scanned_bytes;
	} while (map->has_backlog);
	assert_true(total < 160 << 20);
	assert_string_equal(find_function_name(map, 0x1000, TIME_MAX), "");
	assert_string_equal(find_function_name(map, 0x2000, TIME_MAX), "last");
}

TEST(test_eviction_starts_above_one_million_entries)
{
	SOURCE(map, perf_map_format, 0);
	BUFFER(out);
	for (int i = 1; i <= 1800000; i++) {
		buffer_printf(&out, "%x0 10 f%d\n", i, i);
		if (i % 200000)
			continue;
		append_to_source(map, out.data, out.size);
		out.size = 0;
		/* The entry is not returned while an unscanned line could replace it. */
		jit_source_read(map, TIME_MAX, 1);
		assert_string_equal(find_function_name(map, 0x10, TIME_MAX), "");
		read_to_end(map, TIME_MAX);
		assert_string_equal(find_function_name(map, 0x10, TIME_MAX), "f1");
		assert_true(i > 1000000 || !map->code.evicted_count);
		assert_true(code_map_get_memory_usage(&map->code) <= JIT_SOURCES_BYTES_MAX);
	}
	assert_true(map->code.evicted_count);
	assert_string_equal(find_function_name(map, 1800000 * 16, TIME_MAX), "f1800000");
}

TEST(test_unordered_records_are_applied_by_timestamp)
{
	SOURCE(jitdump, jitdump_format, 0);
	BUFFER(out);
	append_jitdump_header(&out, 0);
	append_move_record(&out, 300, 0x1000, 0x2000, 16);
	append_load_record(&out, 200, 0x1000, 16, "b");
	append_load_record(&out, 100, 0x1000, 16, "a");
	append_load_record(&out, 110, 0x1000, 0, "empty");
	append_jitdump_record(&out, &(struct jitdump_prefix){ 99, 0, 120 }, 16, NULL);
	flush_buffer(jitdump, &out, 0);
	assert_string_equal(find_function_name(jitdump, 0x1000, 99), "");
	assert_string_equal(find_function_name(jitdump, 0x1000, 199), "a");
	assert_string_equal(find_function_name(jitdump, 0x1000, 200), "b");
	assert_string_equal(find_function_name(jitdump, 0x1000, 199), "");
	assert_string_equal(find_function_name(jitdump, 0x2000, 299), "");
	assert_string_equal(find_function_name(jitdump, 0x2000, 300), "b");
	assert_string_equal(find_function_name(jitdump, 0x1000, 300), "");
	append_load_record(&out, 250, 0x2000, 16, "late");
	flush_buffer(jitdump, &out, 400);
	assert_string_equal(find_function_name(jitdump, 0x2000, 400), "b");
}

TEST(test_tsc_timestamps_are_converted)
{
	SOURCE(jitdump, jitdump_format, 0);
	BUFFER(out);
	append_jitdump_header(&out, JITDUMP_FLAG_TSC);
	for (int i = 0; i < 2; i++) {
		int64_t before = get_monotonic_time();
		append_load_record(&out, ticks_read_counter(), 0x1000, 16, i ? "b" : "a");
		int64_t after = get_monotonic_time();
		flush_buffer(jitdump, &out, 0);
		assert_string_equal(find_function_name(jitdump, 0x1000, before - 100000),
				    i ? "a" : "");
		assert_string_equal(find_function_name(jitdump, 0x1000, after + 100000),
				    i ? "b" : "a");
	}
}

TEST(test_timestamps_of_other_clock_are_ignored)
{
	SOURCE(jitdump, jitdump_format, 0);
	BUFFER(out);
	append_jitdump_header(&out, 0);
	append_load_record(&out, units_get_time_ns(CLOCK_REALTIME), 0x1000, 16, "a");
	flush_buffer(jitdump, &out, 0);
	assert_string_equal(find_function_name(jitdump, 0x1000, get_monotonic_time()), "a");
}

TEST(test_jitdump_is_parsed_incrementally)
{
	SOURCE(jitdump, jitdump_format, 0);
	BUFFER(out);
	append_jitdump_header(&out, 0);
	append_lines_record(&out, 1, 0x1000, 0x1002);
	append_unwind_record(&out, 1, "frame");
	append_load_record(&out, 1, 0x1000, 16, "whole name");
	for (size_t i = 1; i <= out.size; i++) {
		append_to_source(jitdump, out.data + i - 1, 1);
		read_to_end(jitdump, TIME_MAX);
		const struct jit_description *code = find_description(jitdump, 0x1000, TIME_MAX);
		assert_int_equal(code != NULL, i >= out.size - 16);
		if (!code)
			continue;
		assert_string_equal(code->functions.items[0].entry.name, "whole name");
		assert_int_equal(code->functions.items[0].entry.code != NULL, i == out.size);
		assert_int_equal(code->eh_frame_size, 5);
		assert_memory_equal(code->eh_frame, "frame", 5);
	}
}

TEST(test_line_address_bias_is_detected)
{
	for (uint64_t bias = 0; bias <= 0x40; bias += 0x40) {
		SOURCE(jitdump, jitdump_format, 0);
		BUFFER(out);
		append_jitdump_header(&out, 0);
		append_lines_record(&out, 1, 0x1000, 0x1000 + bias);
		append_load_record(&out, 1, 0x1000, 0x100, "a");
		append_lines_record(&out, 1, 0x2000, 0x2050 + bias);
		append_load_record(&out, 1, 0x2000, 0x100, "b");
		append_lines_record(&out, 1, 0x9000, 0x9000 + bias);
		append_load_record(&out, 1, 0x3000, 0x100, "c");
		append_move_record(&out, 2, 0x2000, 0x4000, 0x100);
		flush_buffer(jitdump, &out, TIME_MAX);
		struct dynsym_entry b =
			find_description(jitdump, 0x4000, TIME_MAX)->functions.items[0].entry;
		assert_int_equal(b.line_count, 2);
		assert_int_equal(b.lines[1].offset, 0x54);
		assert_int_equal(b.lines[1].line, 11);
		assert_string_equal(b.lines[1].file, "a.js");
		assert_int_equal(find_description(jitdump, 0x3000, TIME_MAX)
					 ->functions.items[0]
					 .entry.line_count,
				 0);
	}
}

TEST(test_corrupt_record_stops_parsing)
{
	SOURCE(jitdump, jitdump_format, 0);
	SOURCE(unknown_flags_jitdump, jitdump_format, 0);
	BUFFER(out);
	append_jitdump_header(&out, 2);
	flush_buffer(unknown_flags_jitdump, &out, TIME_MAX);
	assert_true(unknown_flags_jitdump->is_corrupt);

	append_jitdump_header(&out, 0);
	buffer_add(&out, &(struct jitdump_prefix){ 0, 15, 1 }, 16);
	append_load_record(&out, 2, 0x1000, 16, "a");
	flush_buffer(jitdump, &out, TIME_MAX);
	assert_true(jitdump->is_corrupt);
	assert_string_equal(find_function_name(jitdump, 0x1000, TIME_MAX), "");
}

TEST(test_jit_names_are_parsed)
{
	static const struct {
		const char *text, *name, *file;
		uint32_t line;
	} cases[] = {
		{ "JS:*f /my app/a.js:3:9", "f", "/my app/a.js", 3 },
		{ "LazyCompile:~get size file:///a.mjs:7", "get size", "/a.mjs", 7 },
		{ "JS:o*'f /a.js:3:9", "f", "/a.js", 3 },
		{ "JS:o+open /a.js:3:9", "open", "/a.js", 3 },
		{ "JS:open /a.js:3:9", "open", "/a.js", 3 },
		{ "JS:^ node:fs:1:1", "(anonymous)", "node:fs", 1 },
		{ "py::A.<locals>.b:/a.py", "A.<locals>.b", "/a.py", 0 },
		{ "int[] java.util.TreeMap.get(int, long)", "java.util.TreeMap.get", "", 0 },
		{ "Lapp/Foo;run(Ljava/lang/String;)V", "app.Foo.run", "", 0 },
		{ "void ns::f(int)", "void ns::f(int)", "", 0 },
		{ "StubRoutines (1)", "StubRoutines (1)", "", 0 },
		{ "RegExp:a.b (c)", "RegExp:a.b (c)", "", 0 },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		autofree char *text = strdup(cases[i].text);
		struct dynsym_entry entry = { .file = "" };
		jit_name_parse(text, &entry);
		assert_string_equal(entry.name, cases[i].name);
		assert_string_equal(entry.file, cases[i].file);
		assert_int_equal(entry.first_line, cases[i].line);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_perf_map_is_parsed_incrementally),
		cmocka_unit_test(test_long_line_is_truncated_and_remainder_skipped),
		cmocka_unit_test(test_address_reuse_is_ambiguous_between_reads),
		cmocka_unit_test(test_rewritten_map_invalidates_entries),
		cmocka_unit_test(test_stale_map_is_skipped),
		cmocka_unit_test(test_large_backlog_is_skipped),
		cmocka_unit_test(test_eviction_starts_above_one_million_entries),
		cmocka_unit_test(test_unordered_records_are_applied_by_timestamp),
		cmocka_unit_test(test_tsc_timestamps_are_converted),
		cmocka_unit_test(test_timestamps_of_other_clock_are_ignored),
		cmocka_unit_test(test_jitdump_is_parsed_incrementally),
		cmocka_unit_test(test_line_address_bias_is_detected),
		cmocka_unit_test(test_corrupt_record_stops_parsing),
		cmocka_unit_test(test_jit_names_are_parsed),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
