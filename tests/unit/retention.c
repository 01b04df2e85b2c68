/* Tests roll-up and deletion with a simulated clock. */
#include <fcntl.h>

#include "libdb/maintenance/check.h"
#include "libdb/maintenance/retention.h"
#include "libdb/segment.h"
#include "libdb/writer.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "tests/unit/scratch_dir.h"

#define MIDNIGHT 1799971200LL
#define HOUR 3600LL
#define DAY 86400LL
#define BOOT_TIME (MIDNIGHT - DAY)

static const struct run_info run = { .boot_id = 1,
				     .boot_ms = BOOT_TIME * 1000,
				     .cpu_count = 2,
				     .event_count = 1,
				     .events = { { .name = "a" } } };
static struct error err;

/* Write a segment of pseudorandom samples. Image and entry numbers differ between segments. */
static void write_segment(struct store *store, const char *session, int64_t start, int64_t length,
			  int offset_count)
{
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create(session, &run, start * 1000, 1);
	unsigned short seed[3] = { start, start >> 16 };
	for (int64_t second = start; second < start + length; second++) {
		static const char *const paths[] = { "/a", "/b", "/c" }, *const names[] = { "f",
											    "g" };
		long image = writer_intern_image(
			writer,
			&(struct image_info){ IMAGE_ELF, paths[nrand48(seed) % 3], "aa-1", "" });
		long dynsym = writer_intern_image(
			writer, &(struct image_info){ IMAGE_DYNSYM, "[java]", "", "" });
		uint64_t entry = writer_intern_dynsym_entry(
			writer, dynsym, &(struct dynsym_entry){ .name = names[nrand48(seed) % 2] });
		struct sample_row row = {
			.second = second,
			.leaf_frame = frame_create(image, nrand48(seed) % offset_count),
			.sample_count = 3,
			.value = 3,
			.caller_node = writer_intern_node(writer, 0, dynsym_make_frame(entry, 7)),
			.task = writer_intern_task(writer,
						   &(struct task_info){ .tgid = 1,
									.tid = 1 + second % 2,
									.executable_image = image,
									.uid = 0,
									.comm = "c",
									.thread_name = "t",
									.cgroup = "/" }),
		};
		assert_int_equal(writer_add_row(writer, &row), 0);
	}
	assert_int_equal(writer_add_loss(writer, start + 1, LOSS_OVERRUN, 2), 0);
	assert_int_equal(writer_commit(writer, store, (start + length) * 1000, &(int64_t){}, &err),
			 0);
}

struct summary {
	uint64_t digest; /* Checksum of all but timestamps, independent of ID numbering. */
	uint64_t lost_count, segment_count, full_resolution_count;
	int64_t start;
	uint32_t first_bucket_seconds;
	struct segment *segment;
	struct dynsym_table dynsym;
};

static int summarise_rows(const struct sample_row *rows, size_t row_count, void *context)
{
	struct summary *summary = context;
	const struct segment *segment = summary->segment;
	for (const struct sample_row *row = rows; row < rows + row_count; row++) {
		uint64_t caller = segment->nodes[row->caller_node].frame;
		const struct task_info *task = &segment->tasks.items[row->task];
		uint64_t names =
			segment->images.items[frame_get_image(row->leaf_frame)].info.path[1] << 16 |
			segment->images.items[task->executable_image].info.path[1] << 8 |
			summary->dynsym.entries.items[dynsym_get_entry_index(caller)].name[0];
		assert_int_equal(row->second % segment->info.bucket_seconds, 0);
		summary->digest +=
			row->value *
			map_mix_hash(map_mix_hash(names, task->tid + dynsym_get_position(caller)),
				     frame_get_offset(row->leaf_frame));
	}
	return 0;
}

