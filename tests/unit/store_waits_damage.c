/* Tests the waits of a segment after damage to its files, and after a crash. */
#include "libdb/maintenance/rollup.h"
#include "libdb/maintenance/totals.h"
#include "tests/unit/wait_fixture.h"

/*
 * Write three commits, and store the length of the waits file after each in @lengths. Thread 0
 * waits until the end. The open wait of thread 1 is closed by the second commit.
 */
static void write_three_commits(struct store *store, uint64_t lengths[static 3])
{
	cleanup(writer_destroy_p) struct writer *writer = create_writer(0);
	open_wait(writer, 0, 0);
	long handle = open_wait(writer, 1, 0);
	int64_t id = 0;
	for (int i = 0; i < 3; i++) {
		add_wait(writer, 2, 10 * i, 10 * i + 2);
		if (i == 1)
			assert_int_equal(close_wait(writer, 1, handle, 15), 0);
		commit_at(writer, store, 10 * (i + 1), &id);
		lengths[i] = get_waits_length(store, id);
	}
}

static void test_damaged_block_does_not_extend_closed_wait(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	uint64_t lengths[3];
	write_three_commits(store, lengths);
	autoclose int fd = open_store_file(store, "samples/1/waits");
	assert_int_equal(file_write_at(fd, "damage", 6, lengths[0] + 10), 0);
	struct sums sums = read_sums(store, 1, &all_time, 1);
	assert_int_equal(sums.microseconds[0], 10'000'000);
	assert_int_equal(sums.microseconds[1], 10'000'000);
	assert_int_equal(sums.microseconds[2], 4'000'000);
	assert_only_problem(store, "samples/1/waits is damaged: some waits in session current");

	cleanup(array_free) struct segment_list list = {};
	assert_int_equal(store_list_segments(store, nullptr, INT64_MIN, INT64_MAX, &list, &err), 0);
	assert_int_equal(rollup_merge_segments(store, list.entries.items, 1, 60, &err), -EBADMSG);
}

static void test_truncated_file_is_reported(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	uint64_t lengths[3];
	write_three_commits(store, lengths);
	autoclose int fd = open_store_file(store, "samples/1/waits");
	assert_int_equal(ftruncate(fd, lengths[0]), 0);
	assert_int_equal(read_sums(store, 1, &all_time, 1).microseconds[1], 10'000'000);
	assert_only_problem(store, "samples/1/waits is damaged");
}

static int assert_stacks_are_lost(const struct wait_run *wait_run, void *run_count)
{
	assert_true(wait_run->info.is_truncated);
	assert_int_equal(wait_run->info.stack, 0);
	assert_int_equal(wait_run->info.waker.stack, 0);
	++*(size_t *)run_count;
	return 0;
}

static void test_waits_with_damaged_stacks_are_truncated(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	write_three_commits(store, (uint64_t[3]){});
	autoclose int fd = open_store_file(store, "samples/1/stacks");
	assert_int_equal(file_write_at(fd, "damage", 6, 10), 0);
	cleanup(segment_close_p) struct segment *segment = nullptr;
	assert_int_equal(segment_open(store, 1, &segment, &err), 0);
	size_t run_count = 0;
	assert_int_equal(segment_read_wait_runs(segment, INT64_MIN, INT64_MAX,
						assert_stacks_are_lost, &run_count, &err),
			 0);
	assert_int_equal(run_count, 5);
	assert_only_problem(store, "and the stacks of some waits");
}

static void test_waits_survive_crash_totals_and_catalog_rebuild(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	uint64_t lengths[3];
	write_three_commits(store, lengths);
	autoclose int fd = open_store_file(store, "samples/1/waits");
	assert_int_equal(file_write_at(fd, "uncommitted", 11, lengths[2]), 0);
	assert_int_equal(totals_write(store, 1, &err), 0);
	assert_int_equal(unlinkat(store_get_directory_fd(store), "catalog.db", 0), 0);
	assert_int_equal(unlinkat(store_get_directory_fd(store), "samples/1/manifest", 0), 0);
	assert_int_equal(store_repair(store, &err), 0);

	cleanup(array_free) struct segment_list list = {};
	assert_int_equal(
		store_list_segments(store, "current", START_SECOND, INT64_MAX, &list, &err), 0);
	assert_int_equal(list.entries.count, 1);
	struct sums sums = read_sums(store, 1, &all_time, 0);
	assert_int_equal(sums.microseconds[0], 30'000'000);
	assert_int_equal(sums.microseconds[1], 15'000'000);
	assert_int_equal(sums.microseconds[2], 6'000'000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_DIRECTORY(test_damaged_block_does_not_extend_closed_wait),
		IN_DIRECTORY(test_truncated_file_is_reported),
		IN_DIRECTORY(test_waits_with_damaged_stacks_are_truncated),
		IN_DIRECTORY(test_waits_survive_crash_totals_and_catalog_rebuild),
	};
	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
