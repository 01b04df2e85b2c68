/* Tests the storage of waits against a model that keeps each wait and intersects it with ranges. */
#include <math.h>

#include "libdb/maintenance/dynsym_accounting.h"
#include "libdb/maintenance/rollup.h"
#include "tests/unit/wait_fixture.h"

struct model_wait {
	uint32_t thread;
	int64_t start_ns, end_ns;
	uint64_t weight_ns;
	bool is_pending;
};

struct model {
	ARRAY(struct model_wait) waits;
};

/* Return a random time in [@start_ns, @end_ns), in whole microseconds. */
static int64_t generate_time(unsigned short seed[3], int64_t start_ns, int64_t end_ns)
{
	return start_ns + nrand48(seed) % ((end_ns - start_ns) / 1000) * 1000;
}

static void add_random_wait(struct writer *writer, unsigned short seed[3], int64_t now_ns,
			    struct model *model)
{
	struct model_wait wait = { .thread = nrand48(seed) % THREAD_COUNT };
	wait.end_ns = generate_time(seed, now_ns - COMMIT_SECONDS * SECOND_NS + 1000, now_ns);
	int64_t length_max = nrand48(seed) % 4 ? SECOND_NS / 50 : 40 * SECOND_NS;
	wait.start_ns = generate_time(seed, MAX(wait.end_ns - length_max, START_NS), wait.end_ns);
	wait.weight_ns = (wait.end_ns - wait.start_ns) * (1 + nrand48(seed) % 2 * 6);
	struct wait_info info = create_info(writer, wait.thread);
	assert_int_equal(writer_add_wait(writer, &info, wait.start_ns, wait.end_ns, wait.weight_ns),
			 0);
	assert_true(array_push(&model->waits, wait));
}

/* Write a segment with random short, long, thinned, open, closed and cancelled waits. */
static int64_t write_random_segment(struct store *store, unsigned short seed[3],
				    struct model *model)
{
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create("current", &run, START_SECOND * 1000, 1);
	struct {
		bool is_open;
		long handle;
		size_t model_index;
	} slots[THREAD_COUNT] = {};
	int64_t id = 0;
	for (int64_t now = COMMIT_SECONDS; now <= DURATION_SECONDS; now += COMMIT_SECONDS) {
		int64_t now_ns = START_NS + now * SECOND_NS;
		for (int i = 0; i < 20; i++)
			add_random_wait(writer, seed, now_ns, model);
		for (int i = 0; i < 4; i++) {
			uint32_t thread = nrand48(seed) % THREAD_COUNT;
			struct wait_info info = create_info(writer, thread);
			int64_t time_ns =
				generate_time(seed, MAX(now_ns - 20 * SECOND_NS, START_NS), now_ns);
			auto slot = &slots[thread];
			slot->is_open = !slot->is_open;
			if (slot->is_open) {
				slot->handle = writer_open_wait(writer, &info, time_ns);
				slot->model_index = model->waits.count;
				assert_true(slot->handle >= 0);
				struct model_wait wait = { thread, time_ns, .is_pending = true };
				assert_true(array_push(&model->waits, wait));
			} else {
				assert_int_equal(writer_close_wait(writer, slot->handle, time_ns,
								   &info.waker),
						 0);
				model->waits.items[slot->model_index].is_pending = false;
				time_ns = MAX(time_ns,
					      model->waits.items[slot->model_index].start_ns);
			}
			struct model_wait *wait = &model->waits.items[slot->model_index];
			wait->end_ns =
				slot->is_open ? START_NS + DURATION_SECONDS * SECOND_NS : time_ns;
			wait->weight_ns = wait->end_ns - wait->start_ns;
		}
		commit_at(writer, store, now, &id);
	}
	return id;
}

/* Compare a thread's time in [@since, @until) with @model, and return the model's sample count. */
static uint64_t compare_with_model(const struct model *model, uint32_t thread, int64_t since,
				   int64_t until, uint64_t microseconds)
{
	double expected = 0;
	uint64_t sample_count = 0;
	array_for_each(wait, &model->waits) {
		int64_t overlap_ns = MIN(wait->end_ns, until * SECOND_NS) -
				     MAX(wait->start_ns, since * SECOND_NS);
		if (wait->thread != thread || overlap_ns <= 0)
			continue;
		expected += wait->weight_ns / 1e3 * overlap_ns / (wait->end_ns - wait->start_ns);
		sample_count++;
	}
	assert_true(fabs(microseconds - expected) <= expected * 0.002 + sample_count);
	return sample_count;
}

