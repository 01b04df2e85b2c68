/* Tests how readers and writers recover a store after a crash or corruption. */
#include <fcntl.h>
#include <sys/stat.h>

#include "libdb/maintenance/check.h"
#include "libdb/maintenance/rollup.h"
#include "libdb/segment.h"
#include "libdb/writer.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "tests/unit/scratch_dir.h"

#define START_SECONDS 1800000000LL
#define SEGMENT_COUNT 3
#define BATCH_COUNT 2
#define BATCH_SAMPLES 10
#define SEGMENT_SAMPLES ((uint64_t)BATCH_COUNT * BATCH_SAMPLES)
#define TOTAL_SAMPLES (SEGMENT_COUNT * SEGMENT_SAMPLES)

static const struct run_info run = { .event_count = 1, .events = { { .name = "a", .period = 7 } } };
static struct error err;

static struct store *open_store(enum store_mode mode)
{
	struct store *store = nullptr;
	assert_int_equal(store_open(directory, mode, &store, &err), 0);
	return store;
}

static void commit_batch(struct store *store, struct writer *writer, int64_t second, int64_t *id)
{
	long image =
		writer_intern_image(writer, &(struct image_info){ IMAGE_ELF, "/a", "aa-1", "" });
	const struct sample_row row = {
		.second = second,
		.leaf_frame = frame_create(image, 1),
		.sample_count = BATCH_SAMPLES,
		.value = BATCH_SAMPLES * run.events[0].period,
		.task = writer_intern_task(writer, &(struct task_info){ .tgid = second }),
	};
	assert_int_equal(writer_add_row(writer, &row), 0);
	assert_int_equal(writer_commit(writer, store, (second + 1) * 1000, id, &err), 0);
}

static int64_t add_segment(struct store *store, int64_t start)
{
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create(STORE_CURRENT, &run, start * 1000, 1);
	int64_t id = 0;
	for (int64_t i = 0; i < BATCH_COUNT; i++)
		commit_batch(store, writer, start + i, &id);
	return id;
}

static struct store *create_store(void)
{
	struct store *store = open_store(STORE_CREATE);
	for (int64_t i = 0; i < SEGMENT_COUNT; i++)
		add_segment(store, START_SECONDS + i * BATCH_COUNT);
	assert_int_equal(store_set_setting(store, "limit", 12345, &err), 0);
	return store;
}

static void ignore_problem(const char *, void *)
{
}

static void assert_store_counts(uint64_t sample_count, uint64_t problem_count)
{
	cleanup(store_close_p) struct store *store = open_store(STORE_READ);
	struct check_totals totals;
	assert_int_equal(check_store(store, ignore_problem, nullptr, &totals, &err), 0);
	assert_int_equal(totals.sample_count, sample_count);
	assert_int_equal(totals.problem_count, problem_count);
}

static struct buffer read_file(struct store *store, const char *name)
{
	struct buffer contents = {};
	assert_int_equal(file_read_path(store_get_directory_fd(store), name, &contents, SIZE_MAX),
			 0);
	return contents;
}

static void write_file(struct store *store, const char *name, const struct buffer *contents)
{
	assert_int_equal(file_replace_unsynced(store_get_directory_fd(store), name, contents->data,
					       contents->size),
			 0);
}

static void rename_path(struct store *store, const char *from, const char *to)
{
	assert_int_equal(
		renameat(store_get_directory_fd(store), from, store_get_directory_fd(store), to),
		0);
}

static bool path_exists(struct store *store, const char *path)
{
	return faccessat(store_get_directory_fd(store), path, F_OK, 0) == 0;
}

