/*
 * Tests retention at the size limit: symbols and code bytes are deleted before samples, starting
 * with the owner that uses the most space.
 */
#include <fcntl.h>
#include <sys/stat.h>

#include "libdb/maintenance/retention_forecast.h"
#include "libdb/segment.h"
#include "libsym/symbol_index.h"
#include "libsym/symbol_quota.h"
#include "libutil/file.h"
#include "tests/unit/retention_fixture.h"

#define KB 1024ULL
/* Function N starts at N * SYMBOL_SPACING. Every tenth is the cold part of its predecessor. */
#define SYMBOL_COUNT 2000
#define SYMBOL_SPACING 64
#define SYMBOL_SIZE 48
#define CODE_SIZE (32 * KB)

static unsigned short seed[3] = { 1, 2, 3 };

static void write_file(const char *key, const char *suffix, const struct buffer *contents)
{
	char name[NAME_MAX];
	snprintf(name, sizeof(name), "%s%s", key, suffix);
	assert_int_equal(
		file_replace(store_get_symbols_fd(store), name, contents->data, contents->size), 0);
	/* Give the files old modification times that ascend in the order of writing. */
	static time_t claim_time;
	claim_time++;
	utimensat(store_get_symbols_fd(store), name,
		  (struct timespec[]){ { claim_time, 0 }, { claim_time, 0 } }, 0);
}

/* Write a symbol index of about 200 KB for the build @key. */
static void write_index(const char *key)
{
	cleanup(index_builder_free) struct index_builder builder = { .metadata.flags = INDEX_FULL };
	index_builder_add_region(&builder, &(struct index_region){ 0, 1 << 20, 4096, REGION_CODE });
	for (uint64_t i = 0; i < SYMBOL_COUNT; i++) {
		char name[100];
		snprintf(name, sizeof(name), "function_%078lu", i);
		bool is_cold = i % 10 == 9;
		index_builder_add_entry(&builder,
					&(struct index_symbol){ i * SYMBOL_SPACING, SYMBOL_SIZE,
								is_cold ? "" : name, "",
								(i - is_cold) * SYMBOL_SPACING });
	}
	cleanup(buffer_free) struct buffer contents = {};
	assert_int_equal(symbol_index_encode(&builder, &contents), 0);
	write_file(key, SYMBOL_INDEX_SUFFIX, &contents);
}

static bool is_trimmed(const char *key)
{
	return symbol_index_is_trimmed(store_get_symbols_fd(store), key);
}

static void add_build_sample(struct writer *writer, const char *key, const char *cgroup,
			     uint64_t caller_offset, uint64_t leaf_offset)
{
	long image =
		writer_intern_image(writer, &(struct image_info){ IMAGE_ELF, "/program", key, "" });
	add_samples(writer, make_task(image, 0, cgroup), frame_create(image, caller_offset),
		    frame_create(image, leaf_offset), 1);
}

static void record_build(const char *key)
{
	write_index(key);
	struct writer *writer = begin_segment(STORE_CURRENT, SCOPE_MACHINE);
	add_build_sample(writer, key, "/", 0, 0);
	end_segment(writer, MINUTE_MS);
}

/* Set --max-size so that the store uses @percent of it, and run retention. */
static void run_retention_at_usage(unsigned int percent)
{
	retention.limits.max_size =
		file_get_tree_size(store_get_directory_fd(store), ".") * 100 / percent;
	run_retention();
}

static void add_build_byte_row(struct writer *writer, const char *key, uint64_t leaf_offset)
{
	long image =
		writer_intern_image(writer, &(struct image_info){ IMAGE_ELF, "/program", key, "" });
	const struct task_info task = make_task(image, 0, "/");
	const struct sample_row row = { .second = now.wall_ms / 1000,
					.leaf_frame = frame_create(image, leaf_offset),
					.sample_count = 1,
					.value = 4096,
					.task = writer_intern_task(writer, &task),
					.event = 1 };
	assert_int_equal(writer_add_row(writer, &row), 0);
}