static void verify_range(struct store *store, int64_t id, const struct model *model,
			 const struct wait_range *range)
{
	struct sums sums = read_sums(store, id, range, 0);
	struct sums single_bucket = read_sums(
		store, id, &(struct wait_range){ .since = range->since, range->until }, 0);
	for (uint32_t thread = 0; thread < THREAD_COUNT; thread++) {
		uint64_t sample_count = compare_with_model(model, thread, range->since,
							   range->until, sums.microseconds[thread]);
		assert_int_equal(sums.sample_counts[thread], sample_count);
		assert_int_equal(single_bucket.sample_counts[thread], sample_count);
		assert_int_equal(single_bucket.microseconds[thread], sums.microseconds[thread]);
		for (int64_t second = range->since; second < range->until;
		     second += range->bucket_seconds)
			compare_with_model(model, thread, second,
					   MIN(second + range->bucket_seconds, range->until),
					   sums.by_second[thread][second - START_SECOND]);
	}
}

static void test_random_waits_match_model(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	for (unsigned short iteration = 0; iteration < 3; iteration++) {
		unsigned short seed[3] = { iteration, 17 };
		cleanup(array_free) struct model model = {};
		int64_t id = write_random_segment(store, seed, &model);
		for (int i = 0; i < 20; i++) {
			int64_t since = START_SECOND + nrand48(seed) % DURATION_SECONDS;
			int64_t until = since + 1 + nrand48(seed) % 100;
			until = MIN(until, START_SECOND + DURATION_SECONDS);
			verify_range(store, id, &model,
				     &(struct wait_range){ since, until, 1 + i % 7, since });
		}
	}
}

static void test_rollup_preserves_time_and_counts(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	unsigned short seed[3] = { 5 };
	cleanup(array_free) struct model model = {};
	struct sums expected =
		read_sums(store, write_random_segment(store, seed, &model), &all_time, 0);
	for (uint32_t width = 10; width <= 60; width += 50) {
		cleanup(array_free) struct segment_list list = {};
		assert_int_equal(
			store_list_segments(store, nullptr, INT64_MIN, INT64_MAX, &list, &err), 0);
		assert_int_equal(rollup_merge_segments(store, list.entries.items, 1, width, &err),
				 1);
		int64_t id = list.entries.items[0].id + 1;
		struct sums sums = read_sums(store, id, &all_time, 0);
		assert_memory_equal(sums.microseconds, expected.microseconds,
				    sizeof(sums.microseconds));
		assert_int_equal(sums.pending_microseconds, expected.pending_microseconds);
		for (int64_t since = 0; since < DURATION_SECONDS; since += width)
			verify_range(store, id, &model,
				     &(struct wait_range){ START_SECOND + since,
							   START_SECOND + DURATION_SECONDS, width,
							   0 });
	}
}

static void test_open_wait_is_stored_once_and_grows_with_commits(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	cleanup(writer_destroy_p) struct writer *writer = create_writer(0);
	int64_t id = 0;
	long handle = open_wait(writer, 0, -500), cancelled_handle = open_wait(writer, 2, 3);
	assert_int_equal(writer_get_row_count(writer), 2);
	commit_at(writer, store, 10, &id);
	assert_int_equal(writer_get_row_count(writer), 0);
	uint64_t length = get_waits_length(store, id);
	commit_at(writer, store, 170, &id);
	assert_int_equal(get_waits_length(store, id), length);
	struct sums sums = read_sums(store, id, &all_time, 0);
	assert_int_equal(sums.row_count, 2);
	assert_int_equal(sums.microseconds[0], 170'000'000);
	assert_int_equal(sums.pending_microseconds, 337'000'000);

	assert_int_equal(close_wait(writer, 0, handle, 20), 0);
	assert_int_equal(close_wait(writer, 2, cancelled_handle, 3), 0);
	assert_int_equal(close_wait(writer, 0, handle, 30), -ENOENT);
	commit_at(writer, store, 175, &id);
	sums = read_sums(store, id, &all_time, 0);
	assert_int_equal(sums.row_count, 1);
	assert_int_equal(sums.microseconds[0], 20'000'000);
	assert_int_equal(sums.pending_microseconds, 0);
}

static void test_wait_before_segment_start_keeps_its_weight(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	cleanup(writer_destroy_p) struct writer *writer = create_writer(100);
	add_wait(writer, 0, 10, 13);
	add_wait(writer, 1, 96, 102);
	int64_t id = 0;
	commit_at(writer, store, 110, &id);
	struct sums sums =
		read_sums(store, id, &(struct wait_range){ INT64_MIN, INT64_MAX, 1, INT64_MIN }, 0);
	assert_int_equal(sums.by_second[0][100], 3'000'000);
	assert_int_equal(sums.by_second[1][100], 3'000'000);
	assert_int_equal(sums.by_second[1][101], 3'000'000);
}

static void test_rounding_errors_do_not_accumulate(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	cleanup(writer_destroy_p) struct writer *writer = create_writer(0);
	struct wait_info info = create_info(writer, 0);
	const uint64_t length_ns = 999'700'500;
	int64_t id = 0;
	for (int64_t second = 0; second < DURATION_SECONDS; second++) {
		int64_t start_ns = START_NS + second * SECOND_NS;
		assert_int_equal(
			writer_add_wait(writer, &info, start_ns, start_ns + length_ns, length_ns),
			0);
		if ((second + 1) % 60 == 0)
			commit_at(writer, store, second + 1, &id);
	}
	int64_t error_us = read_sums(store, id, &all_time, 0).microseconds[0] -
			   DURATION_SECONDS * length_ns / 1000;
	assert_true(llabs(error_us) <= 500);
}

