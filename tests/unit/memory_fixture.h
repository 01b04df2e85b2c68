/* Helpers for the tests that write memory data to a store. Times are relative to START_SECOND. */
#ifndef MEMORY_FIXTURE_H
#define MEMORY_FIXTURE_H
#include "libdb/maintenance/rollup.h"
#include "tests/unit/store_fixture.h"

#define SAMPLE_BYTES (UINT64_C(512) << 10)

/* Return a run in which the index of each byte event is its role. */
static inline struct run_info make_memory_run(void)
{
	struct run_info run = { .has_memory = true,
				.memory_since_ms = START_SECOND * 1000,
				.event_count = MEMORY_ROLE_COUNT,
				.events = { { .name = "cpu-clock" } } };
	for (enum memory_role role = MEMORY_ROLE_TOUCHED; role < MEMORY_ROLE_COUNT; role++)
		run.events[role] =
			(struct event_info){ memory_get_event_name(role), .period = SAMPLE_BYTES,
					     .unit = UNIT_BYTES };
	return run;
}

static inline struct writer *create_memory_writer(int64_t start_seconds)
{
	const struct run_info run = make_memory_run();
	struct writer *writer =
		writer_create("current", &run, (START_SECOND + start_seconds) * 1000, 1);
	assert_non_null(writer);
	return writer;
}

static inline uint32_t intern_process(struct writer *writer, uint32_t tgid, const char *service)
{
	long task = writer_intern_task(
		writer, &(struct task_info){ .tgid = tgid, .tid = tgid, .service = service });
	assert_true(task >= 0);
	return task;
}

static inline void add_usage(struct writer *writer, uint32_t task, int64_t seconds,
			     uint64_t sample_count)
{
	const struct memory_usage usage = { START_SECOND + seconds,
					    { .anon_bytes = sample_count * SAMPLE_BYTES },
					    task };
	assert_int_equal(writer_add_memory_usage(writer, &usage), 0);
}

/* Add one sample whose caller has the offset @stack. */
static inline void add_byte_row(struct writer *writer, uint32_t task, uint32_t stack,
				enum memory_role role, int64_t seconds, uint32_t age_seconds)
{
	const struct sample_row row = { .second = START_SECOND + seconds,
					.sample_count = 1,
					.value = SAMPLE_BYTES,
					.caller_node = intern_stack(writer, stack),
					.task = task,
					.cpu = seconds % 4,
					.event = role,
					.age_seconds = age_seconds };
	assert_int_equal(writer_add_row(writer, &row), 0);
}

static inline struct segment *open_segment(struct store *store, int64_t id)
{
	struct segment *segment = nullptr;
	assert_int_equal(segment_open(store, id, &segment, &err), 0);
	return segment;
}

struct usage_list {
	ARRAY(struct memory_usage) records;
};

static inline int append_usage(const struct memory_usage *usage, void *context)
{
	struct usage_list *list = context;
	return array_push(&list->records, *usage) ? 0 : -ENOMEM;
}

/* Fill the empty @list with the records of the segment @id, with each task replaced by its tgid. */
static inline void read_usage(struct store *store, int64_t id, struct usage_list *list,
			      uint32_t expected_damaged_count)
{
	cleanup(segment_close_p) struct segment *segment = open_segment(store, id);
	const struct segment_memory_visitor visitor = { append_usage, .context = list };
	assert_int_equal(segment_read_memory(segment, &visitor, &err), 0);
	assert_int_equal(segment->damaged_block_count, expected_damaged_count);
	array_for_each(record, &list->records)
		record->task = segment->tasks.items[record->task].tgid;
}

/* Call rollup_merge_segments() for @count segments, starting at @index in time order. */
static inline int roll_up_segments(struct store *store, size_t index, size_t count,
				   uint32_t bucket_seconds)
{
	cleanup(array_free) struct segment_list list = {};
	assert_int_equal(store_list_segments(store, nullptr, INT64_MIN, INT64_MAX, &list, &err), 0);
	assert_true(index + count <= list.entries.count);
	return rollup_merge_segments(store, list.entries.items + index, count, bucket_seconds,
				     &err);
}

#endif