TEST(test_trimmed_index_resolves_all_sampled_offsets)
{
	static bool is_sampled[SYMBOL_COUNT * SYMBOL_SPACING];
	write_index("aa-1");
	for (int segment = 0; segment < 5; segment++) {
		struct writer *writer =
			begin_segment(segment ? STORE_CURRENT : "kept", SCOPE_MACHINE);
		for (int i = 0; i < 20; i++) {
			uint64_t caller = nrand48(seed) % sizeof(is_sampled);
			uint64_t leaf = nrand48(seed) % sizeof(is_sampled);
			add_build_sample(writer, "aa-1", "/", caller, leaf);
			is_sampled[caller] = is_sampled[leaf] = true;
		}
		uint64_t memory_leaf = segment * 10 * SYMBOL_SPACING;
		add_build_byte_row(writer, "aa-1", memory_leaf);
		is_sampled[memory_leaf] = true;
		end_segment(writer, MINUTE_MS);
	}
	cleanup(symbol_index_close_p) struct symbol_index *full = NULL, *trimmed = NULL;
	assert_int_equal(symbol_index_open(store_get_symbols_fd(store), "aa-1", &full, &err), 0);

	run_retention_at_usage(100);
	assert_int_equal(count_store_contents().sample_count, 100);
	assert_int_equal(count_store_contents().rolled_up_count, 0);
	assert_logged("trimmed the symbol index of /program");
	assert_false(symbol_index_touch(store_get_symbols_fd(store), "aa-1"));
	assert_int_equal(symbol_index_open(store_get_symbols_fd(store), "aa-1", &trimmed, &err), 0);
	assert_in_range(symbol_index_get_symbol_count(trimmed), 100, 240);
	assert_true(symbol_index_get_region(trimmed, 0, &(struct index_region){}));
	for (uint64_t offset = 0; offset < sizeof(is_sampled); offset++) {
		struct index_symbol expected, found;
		bool has_name = symbol_index_find_function(full, offset, &expected);
		if (symbol_index_find_function(trimmed, offset, &found)) {
			assert_true(has_name);
			assert_string_equal(found.name, expected.name);
		} else {
			assert_false(has_name && is_sampled[offset]);
		}
	}
}

TEST(test_trim_stops_below_size_limit)
{
	static const char *const keys[] = { "k1", "aa-1", "aa-2", "aa-3", "aa-4", "aa-5" };
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		record_build(keys[i]);
	retention.kernel_key = "k1";
	run_retention_at_usage(45);
	assert_int_equal(log_text.size, 0);
	run_retention_at_usage(65);
	assert_false(is_trimmed("k1"));
	assert_true(is_trimmed("aa-1"));
	assert_false(is_trimmed("aa-5"));
	assert_logged("over half of --max-size");
}

TEST(test_trim_starts_with_largest_service)
{
	static const char *const keys[] = { "aa-1", "bb-1", "bb-2", "bb-3", "bb-4", "bb-5" };
	record_minute(STORE_CURRENT, SCOPE_MACHINE, 100);
	struct writer *writer = begin_segment(STORE_CURRENT, SCOPE_MACHINE);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		write_index(keys[i]);
		add_build_sample(writer, keys[i], i ? "/ci" : "/database", 0, 0);
	}
	retention.open_segment_id = end_segment(writer, MINUTE_MS);
	run_retention_at_usage(65);
	assert_true(retention.needs_new_segment);
	assert_false(is_trimmed("bb-1"));

	run_retention_at_usage(100);
	assert_false(is_trimmed("aa-1"));
	assert_true(is_trimmed("bb-1"));
	assert_false(is_trimmed("bb-5"));
	assert_int_equal(count_store_contents().sample_count, 106);
}

/* Record 40 minutes of history, and leave a segment open that refers to the index of @key. */
static void record_history_and_open_build(const char *key)
{
	for (int i = 0; i < 40; i++) {
		struct writer *writer = begin_segment(STORE_CURRENT, SCOPE_MACHINE);
		add_samples(writer, make_task(0, 0, "/"), 0, 0, 1);
		end_segment(writer, MINUTE_MS);
		advance_time(DAY_MS / 2);
	}
	cleanup(buffer_free) struct buffer padding = {};
	buffer_printf(&padding, "%*s", 400000, "");
	assert_int_equal(file_replace(store_get_directory_fd(store), "deletions.log.old",
				      padding.data, padding.size),
			 0);
	run_retention();
	write_index(key);
	struct writer *writer = begin_segment(STORE_CURRENT, SCOPE_MACHINE);
	add_build_sample(writer, key, "/", 0, 0);
	retention.open_segment_id = end_segment(writer, MINUTE_MS);
}