/* Check the catalog data that a report uses: the segments in a time range, and the settings. */
static void assert_expected_listing(void)
{
	cleanup(store_close_p) struct store *store = open_store(STORE_READ);
	cleanup(array_free) struct segment_list list = {};
	assert_int_equal(store_list_segments(store, STORE_CURRENT, START_SECONDS, START_SECONDS + 9,
					     &list, &err),
			 0);
	assert_int_equal(list.entries.count, SEGMENT_COUNT);
	array_for_each(info, &list.entries) {
		assert_int_equal(info->start_ms,
				 (START_SECONDS + (info->id - 1) * BATCH_COUNT) * 1000);
		assert_int_equal(info->end_ms - info->start_ms, BATCH_COUNT * 1000);
		assert_int_equal(info->sample_count, SEGMENT_SAMPLES);
		assert_true(store_segment_uses_key(store, info->id, "aa-1"));
	}
	assert_int_equal(store_get_setting(store, "limit", 0), 12345);
}

TEST(test_bit_flips_in_catalog_and_settings_preserve_listing)
{
	cleanup(store_close_p) struct store *store = create_store();
	unsigned short seed[3] = { 1 };
	for (const char *const *name = (const char *[]){ "catalog.db", "settings", nullptr }; *name;
	     name++) {
		cleanup(buffer_free) struct buffer contents = read_file(store, *name);
		autoclose int fd = openat(store_get_directory_fd(store), *name, O_WRONLY);
		for (size_t offset = 0; offset < contents.size; offset++) {
			uint8_t flipped = contents.data[offset] ^ 1 << nrand48(seed) % 8;
			assert_int_equal(file_write_at(fd, &flipped, 1, offset), 0);
			assert_expected_listing();
			assert_int_equal(file_write_at(fd, &contents.data[offset], 1, offset), 0);
		}
	}
}

TEST(test_stale_catalog_preserves_later_commits)
{
	cleanup(store_close_p) struct store *store = create_store();
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create(STORE_CURRENT, &run, (START_SECONDS + 100) * 1000, 1);
	int64_t id = 0;
	commit_batch(store, writer, START_SECONDS + 100, &id);
	cleanup(buffer_free) struct buffer old_catalog = read_file(store, "catalog.db");
	commit_batch(store, writer, START_SECONDS + 200, &id);
	write_file(store, "catalog.db", &old_catalog);

	cleanup(store_close_p) struct store *reader = open_store(STORE_READ);
	cleanup(array_free) struct segment_list list = {};
	assert_int_equal(
		store_list_segments(reader, nullptr, START_SECONDS + 150, INT64_MAX, &list, &err),
		0);
	assert_int_equal(list.entries.count, 1);

	assert_int_equal(add_segment(store, START_SECONDS + 300), id + 1);
	write_file(store, "catalog.db", &old_catalog);
	assert_store_counts(TOTAL_SAMPLES + 2 * SEGMENT_SAMPLES, 0);
	assert_int_equal(add_segment(store, START_SECONDS + 400), id + 2);
	assert_store_counts(TOTAL_SAMPLES + 3 * SEGMENT_SAMPLES, 0);
}

TEST(test_commit_rebuilds_corrupt_catalog)
{
	cleanup(store_close_p) struct store *store = create_store();
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create(STORE_CURRENT, &run, (START_SECONDS + 100) * 1000, 1);
	int64_t id = 0;
	commit_batch(store, writer, START_SECONDS + 100, &id);
	write_file(store, "catalog.db", &(struct buffer){});
	assert_store_counts(TOTAL_SAMPLES + BATCH_SAMPLES, 1);
	commit_batch(store, writer, START_SECONDS + 101, &id);
	assert_non_null(
		strstr(store_get_next_message(store), "rebuilt catalog.db from 4 segments"));
	assert_store_counts(TOTAL_SAMPLES + SEGMENT_SAMPLES, 0);
}

