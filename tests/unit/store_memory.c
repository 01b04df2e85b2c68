/* Tests the storage of memory usage, OOM kills and byte rows, also after damage. */
#include "libdb/maintenance/totals.h"
#include "tests/unit/memory_fixture.h"

static void assert_same_usage(const struct usage_list *actual, const struct usage_list *expected)
{
	assert_int_equal(actual->records.count, expected->records.count);
	for (size_t i = 0; i < actual->records.count; i++) {
		const struct memory_usage *a = &actual->records.items[i],
					  *b = &expected->records.items[i];
		assert_int_equal(a->second, b->second);
		assert_int_equal(a->task, b->task);
		assert_memory_equal(&a->sizes, &b->sizes, sizeof(a->sizes));
	}
}

static void test_usage_keeps_exact_sizes_and_order(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	cleanup(writer_destroy_p) struct writer *writer = create_memory_writer(0);
	cleanup(array_free) struct usage_list expected = {}, actual = {};
	unsigned short seed[3] = { 1 };
	/* The task of a process changes within one second, to one with a lower index. */
	const uint32_t tasks[] = { intern_process(writer, 7, "b"), intern_process(writer, 7, "a") };
	int64_t id = 0;
	for (int i = 0; i < 400; i++) {
		int shift = i / 100 * 12;
		const struct memory_usage usage = { START_SECOND + i / 3,
						    { (uint64_t)nrand48(seed) << shift,
						      i == 350 ? UINT64_MAX : 0,
						      (uint64_t)(i % 7) << shift },
						    tasks[nrand48(seed) % 4 == 0] };
		assert_int_equal(writer_add_memory_usage(writer, &usage), 0);
		assert_true(array_push(&expected.records, usage));
		expected.records.items[i].task = 7;
		if (i % 50 == 49)
			commit_at(writer, store, i / 3 + 1, &id);
	}
	read_usage(store, id, &actual, 0);
	assert_same_usage(&actual, &expected);
	assert_int_equal(writer_add_memory_usage(writer, &(struct memory_usage){ .task = 2 }),
			 -EINVAL);
}

/*
 * Write three commits with a usage record and a touched row each, and store the length of the
 * memory file after each in @lengths. The second commit also has an OOM kill.
 */
static void write_three_commits(struct store *store, uint64_t lengths[static 3])
{
	cleanup(writer_destroy_p) struct writer *writer = create_memory_writer(0);
	uint32_t task = intern_process(writer, 7, "a");
	int64_t id = 0;
	for (int i = 0; i < 3; i++) {
		add_usage(writer, task, 10 * i, i + 1);
		add_byte_row(writer, task, 1, MEMORY_ROLE_TOUCHED, 10 * i, 0);
		const struct oom_kill kill = {
			START_SECOND * 1000 + 12'345, { 1, 2, 3 }, task, "/limited", 4
		};
		if (i == 1)
			assert_int_equal(writer_add_oom_kill(writer, &kill), 0);
		commit_at(writer, store, 10 * (i + 1), &id);
		cleanup(segment_close_p) struct segment *segment = open_segment(store, id);
		lengths[i] = segment->memory_length;
	}
}