/* Commit a new open segment that samples the build @key. */
static void open_next_segment(const char *key)
{
	struct writer *writer = begin_segment(STORE_CURRENT, SCOPE_MACHINE);
	add_build_sample(writer, key, "/", 0, 0);
	retention.open_segment_id = end_segment(writer, 1000);
	retention.needs_new_segment = false;
}

TEST(test_exited_program_index_is_trimmed_before_eviction)
{
	record_history_and_open_build("aa-1");
	run_retention_at_usage(88);
	assert_true(retention.needs_new_segment);
	assert_false(is_trimmed("aa-1"));
	assert_int_equal(count_store_contents().sample_count, 41);

	open_next_segment("bb-1");
	run_retention();
	assert_true(is_trimmed("aa-1"));
	assert_int_equal(count_store_contents().sample_count, 42);
}

TEST(test_eviction_starts_after_new_segment_timeout)
{
	record_history_and_open_build("aa-1");
	run_retention_at_usage(88);
	open_next_segment("aa-1");
	run_retention();
	advance_time(15000);
	run_retention();
	assert_int_equal(count_store_contents().sample_count, 42);
	advance_time(1000);
	run_retention();
	assert_in_range(count_store_contents().sample_count, 2, 41);
	assert_false(retention.needs_new_segment);
}

TEST(test_blocked_commit_does_not_delay_eviction)
{
	record_history_and_open_build("aa-1");
	retention.is_commit_blocked = true;
	run_retention_at_usage(88);
	assert_in_range(count_store_contents().sample_count, 1, 40);
}

TEST(test_index_reuse_during_trim_causes_no_eviction)
{
	record_history_and_open_build("aa-1");
	retention.open_segment_id = 0;
	retention.limits.max_size =
		file_get_tree_size(store_get_directory_fd(store), ".") * 100 / 88;
	assert_int_equal(retention_run_step(store, &retention, &now, &err), 1);
	assert_non_null(retention.index_trim);
	assert_true(symbol_index_touch(store_get_symbols_fd(store), "aa-1"));
	run_retention();
	assert_false(is_trimmed("aa-1"));
	assert_int_equal(count_store_contents().sample_count, 41);
}

TEST(test_skipped_trim_is_retried)
{
	record_build("aa-1");
	retention.limits.max_size = file_get_tree_size(store_get_directory_fd(store), ".");
	assert_int_equal(retention_run_step(store, &retention, &now, &err), 1);
	assert_non_null(retention.index_trim);
	assert_true(symbol_index_touch(store_get_symbols_fd(store), "aa-1"));
	run_retention();
	assert_true(is_trimmed("aa-1"));
	assert_int_equal(count_store_contents().sample_count, 1);
}

TEST(test_eviction_stops_at_high_watermark_if_low_is_unreachable)
{
	for (int i = 0; i < 40; i++) {
		record_minute("kept", SCOPE_MACHINE, 100);
		advance_time(HOUR_MS);
	}
	uint64_t named_size = file_get_tree_size(store_get_directory_fd(store), ".");
	for (int i = 0; i < 10; i++) {
		record_minute(STORE_CURRENT, SCOPE_MACHINE, 1);
		advance_time(HOUR_MS);
	}
	retention.limits.max_size = named_size * 100 / 78;
	run_retention();
	assert_in_range(count_store_contents().sample_count, 4001, 4009);
	assert_false(retention.has_space_pressure);
	assert_false(retention.is_full_of_named_sessions);
}