/* Roll up all segments, then restore the first segment and the old catalog to simulate a crash. */
TEST(test_interrupted_rollup_does_not_duplicate_samples)
{
	cleanup(store_close_p) struct store *store = create_store();
	cleanup(buffer_free) struct buffer old_catalog = read_file(store, "catalog.db");
	static const char *const files[] = { "samples/1/common", "samples/1/manifest" };
	cleanup(buffer_free) struct buffer shared_blocks = read_file(store, files[0]);
	cleanup(buffer_free) struct buffer manifest = read_file(store, files[1]);
	cleanup(array_free) struct segment_list list = {};
	assert_int_equal(store_list_segments(store, nullptr, 0, INT64_MAX, &list, &err), 0);
	assert_int_equal(
		rollup_merge_segments(store, list.entries.items, list.entries.count, 60, &err),
		SEGMENT_COUNT);

	assert_int_equal(mkdirat(store_get_directory_fd(store), "samples/1", 0750), 0);
	write_file(store, files[0], &shared_blocks);
	write_file(store, files[1], &manifest);
	write_file(store, "catalog.db", &old_catalog);
	assert_store_counts(TOTAL_SAMPLES, 0);
	store_close(open_store(STORE_WRITE));
	assert_false(path_exists(store, "samples/1"));
	assert_store_counts(TOTAL_SAMPLES, 0);

	/* Roll up again and restore only the first segment, to simulate a restore from backup. */
	list.entries.count = 0;
	assert_int_equal(store_list_segments(store, nullptr, 0, INT64_MAX, &list, &err), 0);
	assert_int_equal(
		rollup_merge_segments(store, list.entries.items, list.entries.count, 3600, &err),
		1);
	assert_int_equal(mkdirat(store_get_directory_fd(store), "samples/1", 0750), 0);
	write_file(store, files[0], &shared_blocks);
	write_file(store, files[1], &manifest);
	assert_store_counts(TOTAL_SAMPLES, 0);
	assert_int_equal(store_repair(store, &err), 0);
	assert_store_counts(TOTAL_SAMPLES, 0);
}

TEST(test_interrupted_deletion_or_first_commit_is_not_corruption)
{
	cleanup(store_close_p) struct store *store = create_store();
	rename_path(store, "samples/1", "samples/1.deleted");
	assert_int_equal(mkdirat(store_get_directory_fd(store), "samples/4.tmp", 0750), 0);
	assert_store_counts(TOTAL_SAMPLES - SEGMENT_SAMPLES, 0);
	store_close(open_store(STORE_WRITE));
	assert_false(path_exists(store, "samples/1.deleted") ||
		     path_exists(store, "samples/4.tmp"));
	assert_store_counts(TOTAL_SAMPLES - SEGMENT_SAMPLES, 0);
}

TEST(test_reading_deleted_segment_returns_estale)
{
	cleanup(store_close_p) struct store *store = create_store();
	cleanup(store_close_p) struct store *reader = open_store(STORE_READ);
	cleanup(array_free) struct segment_list list = {};
	assert_int_equal(store_list_segments(reader, nullptr, 0, INT64_MAX, &list, &err), 0);
	cleanup(segment_close_p) struct segment *opened = nullptr;
	assert_int_equal(segment_open(reader, 1, &opened, &err), 0);

	assert_int_equal(store_delete_session(store, STORE_CURRENT, &err), 0);
	assert_int_equal(segment_read_shared_file(opened, &err), -ESTALE);
	assert_int_equal(segment_open(reader, 2, &(struct segment *){}, &err), -ESTALE);
	assert_int_equal(add_segment(store, START_SECONDS), SEGMENT_COUNT + 1);
}

TEST(test_manifests_corrupt_in_different_commits_are_repaired)
{
	cleanup(store_close_p) struct store *store = create_store();
	cleanup(buffer_free) struct buffer manifest = read_file(store, "samples/2/manifest");
	manifest.data[10] ^= 1;
	write_file(store, "samples/2/manifest", &manifest);
	manifest.data[10] ^= 1;
	manifest.size--;
	write_file(store, "samples/2/manifest.copy", &manifest);
	assert_store_counts(TOTAL_SAMPLES, 2);
	assert_int_equal(store_repair(store, &err), 0);
	assert_store_counts(TOTAL_SAMPLES, 0);

	write_file(store, "samples/2/manifest", &manifest);
	write_file(store, "samples/2/manifest.copy", &manifest);
	assert_store_counts(TOTAL_SAMPLES - BATCH_SAMPLES, 1);
}

