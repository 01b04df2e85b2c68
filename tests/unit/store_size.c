/* Tests the daily size of the waits and the memory data of an idle machine. */
#include <inttypes.h>

#include "tests/unit/memory_fixture.h"
#include "tests/unit/wait_fixture.h"

#define COMMIT_COUNT 20

/* A thread of an idle machine, which sleeps for a fixed period and then runs briefly. */
struct timer_thread {
	struct wait_info info;
	int64_t period_ns, sleep_start_ns;
};

/* Each process has 4 threads. */
static uint32_t add_idle_task(struct writer *writer, uint32_t thread)
{
	char name[32], cgroup[48];
	snprintf(name, sizeof(name), "worker-%x", (uint16_t)map_mix_hash(thread, 1));
	snprintf(cgroup, sizeof(cgroup), "/system.slice/%x.service",
		 (uint32_t)map_mix_hash(thread / 4, 2));
	const struct task_info task = { .tgid = 1000 + thread / 4 * 37,
					.tid = 1000 + thread / 4 * 37 + thread % 4,
					.comm = "service",
					.thread_name = name,
					.cgroup = cgroup,
					.start_ms = START_SECOND * 1000 - thread / 4 * 997 };
	return writer_intern_task(writer, &task);
}

/* Return the attributes of a thread whose stack has 12 frames of its own and 10 shared ones. */
static struct wait_info create_idle_info(struct writer *writer, uint32_t thread)
{
	struct wait_info info = { .task = add_idle_task(writer, thread),
				  .cpu = thread % 16,
				  .waker.kind = WAKER_INTERRUPT };
	for (uint32_t depth = 0; depth < 22; depth++) {
		uint64_t offset = map_mix_hash(depth < 12 ? thread / 2 : 0, depth) % (1 << 22);
		info.stack = writer_intern_node(writer, info.stack, frame_create(0, offset));
		info.waker.stack =
			writer_intern_node(writer, info.waker.stack, frame_create(0, depth));
	}
	return info;
}

static void add_timer_waits(struct writer *writer, struct timer_thread *thread, int64_t now_ns,
			    unsigned short seed[3])
{
	while (thread->sleep_start_ns + thread->period_ns < now_ns) {
		int64_t length_ns = thread->period_ns + nrand48(seed) % 150'000;
		int64_t end_ns = thread->sleep_start_ns + length_ns;
		thread->info.cpu = nrand48(seed) % 16;
		assert_int_equal(writer_add_wait(writer, &thread->info, thread->sleep_start_ns,
						 end_ns, length_ns),
				 0);
		thread->sleep_start_ns = end_ns + 20'000 + nrand48(seed) % 300'000;
	}
}

struct segment_size {
	uint64_t disk_usage, appended_size;
};

static struct segment_size measure_segment(struct store *store, int64_t id)
{
	cleanup(segment_close_p) struct segment *segment = nullptr;
	assert_int_equal(segment_open(store, id, &segment, &err), 0);
	return (struct segment_size){ file_get_tree_size(store_get_directory_fd(store), "samples"),
				      segment->waits_length + segment->memory_length +
					      MANIFEST_COPY_COUNT * segment->manifest_size };
}

/* A segment lasts an hour. Extrapolate its size from the COMMIT_COUNT commits since @initial. */
static uint64_t estimate_daily_size(struct store *store, int64_t id,
				    const struct segment_size *initial)
{
	uint64_t commit_size =
		(measure_segment(store, id).appended_size - initial->appended_size) / COMMIT_COUNT;
	uint64_t daily_size = 24 * (initial->disk_usage + 3600 / COMMIT_SECONDS * commit_size);
	print_message("%" PRIu64 " bytes a day\n", daily_size);
	return daily_size;
}

/*
 * 400 threads never wake up, and 30 wake up 67 times a second in total, each time on a random CPU.
 * The budget is 10 MB a day, of which CPU samples take 2.5 MB.
 */