TEST(test_old_segments_are_deleted_before_recent_rollup)
{
	for (int day = 0; day < 20; day++) {
		record_minute(STORE_CURRENT, SCOPE_MACHINE, 1);
		advance_time(DAY_MS - MINUTE_MS);
	}
	int64_t recent_start_ms = now.wall_ms;
	for (int half_hour = 0; half_hour < 12; half_hour++) {
		struct writer *writer = begin_segment(STORE_CURRENT, SCOPE_MACHINE);
		add_samples(writer, make_task(0, 0, "/"), 0, 0, 100);
		end_segment(writer, HOUR_MS / 2);
	}
	run_retention_at_usage(100);
	assert_in_range(count_store_contents().sample_count, 1201, 1219);
	cleanup(array_free) struct segment_list recent = {};
	assert_int_equal(
		store_list_segments(store, NULL, recent_start_ms / 1000, INT64_MAX, &recent, &err),
		0);
	assert_int_equal(recent.entries.count, 3 + 6);
	array_for_each(segment, &recent.entries)
		assert_int_equal(segment->bucket_seconds,
				 segment->start_ms < recent_start_ms + 3 * HOUR_MS ? 3600 : 1);
}

TEST(test_limits_are_reloaded_before_deletion)
{
	assert_int_equal(retention_merge_limits(store, &retention.limits, &err), 0);
	record_minute(STORE_CURRENT, SCOPE_MACHINE, 1);
	cleanup(store_close_p) struct store *other = NULL;
	assert_int_equal(store_open(directory, STORE_WRITE, &other, &err), 0);
	struct retention_limits raised = { 90 * DAY_MS, 4 * RETENTION_DEFAULT_SIZE };
	assert_int_equal(retention_merge_limits(other, &raised, &err), 0);
	advance_time(31 * DAY_MS);
	run_retention();
	assert_int_equal(count_store_contents().sample_count, 1);
	assert_int_equal(retention.limits.max_size, 4 * RETENTION_DEFAULT_SIZE);
}

TEST(test_restore_limits_writes_only_missing_settings)
{
	struct retention_limits stored = { .retain_ms = 90 * DAY_MS }, old = { DAY_MS, 5000 * KB };
	assert_int_equal(retention_merge_limits(store, &stored, &err), 0);
	assert_int_equal(retention_restore_limits(store, &old, &err), 0);
	assert_int_equal(retention_get_limits(store).retain_ms, 90 * DAY_MS);
	assert_int_equal(retention_get_limits(store).max_size, 5000 * KB);
}

TEST(test_rejected_index_frees_owner_quota)
{
	record_build("aa-1-u7");
	record_build("bb-1-u8");
	cleanup(buffer_free) struct buffer lines = {};
	buffer_printf(&lines, "%*s", 900000, "");
	write_file("bb-1-u8", ".lines", &lines);
	retention.limits.max_size = 5120 * KB;
	run_retention();
	int dir_fd = store_get_symbols_fd(store);
	assert_false(is_trimmed("bb-1-u8"));
	assert_false(
		symbol_quota_can_add_index(dir_fd, "bb-2-u8", 850 * KB, retention.limits.max_size));

	retention.rejected_index = (struct rejected_index){ 8, 850 * KB };
	run_retention();
	assert_false(is_trimmed("aa-1-u7"));
	assert_true(
		symbol_quota_can_add_index(dir_fd, "bb-2-u8", 850 * KB, retention.limits.max_size));
}

TEST(test_user_quota_trims_only_unsampled_symbols)
{
	static const char *const keys[] = { "aa-1",    "aa-1-u7", "bb-1-u8",
					    "bb-2-u8", "bb-3-u8", "bb-4-u8" };
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		record_build(keys[i]);
	retention.limits.max_size = 5120 * KB;
	run_retention();
	assert_false(is_trimmed("aa-1"));
	assert_false(is_trimmed("aa-1-u7"));
	assert_true(is_trimmed("bb-1-u8"));
	assert_false(is_trimmed("bb-4-u8"));
	assert_logged("the builds of user 8");
}

TEST(test_report_caches_are_deleted_before_samples)
{
	record_build("k1");
	retention.kernel_key = "k1";
	cleanup(buffer_free) struct buffer lines = {};
	buffer_printf(&lines, "%*s", 300000, "");
	write_file("k1", ".lines", &lines);
	run_retention_at_usage(100);
	assert_int_equal(count_store_contents().sample_count, 1);
	assert_logged("deleted symbols/k1.lines");
}

