/* Helpers for the tests that write waits to a store and read them back. */
#ifndef WAIT_FIXTURE_H
#define WAIT_FIXTURE_H
#include "tests/unit/store_fixture.h"

#define SECOND_NS INT64_C(1000000000)
#define START_NS (START_SECOND * SECOND_NS)
#define DURATION_SECONDS 180
#define THREAD_COUNT 6

static const struct run_info run = { .host = "host",
				     .cpu_count = 4,
				     .has_waits = true,
				     .event_count = 1,
				     .events = { { .name = "cpu-clock" } } };
static const struct wait_range all_time = { .since = INT64_MIN, .until = INT64_MAX };

/* Sums of rows, indexed by thread and by the second of the row. */
struct sums {
	struct segment *segment;
	uint64_t by_second[THREAD_COUNT][DURATION_SECONDS];
	uint64_t microseconds[THREAD_COUNT], sample_counts[THREAD_COUNT];
	uint64_t pending_microseconds, row_count;
};

static inline uint32_t intern_thread(struct writer *writer, uint32_t tid)
{
	long task = writer_intern_task(writer, &(struct task_info){ .tgid = 1, .tid = tid });
	assert_true(task >= 0);
	return task;
}

/* Every attribute is a function of @thread, so that a reader can verify it. */
static inline struct wait_info create_info(struct writer *writer, uint32_t thread)
{
	return (struct wait_info){
		.task = intern_thread(writer, thread),
		.stack = intern_stack(writer, thread),
		.cpu = thread % 4,
		.kind = WAIT_KIND_COUNT - 1 - thread,
		.object = thread % WAIT_OBJECT_COUNT,
		.is_truncated = thread % 2,
		.waker = { thread % WAKER_KIND_COUNT == WAKER_PENDING ? WAKER_TASK : thread,
			   thread == 2, intern_thread(writer, 100 + thread),
			   intern_stack(writer, 100 + thread) },
	};
}

static inline void verify_info(const struct segment *segment, const struct wait_info *info,
			       uint32_t thread)
{
	assert_int_equal(frame_get_offset(segment->nodes[info->stack].frame), thread);
	assert_int_equal(info->cpu, thread % 4);
	assert_int_equal(info->kind, WAIT_KIND_COUNT - 1 - thread);
	assert_int_equal(info->object, thread % WAIT_OBJECT_COUNT);
	assert_int_equal(info->is_truncated, thread % 2);
	const struct waker *waker = &info->waker;
	if (waker->kind == WAKER_PENDING)
		return;
	assert_int_equal(waker->kind, thread == WAKER_PENDING ? WAKER_TASK : thread);
	assert_int_equal(waker->is_truncated, thread == 2);
	if (waker_has_task(waker))
		assert_int_equal(segment->tasks.items[waker->task].tid, 100 + thread);
	assert_int_equal(frame_get_offset(segment->nodes[waker->stack].frame),
			 waker_has_stack(waker) ? 100 + thread : 0);
}

static inline int sum_rows(const struct wait_row *rows, size_t row_count, void *context)
{
	struct sums *sums = context;
	for (const struct wait_row *row = rows; row < rows + row_count; row++) {
		uint32_t thread = sums->segment->tasks.items[row->info.task].tid;
		assert_true(thread < THREAD_COUNT);
		verify_info(sums->segment, &row->info, thread);
		int64_t second = MAX(row->second - START_SECOND, 0);
		assert_true(second < DURATION_SECONDS);
		sums->by_second[thread][second] += row->microseconds;
		sums->microseconds[thread] += row->microseconds;
		sums->sample_counts[thread] += row->sample_count;
		if (row->info.waker.kind == WAKER_PENDING)
			sums->pending_microseconds += row->microseconds;
	}
	sums->row_count += row_count;
	return 0;
}

static inline struct sums read_sums(struct store *store, int64_t id, const struct wait_range *range,
				    uint32_t expected_damaged_count)
{
	cleanup(segment_close_p) struct segment *segment = nullptr;
	assert_int_equal(segment_open(store, id, &segment, &err), 0);
	struct sums sums = { .segment = segment };
	assert_int_equal(segment_read_waits(segment, range, sum_rows, &sums, &err), 0);
	assert_int_equal(segment->damaged_block_count, expected_damaged_count);
	return sums;
}

static inline struct writer *create_writer(int64_t start_seconds)
{
	struct writer *writer =
		writer_create("current", &run, (START_SECOND + start_seconds) * 1000, 1);
	assert_non_null(writer);
	return writer;
}

static inline long open_wait(struct writer *writer, uint32_t thread, int64_t start_seconds)
{
	struct wait_info info = create_info(writer, thread);
	long handle = writer_open_wait(writer, &info, START_NS + start_seconds * SECOND_NS);
	assert_true(handle >= 0);
	return handle;
}

static inline int close_wait(struct writer *writer, uint32_t thread, long handle,
			     int64_t end_seconds)
{
	struct wait_info info = create_info(writer, thread);
	return writer_close_wait(writer, handle, START_NS + end_seconds * SECOND_NS, &info.waker);
}

static inline void add_wait(struct writer *writer, uint32_t thread, int64_t start_seconds,
			    int64_t end_seconds)
{
	struct wait_info info = create_info(writer, thread);
	assert_int_equal(writer_add_wait(writer, &info, START_NS + start_seconds * SECOND_NS,
					 START_NS + end_seconds * SECOND_NS,
					 (end_seconds - start_seconds) * SECOND_NS),
			 0);
}

static inline uint64_t get_waits_length(struct store *store, int64_t id)
{
	cleanup(segment_close_p) struct segment *segment = nullptr;
	assert_int_equal(segment_open(store, id, &segment, &err), 0);
	assert_true(segment->run.has_waits);
	return segment->waits_length;
}

#endif