static void test_dynamic_symbols_of_waits_have_owners(void **)
{
	cleanup(store_close_p) struct store *store = create_store();
	cleanup(writer_destroy_p) struct writer *writer = create_writer(0);
	long image =
		writer_intern_image(writer, &(struct image_info){ IMAGE_DYNSYM, "[jit]", "", "" });
	unsigned short seed[3] = { 3 };
	uint8_t code[8192];
	uint32_t tasks[2], stacks[2];
	for (uint32_t i = 0; i < 2; i++) {
		for (size_t offset = 0; offset < sizeof(code); offset++)
			code[offset] = nrand48(seed) >> 8;
		const struct dynsym_entry entry = { .name = "f",
						    .file = "",
						    .flags = DYNSYM_MACHINE_CODE,
						    .size = sizeof(code),
						    .code = code };
		stacks[i] = writer_intern_node(writer, 0,
					       writer_intern_dynsym_entry(writer, image, &entry));
		tasks[i] = writer_intern_task(writer, &(struct task_info){ .uid = 1000 + i });
	}
	const struct wait_info info = { .task = tasks[0],
					.stack = stacks[0],
					.waker = { WAKER_TASK, false, tasks[1], stacks[1] } };
	assert_int_equal(writer_add_wait(writer, &info, START_NS, START_NS + 1000, 1000), 0);
	commit_at(writer, store, 1, &(int64_t){});

	cleanup(segment_close_p) struct segment *segment = nullptr;
	assert_int_equal(segment_open(store, 1, &segment, &err), 0);
	cleanup(dynsym_accounting_free) struct dynsym_accounting accounting = {};
	cleanup(pool_free) struct pool owners = {};
	assert_int_equal(dynsym_accounting_measure_segment(&accounting, segment, &owners, &err), 0);
	assert_string_equal(dynsym_accounting_get_owner(&accounting, image, 0), "user 1000");
	assert_string_equal(dynsym_accounting_get_owner(&accounting, image, 1), "user 1001");
}

static int sum_time_by_cpu(const struct wait_run *wait_run, void *context)
{
	uint64_t (*microseconds)[2] = context;
	microseconds[wait_run->info.kind == WAIT_RUNNABLE][wait_run->info.cpu] +=
		wait_run->weights.microseconds;
	return 0;
}

static void test_time_by_cpu_is_exact_if_runnable_and_unbiased_if_sleeping(void **)
{
	constexpr int second_count = 4000;
	cleanup(store_close_p) struct store *store = create_store();
	cleanup(writer_destroy_p) struct writer *writer = create_writer(0);
	struct wait_info info = create_info(writer, 0);
	for (int i = 0; i < 4 * second_count; i++) {
		info.cpu = i % 2;
		info.kind = i / 2 % 2 ? WAIT_RUNNABLE : WAIT_INTERRUPTIBLE;
		int64_t start_ns = START_NS + i / 4 * SECOND_NS;
		assert_int_equal(writer_add_wait(writer, &info, start_ns, start_ns + 1000,
						 info.cpu ? 30'000'000 : 10'000'000),
				 0);
	}
	commit_at(writer, store, second_count, &(int64_t){});
	cleanup(segment_close_p) struct segment *segment = nullptr;
	assert_int_equal(segment_open(store, 1, &segment, &err), 0);
	uint64_t microseconds[2][2] = {};
	assert_int_equal(segment_read_wait_runs(segment, INT64_MIN, INT64_MAX, sum_time_by_cpu,
						microseconds, &err),
			 0);
	assert_int_equal(microseconds[1][0], second_count * 10'000);
	assert_int_equal(microseconds[1][1], second_count * 30'000);
	assert_int_equal(microseconds[0][0] + microseconds[0][1], second_count * 40'000);
	/* The number of seconds on CPU 0 is binomial, with a standard deviation of 27. */
	assert_true(llabs((int64_t)microseconds[0][0] / 40'000 - second_count / 4) < 4 * 27);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_DIRECTORY(test_random_waits_match_model),
		IN_DIRECTORY(test_rollup_preserves_time_and_counts),
		IN_DIRECTORY(test_open_wait_is_stored_once_and_grows_with_commits),
		IN_DIRECTORY(test_wait_before_segment_start_keeps_its_weight),
		IN_DIRECTORY(test_rounding_errors_do_not_accumulate),
		IN_DIRECTORY(test_dynamic_symbols_of_waits_have_owners),
		IN_DIRECTORY(test_time_by_cpu_is_exact_if_runnable_and_unbiased_if_sleeping),
	};
	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