/*
 * Add one sample for each of @count new JIT functions of @uid. The functions have random code bytes
 * if @has_code is set, and long random names otherwise.
 */
static void add_jit_samples(struct writer *writer, uint32_t uid, int count, bool has_code)
{
	long image =
		writer_intern_image(writer, &(struct image_info){ IMAGE_DYNSYM, "[jit]", "", "" });
	while (count--) {
		static uint8_t code[CODE_SIZE];
		char name[DYNSYM_NAME_MAX] = {};
		for (size_t i = 0; i < sizeof(code); i++)
			code[i] = nrand48(seed) >> 23;
		for (size_t i = 0; i < (has_code ? 16 : sizeof(name) - 1); i++)
			name[i] = 'a' + code[i] % 26;
		struct dynsym_entry entry = { .name = name,
					      .flags = DYNSYM_MACHINE_CODE,
					      .size = sizeof(code),
					      .code = has_code ? code : NULL };
		uint64_t frame = writer_intern_dynsym_entry(writer, image, &entry);
		add_samples(writer, make_task(0, uid, "/"), count % 2 ? frame : 0,
			    count % 2 ? 0 : frame, 1);
	}
}

struct jit_counts {
	uint32_t uid;
	uint64_t sample_count, named_count, with_code_count;
	struct segment *segment;
	struct dynsym_table dynsym;
};

static int count_jit_rows(const struct sample_row *rows, size_t row_count, void *context)
{
	struct jit_counts *counts = context;
	for (const struct sample_row *row = rows; row < rows + row_count; row++) {
		if (counts->segment->tasks.items[row->task].uid != counts->uid)
			continue;
		uint64_t frame = row->leaf_frame ?: counts->segment->nodes[row->caller_node].frame;
		const struct dynsym_entry *entry =
			&counts->dynsym.entries.items[dynsym_get_entry_index(frame)];
		counts->sample_count += row->sample_count;
		counts->named_count += *entry->name != 0;
		counts->with_code_count += entry->code != NULL;
	}
	return 0;
}

/* Count the JIT samples of @uid. Image 1 of each segment is the dynamic symbol table. */
static struct jit_counts count_jit_samples(uint32_t uid)
{
	struct jit_counts counts = { .uid = uid };
	cleanup(array_free) struct segment_list list = {};
	assert_int_equal(store_list_segments(store, NULL, INT64_MIN, INT64_MAX, &list, &err), 0);
	array_for_each(info, &list.entries) {
		assert_int_equal(segment_open(store, info->id, &counts.segment, &err), 0);
		assert_int_equal(segment_read_stacks(counts.segment, &err), 0);
		assert_int_equal(segment_read_dynsym_table(counts.segment, 1, &counts.dynsym, &err),
				 0);
		for (uint32_t image = 0; image < 2; image++)
			assert_int_equal(segment_read_samples(counts.segment, image, INT64_MIN,
							      INT64_MAX, count_jit_rows, &counts,
							      &err),
					 0);
		dynsym_table_free(&counts.dynsym);
		segment_close(counts.segment);
	}
	return counts;
}

/*
 * Record 8 one-hour segments. In each, user 7 adds 1 function and user 8 adds @large_owner_count.
 */
static void record_jit_segments(int large_owner_count, bool has_code)
{
	for (int hour = 0; hour < 8; hour++) {
		struct writer *writer = begin_segment(STORE_CURRENT, SCOPE_MACHINE);
		add_jit_samples(writer, 7, 1, has_code);
		add_jit_samples(writer, 8, large_owner_count, has_code);
		end_segment(writer, HOUR_MS);
	}
}