static void assert_only_session(const char *name, uint64_t segment_count)
{
	cleanup(store_close_p) struct store *store = open_store(STORE_READ);
	cleanup(array_free) struct session_list sessions = {};
	assert_int_equal(store_list_sessions(store, &sessions, &err), 0);
	assert_int_equal(sessions.entries.count, 1);
	assert_string_equal(sessions.entries.items[0].name, name);
	assert_int_equal(sessions.entries.items[0].segment_count, segment_count);
}

/* Use 8 segments, so that the catalog's array is exactly at its capacity. */
TEST(test_rotation_is_atomic)
{
	cleanup(store_close_p) struct store *store = open_store(STORE_CREATE);
	for (int64_t i = 0; i < 8; i++)
		add_segment(store, START_SECONDS + i * BATCH_COUNT);
	cleanup(buffer_free) struct buffer old_catalog = read_file(store, "catalog.db");
	assert_int_equal(store_rotate_sessions(store, &err), 0);
	assert_only_session(STORE_PREVIOUS, 8);
	write_file(store, "catalog.db", &(struct buffer){});
	assert_only_session(STORE_PREVIOUS, 8);

	write_file(store, "catalog.db", &old_catalog);
	assert_only_session(STORE_CURRENT, 8);
	assert_int_equal(store_repair(store, &err), 0);
	write_file(store, "catalog.db", &(struct buffer){});
	assert_only_session(STORE_CURRENT, 8);
}

TEST(test_crash_between_manifest_writes_is_recovered)
{
	cleanup(store_close_p) struct store *store = create_store();
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create(STORE_CURRENT, &run, (START_SECONDS + 100) * 1000, 1);
	int64_t id = 0;
	commit_batch(store, writer, START_SECONDS + 100, &id);
	cleanup(buffer_free) struct buffer old_catalog = read_file(store, "catalog.db");
	cleanup(buffer_free) struct buffer old_copy = read_file(store, "samples/4/manifest.copy");
	commit_batch(store, writer, START_SECONDS + 101, &id);
	write_file(store, "catalog.db", &old_catalog);
	write_file(store, "samples/4/manifest.copy", &old_copy);
	assert_store_counts(TOTAL_SAMPLES + SEGMENT_SAMPLES, 0);
	store_close(open_store(STORE_WRITE));
	assert_store_counts(TOTAL_SAMPLES + SEGMENT_SAMPLES, 0);
}

TEST(test_missing_limits_disable_expiry)
{
	cleanup(store_close_p) struct store *store = create_store();
	write_file(store, "catalog.db", &(struct buffer){});
	write_file(store, "settings", &(struct buffer){});
	cleanup(store_close_p) struct store *reopened = open_store(STORE_WRITE);
	assert_true(store_get_setting(reopened, "retain_ms", 0) > 50 * 365 * 86400000LL);
	assert_non_null(strstr(store_get_next_message(reopened), "limits are lost"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_DIRECTORY(test_bit_flips_in_catalog_and_settings_preserve_listing),
		IN_DIRECTORY(test_stale_catalog_preserves_later_commits),
		IN_DIRECTORY(test_commit_rebuilds_corrupt_catalog),
		IN_DIRECTORY(test_interrupted_rollup_does_not_duplicate_samples),
		IN_DIRECTORY(test_interrupted_deletion_or_first_commit_is_not_corruption),
		IN_DIRECTORY(test_reading_deleted_segment_returns_estale),
		IN_DIRECTORY(test_manifests_corrupt_in_different_commits_are_repaired),
		IN_DIRECTORY(test_rotation_is_atomic),
		IN_DIRECTORY(test_crash_between_manifest_writes_is_recovered),
		IN_DIRECTORY(test_missing_limits_disable_expiry),
	};
	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