static struct summary summarise_store(struct store *store, const char *session)
{
	struct summary summary = {};
	cleanup(array_free) struct segment_list list = {};
	assert_int_equal(store_list_segments(store, session, INT64_MIN, INT64_MAX, &list, &err), 0);
	array_for_each(info, &list.entries) {
		assert_int_equal(segment_open(store, info->id, &summary.segment, &err), 0);
		struct segment *segment = summary.segment;
		assert_int_equal(segment_read_stacks(segment, &err), 0);
		for (uint32_t i = 0; i < segment->images.count; i++)
			if (image_is_dynsym(segment->images.items[i].info.kind))
				assert_int_equal(segment_read_dynsym_table(segment, i,
									   &summary.dynsym, &err),
						 0);
		for (uint32_t i = 0; i < segment->images.count; i++)
			assert_int_equal(segment_read_samples(segment, i, INT64_MIN, INT64_MAX,
							      summarise_rows, &summary, &err),
					 0);
		array_for_each(loss, &segment->losses)
			summary.lost_count += loss->count;
		summary.start = summary.start ?: info->start_ms / 1000;
		summary.first_bucket_seconds = summary.first_bucket_seconds ?: info->bucket_seconds;
		summary.full_resolution_count += info->bucket_seconds == 1;
		summary.segment_count++;
		dynsym_table_free(&summary.dynsym);
		segment_close(segment);
	}
	return summary;
}

/*
 * Run retention to completion. Returns whether named sessions keep the store over its size limit.
 */
static bool run_retention(struct store *store, int64_t now, int64_t retain, uint64_t max_size)
{
	cleanup(retention_free) struct retention retention = { .limits = { retain * 1000,
									   max_size } };
	struct clock_reading clock = { now * 1000, (now - BOOT_TIME) * 1000, run.boot_id };
	int ret;
	while ((ret = retention_run_step(store, &retention, &clock, &err)) > 0)
		;
	assert_int_equal(ret, 0);
	return retention.is_full_of_named_sessions;
}

static struct store *create_store(const char *session, int hour_count, int offset_count)
{
	struct store *store;
	assert_int_equal(store_open(directory, STORE_CREATE, &store, &err), 0);
	for (int64_t start = MIDNIGHT; start < MIDNIGHT + hour_count * HOUR; start += HOUR / 3)
		write_segment(store, session, start, HOUR / 3, offset_count);
	return store;
}

TEST(test_rollup_preserves_totals_and_gaps)
{
	cleanup(store_close_p) struct store *store = create_store(STORE_CURRENT, 3, 50);
	write_segment(store, STORE_CURRENT, MIDNIGHT - 2 * HOUR, 30, 50);
	write_segment(store, STORE_CURRENT, MIDNIGHT - 2 * HOUR + 600, 30, 50);
	struct summary before = summarise_store(store, NULL);

	run_retention(store, MIDNIGHT + 2 * DAY + 2 * HOUR + 1, 30 * DAY, 1 << 30);
	struct summary after = summarise_store(store, NULL);
	assert_int_equal(after.digest, before.digest);
	assert_int_equal(after.lost_count, before.lost_count);
	assert_int_equal(after.segment_count, 2 + 2 + 3);
	assert_int_equal(after.full_resolution_count, 3);
	assert_int_equal(after.first_bucket_seconds, 60);
}

TEST(test_named_sessions_do_not_expire)
{
	cleanup(store_close_p) struct store *store = create_store(STORE_CURRENT, 2, 50);
	write_segment(store, "kept", MIDNIGHT, 30, 50);
	assert_int_equal(file_replace(store_get_symbols_fd(store), "aa-1.sym", "", 0), 0);
	assert_int_equal(file_replace(store_get_symbols_fd(store), "bb-1.sym", "", 0), 0);
	assert_int_equal(file_replace(store_get_symbols_fd(store), "cc-1.sym", "", 0), 0);
	const struct timespec old_times[2] = { { 1, 0 }, { 1, 0 } };
	utimensat(store_get_symbols_fd(store), "aa-1.sym", old_times, 0);
	utimensat(store_get_symbols_fd(store), "bb-1.sym", old_times, 0);

	run_retention(store, MIDNIGHT + DAY + HOUR + 1, DAY, 1 << 30);
	assert_int_equal(summarise_store(store, STORE_CURRENT).start, MIDNIGHT + HOUR);
	assert_int_equal(summarise_store(store, "kept").segment_count, 1);
	assert_int_equal(faccessat(store_get_symbols_fd(store), "aa-1.sym", F_OK, 0), 0);
	assert_int_equal(faccessat(store_get_symbols_fd(store), "bb-1.sym", F_OK, 0), -1);
	assert_int_equal(faccessat(store_get_symbols_fd(store), "cc-1.sym", F_OK, 0), 0);
}