TEST(test_largest_owner_code_is_deleted_before_samples)
{
	record_jit_segments(6, true);
	struct retention_forecast forecast;
	assert_int_equal(retention_compute_forecast(store, STORE_CURRENT, &now, &forecast, &err),
			 0);
	assert_in_range(forecast.growth_per_day, 1, 24 * CODE_SIZE);

	run_retention_at_usage(100);
	assert_int_equal(count_jit_samples(7).with_code_count, 8);
	struct jit_counts large_owner = count_jit_samples(8);
	assert_int_equal(large_owner.named_count, 48);
	assert_in_range(large_owner.with_code_count, 18, 36);
	assert_int_equal(count_store_contents().rolled_up_count, 0);
	assert_logged("of JIT code bytes of user 8");

	retention.limits.max_size /= 5;
	run_retention();
	assert_in_range(count_jit_samples(7).with_code_count, 0, 7);
	assert_int_equal(count_store_contents().sample_count, 56);
}

TEST(test_excess_names_are_deleted_only_for_their_owner)
{
	record_jit_segments(50, false);
	run_retention_at_usage(100);
	assert_int_equal(count_jit_samples(7).named_count, 8);
	struct jit_counts large_owner = count_jit_samples(8);
	assert_int_equal(large_owner.sample_count, 400);
	assert_logged("of function names of user 8");
	assert_in_range(large_owner.named_count, 0, 350);
}

TEST(test_lower_max_size_logs_deletion_upper_bound)
{
	for (int i = 0; i < 40; i++) {
		record_minute(STORE_CURRENT, SCOPE_MACHINE, 1);
		advance_time(DAY_MS / 2);
	}
	run_retention();
	struct retention_limits old_limits = retention.limits;
	retention.limits.max_size = retention.total_size;
	assert_int_equal(retention_log_limit_changes(store, &retention, &old_limits, &now, &err),
			 0);
	assert_logged("--max-size is lowered from 1.0 GB");
	assert_logged("deleting up to ");
	uint64_t bound = strtoull(strstr(buffer_get_text(&log_text), "up to ") + 6, NULL, 10);
	run_retention();
	assert_in_range(40 - count_store_contents().sample_count, MAX(bound / 2, 1), bound);
}

TEST(test_forecast_matches_retained_duration)
{
	struct retention_forecast forecast = {};
	retention.limits.max_size = 1024 * KB;
	assert_int_equal(retention_merge_limits(store, &retention.limits, &err), 0);
	/* The gaps between the segments prevent them from being merged. */
	for (int i = 0; i < 120; i++) {
		record_minute(STORE_CURRENT, SCOPE_MACHINE, 1);
		advance_time(HOUR_MS - MINUTE_MS);
		if (i == 20)
			assert_int_equal(retention_compute_forecast(store, STORE_CURRENT, &now,
								    &forecast, &err),
					 0);
	}
	assert_int_equal(forecast.oldest_ms, MIDNIGHT_MS);
	run_retention();
	int64_t retained_hours = count_store_contents().sample_count;
	assert_in_range(retained_hours, 1, 119);
	assert_in_range(forecast.capacity_seconds / 3600, retained_hours * 3 / 4,
			retained_hours * 5 / 4);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_STORE(test_trimmed_index_resolves_all_sampled_offsets),
		WITH_STORE(test_trim_stops_below_size_limit),
		WITH_STORE(test_trim_starts_with_largest_service),
		WITH_STORE(test_exited_program_index_is_trimmed_before_eviction),
		WITH_STORE(test_eviction_starts_after_new_segment_timeout),
		WITH_STORE(test_blocked_commit_does_not_delay_eviction),
		WITH_STORE(test_index_reuse_during_trim_causes_no_eviction),
		WITH_STORE(test_skipped_trim_is_retried),
		WITH_STORE(test_eviction_stops_at_high_watermark_if_low_is_unreachable),
		WITH_STORE(test_old_segments_are_deleted_before_recent_rollup),
		WITH_STORE(test_limits_are_reloaded_before_deletion),
		WITH_STORE(test_restore_limits_writes_only_missing_settings),
		WITH_STORE(test_rejected_index_frees_owner_quota),
		WITH_STORE(test_user_quota_trims_only_unsampled_symbols),
		WITH_STORE(test_report_caches_are_deleted_before_samples),
		WITH_STORE(test_largest_owner_code_is_deleted_before_samples),
		WITH_STORE(test_excess_names_are_deleted_only_for_their_owner),
		WITH_STORE(test_lower_max_size_logs_deletion_upper_bound),
		WITH_STORE(test_forecast_matches_retained_duration),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