static int verify_oom_kill(const struct oom_kill *kill, void *kill_count)
{
	assert_int_equal(kill->time_ms, START_SECOND * 1000 + 12'345);
	assert_memory_equal(&kill->sizes, (&(struct memory_sizes){ 1, 2, 3 }), sizeof(kill->sizes));
	assert_string_equal(kill->limit_cgroup, "/limited");
	assert_int_equal(kill->limit_bytes, 4);
	++*(size_t *)kill_count;
	return 0;
}

static void assert_one_oom_kill(struct store *store, int64_t id)
{
	cleanup(segment_close_p) struct segment *segment = open_segment(store, id);
	size_t kill_count = 0;
	const struct segment_memory_visitor visitor = { .visit_oom_kill = verify_oom_kill,
							.context = &kill_count };
	assert_int_equal(segment_read_memory(segment, &visitor, &err), 0);
	assert_int_equal(kill_count, 1);
	assert_int_equal(segment->tasks.items[segment->oom_kills.items[0].task].tgid, 7);
	assert_int_equal(segment->damaged_block_count, 0);
}

struct row_counts {
	size_t total, truncated;
};

static int count_rows(const struct sample_row *rows, size_t row_count, void *context)
{
	struct row_counts *counts = context;
	counts->total += row_count;
	for (size_t i = 0; i < row_count; i++)
		counts->truncated += rows[i].is_truncated && !rows[i].caller_node;
	return 0;
}

static struct row_counts count_byte_rows(struct store *store, int64_t since, int64_t until)
{
	cleanup(segment_close_p) struct segment *segment = open_segment(store, 1);
	struct row_counts counts = {};
	assert_int_equal(segment_read_memory_rows(segment, START_SECOND + since,
						  START_SECOND + until, count_rows, &counts, &err),
			 0);
	return counts;
}

static void test_byte_rows_are_not_samples(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	write_three_commits(store, (uint64_t[3]){});
	cleanup(segment_close_p) struct segment *segment = open_segment(store, 1);
	struct row_counts counts = {};
	assert_int_equal(
		segment_read_samples(segment, 0, INT64_MIN, INT64_MAX, count_rows, &counts, &err),
		0);
	assert_int_equal(counts.total, 0);
	assert_int_equal(segment->info.sample_count, 0);
	assert_int_equal(segment->images.items[0].value, 0);
	assert_true(segment->run.has_memory);
	assert_int_equal(segment->run.memory_since_ms, START_SECOND * 1000);
	assert_int_equal(count_byte_rows(store, 0, 30).total, 3);
	assert_int_equal(count_byte_rows(store, 1, 20).total, 1);
}

static void test_damaged_block_loses_only_its_own_data(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	uint64_t lengths[3];
	write_three_commits(store, lengths);
	autoclose int fd = open_store_file(store, "samples/1/memory");
	assert_int_equal(file_write_at(fd, "bad", 3, lengths[1] - 3), 0);
	cleanup(array_free) struct usage_list usage = {};
	read_usage(store, 1, &usage, 1);
	assert_int_equal(usage.records.count, 2);
	assert_int_equal(usage.records.items[1].sizes.anon_bytes, 3 * SAMPLE_BYTES);
	assert_int_equal(count_byte_rows(store, 0, 30).total, 3);
	assert_only_problem(store,
			    "samples/1/memory is damaged: some memory samples or usage records in");
	assert_int_equal(roll_up_segments(store, 0, 1, 60), -EBADMSG);
}

static void test_oom_kills_do_not_need_memory_file(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	write_three_commits(store, (uint64_t[3]){});
	assert_int_equal(unlinkat(store_get_directory_fd(store), "samples/1/memory", 0), 0);
	assert_one_oom_kill(store, 1);
	assert_only_problem(store, "samples/1/memory is damaged");
}

static void test_byte_rows_with_damaged_stacks_are_truncated(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	write_three_commits(store, (uint64_t[3]){});
	autoclose int fd = open_store_file(store, "samples/1/stacks");
	assert_int_equal(file_write_at(fd, "damage", 6, 10), 0);
	assert_int_equal(count_byte_rows(store, 0, 30).truncated, 3);
	assert_only_problem(store, "the callers of 0 samples and of some memory samples");
}

static void test_memory_survives_crash_repair_and_rollup(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	uint64_t lengths[3];
	write_three_commits(store, lengths);
	cleanup(array_free) struct usage_list expected = {}, repaired = {}, rolled_up = {};
	read_usage(store, 1, &expected, 0);
	autoclose int fd = open_store_file(store, "samples/1/memory");
	assert_int_equal(file_write_at(fd, "uncommitted", 11, lengths[2]), 0);
	assert_int_equal(totals_write(store, 1, &err), 0);
	assert_int_equal(unlinkat(store_get_directory_fd(store), "catalog.db", 0), 0);
	assert_int_equal(unlinkat(store_get_directory_fd(store), "samples/1/manifest", 0), 0);
	assert_int_equal(store_repair(store, &err), 0);
	read_usage(store, 1, &repaired, 0);
	assert_same_usage(&repaired, &expected);
	assert_int_equal(count_byte_rows(store, 0, 30).total, 3);
	assert_one_oom_kill(store, 1);

	assert_int_equal(roll_up_segments(store, 0, 1, 10), 1);
	read_usage(store, 2, &rolled_up, 0);
	assert_same_usage(&rolled_up, &expected);
	assert_one_oom_kill(store, 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_DIRECTORY(test_usage_keeps_exact_sizes_and_order),
		IN_DIRECTORY(test_byte_rows_are_not_samples),
		IN_DIRECTORY(test_damaged_block_loses_only_its_own_data),
		IN_DIRECTORY(test_oom_kills_do_not_need_memory_file),
		IN_DIRECTORY(test_byte_rows_with_damaged_stacks_are_truncated),
		IN_DIRECTORY(test_memory_survives_crash_repair_and_rollup),
	};
	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