TEST(test_size_limit_prefers_rollup_to_deletion)
{
	cleanup(store_close_p) struct store *store = create_store(STORE_CURRENT, 4, 20);
	struct summary before = summarise_store(store, NULL);
	uint64_t size = file_get_tree_size(store_get_directory_fd(store), ".");
	run_retention(store, MIDNIGHT + 5 * HOUR, 30 * DAY, size * 11 / 10);
	struct summary after = summarise_store(store, NULL);
	assert_int_equal(after.digest, before.digest);
	assert_int_equal(after.first_bucket_seconds, HOUR);
	assert_true(after.full_resolution_count > 0);

	size = file_get_tree_size(store_get_directory_fd(store), ".");
	run_retention(store, MIDNIGHT + 7 * HOUR, 30 * DAY, size * 9 / 10);
	assert_int_equal(summarise_store(store, NULL).digest, before.digest);
	assert_true(file_get_tree_size(store_get_directory_fd(store), ".") < size * 9 / 10);
}

TEST(test_named_sessions_over_size_limit_are_reported)
{
	cleanup(store_close_p) struct store *store = create_store("kept", 1, 20);
	struct summary before = summarise_store(store, NULL);
	assert_true(run_retention(store, MIDNIGHT + 5 * HOUR, 30 * DAY, 4096));
	assert_int_equal(summarise_store(store, NULL).digest, before.digest);
}

static void assert_corruption_message(const char *text, void *)
{
	assert_non_null(strstr(text, "samples/2/stacks is damaged"));
}

TEST(test_rollup_skips_corrupt_segment)
{
	cleanup(store_close_p) struct store *store = create_store(STORE_CURRENT, 1, 20);
	assert_int_equal(file_replace(store_get_directory_fd(store), "samples/2/stacks", "x", 1),
			 0);
	run_retention(store, MIDNIGHT + 3 * DAY, 30 * DAY, 1 << 30);
	assert_int_equal(summarise_store(store, NULL).full_resolution_count, 1);
	struct check_totals totals;
	assert_int_equal(check_store(store, assert_corruption_message, nullptr, &totals, &err), 0);
	assert_int_equal(totals.problem_count, 1);
}

TEST(test_limits_are_persisted)
{
	cleanup(store_close_p) struct store *store = create_store("", 0, 0);
	struct retention_limits explicit_limits = { .max_size = 5ULL << 30 }, default_limits = {};
	assert_int_equal(retention_merge_limits(store, &explicit_limits, &err), 0);
	assert_int_equal(retention_merge_limits(store, &default_limits, &err), 0);
	assert_int_equal(default_limits.max_size, 5ULL << 30);
	assert_int_equal(default_limits.retain_ms, RETENTION_DEFAULT_MS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_DIRECTORY(test_rollup_preserves_totals_and_gaps),
		IN_DIRECTORY(test_named_sessions_do_not_expire),
		IN_DIRECTORY(test_size_limit_prefers_rollup_to_deletion),
		IN_DIRECTORY(test_named_sessions_over_size_limit_are_reported),
		IN_DIRECTORY(test_rollup_skips_corrupt_segment),
		IN_DIRECTORY(test_limits_are_persisted),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