static void test_waits_of_idle_machine_fit_daily_budget(void **)
{
	static const int64_t periods_ms[] = {
		100, 250, 500, 500, 1000, 1000, 1000, 2000, 2000, 5000
	};
	cleanup(store_close_p) struct store *store = create_store();
	cleanup(writer_destroy_p) struct writer *writer = create_writer(0);
	unsigned short seed[3] = { 9 };
	struct timer_thread threads[30];
	for (uint32_t i = 0; i < ARRAY_SIZE(threads); i++)
		threads[i] =
			(struct timer_thread){ create_idle_info(writer, i),
					       periods_ms[i % ARRAY_SIZE(periods_ms)] * 1'000'000,
					       START_NS + nrand48(seed) };
	for (uint32_t i = 0; i < 400; i++) {
		struct wait_info info = create_idle_info(writer, ARRAY_SIZE(threads) + i);
		assert_true(writer_open_wait(writer, &info, 0) >= 0);
	}
	int64_t id = 0;
	commit_at(writer, store, 0, &id);
	const struct segment_size initial = measure_segment(store, id);
	for (int64_t now = COMMIT_SECONDS; now <= COMMIT_COUNT * COMMIT_SECONDS;
	     now += COMMIT_SECONDS) {
		for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
			add_timer_waits(writer, &threads[i], START_NS + now * SECOND_NS, seed);
		commit_at(writer, store, now, &id);
	}
	assert_in_range(estimate_daily_size(store, id, &initial), 1, 7'500'000);
}

/*
 * There are 400 processes. At each commit, the usage of 25 of them changes, 4 samples are touched
 * and 3 earlier ones are released. The budget is 5 MB a day.
 */
static void test_memory_of_idle_machine_fits_daily_budget(void **)
{
	const struct run_info memory_run = make_memory_run();
	cleanup(store_close_p) struct store *store = create_store();
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create("current", &memory_run, START_SECOND * 1000, 1);
	unsigned short seed[3] = { 4 };
	struct memory_usage usage[400];
	uint32_t stacks[50];
	for (uint32_t i = 0; i < ARRAY_SIZE(usage); i++) {
		uint32_t task = add_idle_task(writer, 4 * i);
		usage[i] = (struct memory_usage){ START_SECOND,
						  { nrand48(seed) % 50'000 * 4096,
						    i % 5 ? 0 : i * 4096, 0 },
						  task };
		assert_int_equal(writer_add_memory_usage(writer, &usage[i]), 0);
	}
	for (uint32_t i = 0; i < ARRAY_SIZE(stacks); i++)
		stacks[i] = create_idle_info(writer, 4 * i).stack;
	int64_t id = 0;
	commit_at(writer, store, 0, &id);
	const struct segment_size initial = measure_segment(store, id);
	for (int64_t now = COMMIT_SECONDS; now <= COMMIT_COUNT * COMMIT_SECONDS;
	     now += COMMIT_SECONDS) {
		for (int i = 0; i < 25; i++) {
			struct memory_usage *record = &usage[nrand48(seed) % ARRAY_SIZE(usage)];
			record->second = START_SECOND + now - 1;
			record->sizes.anon_bytes += nrand48(seed) % 300 * 4096;
			assert_int_equal(writer_add_memory_usage(writer, record), 0);
		}
		for (int i = 0; i < 7; i++) {
			uint32_t index = nrand48(seed) % ARRAY_SIZE(stacks);
			const struct sample_row row = {
				.second = START_SECOND + now - 1 - nrand48(seed) % COMMIT_SECONDS,
				.leaf_frame = frame_create(0, map_mix_hash(index, 3) % (1 << 22)),
				.sample_count = 1,
				.value = SAMPLE_BYTES,
				.caller_node = stacks[index],
				.task = usage[index].task,
				.event = i < 4 ? MEMORY_ROLE_TOUCHED : MEMORY_ROLE_RELEASED,
				.age_seconds = i < 4 ? 0 : nrand48(seed) % 600
			};
			assert_int_equal(writer_add_row(writer, &row), 0);
		}
		commit_at(writer, store, now, &id);
	}
	assert_in_range(estimate_daily_size(store, id, &initial), 1, 5'000'000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_DIRECTORY(test_waits_of_idle_machine_fit_daily_budget),
		IN_DIRECTORY(test_memory_of_idle_machine_fits_daily_budget),
	};
	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
