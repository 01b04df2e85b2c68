/* A store, and a simulated machine whose clocks the retention tests set. */
#ifndef RETENTION_FIXTURE_H
#define RETENTION_FIXTURE_H
#include "libdb/maintenance/retention.h"
#include "libdb/writer.h"
#include "libutil/error.h"
#include "tests/unit/scratch_dir.h"

#define MINUTE_MS 60000LL
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)
#define MIDNIGHT_MS 1799971200000LL

static struct store *store;
static struct clock_reading now;
static struct retention retention;
static struct buffer log_text;
static struct error err;

static void append_log_line(void *, const char *text)
{
	buffer_printf(&log_text, "%s\n", text);
}

static int set_up_store(void **state)
{
	now = (struct clock_reading){ .wall_ms = MIDNIGHT_MS, .uptime_ms = 5000, .boot_id = 1 };
	retention = (struct retention){ .limits = { RETENTION_DEFAULT_MS, RETENTION_DEFAULT_SIZE },
					.log = append_log_line };
	return make_directory(state) || store_open(directory, STORE_CREATE, &store, &err) < 0;
}

static int tear_down_store(void **state)
{
	retention_free(&retention);
	buffer_free(&log_text);
	store_close(store);
	return remove_directory(state);
}

#define WITH_STORE(test) cmocka_unit_test_setup_teardown(test, set_up_store, tear_down_store)

static inline void advance_time(int64_t duration_ms)
{
	now.wall_ms += duration_ms;
	now.uptime_ms += duration_ms;
}

static inline void run_retention(void)
{
	int ret;
	retention.next_plan_ms = retention.next_measurement_ms = 0;
	while ((ret = retention_run_step(store, &retention, &now, &err)) > 0)
		;
	assert_int_equal(ret, 0);
}

/* Create a writer for a segment that starts at the current simulated time. */
static inline struct writer *begin_segment(const char *session, enum run_scope scope)
{
	struct run_info run = { .scope = scope,
				.cpu_count = 2,
				.boot_id = now.boot_id,
				.boot_ms = now.boot_id ? now.wall_ms - now.uptime_ms : 0,
				.event_count = 2,
				.events = { { .name = "a", .period = 1 },
					    { EVENT_MEMORY_TOUCHED, .unit = UNIT_BYTES } } };
	struct writer *writer = writer_create(session, &run, now.wall_ms, 1);
	assert_non_null(writer);
	return writer;
}

static inline struct task_info make_task(uint32_t application, uint32_t uid, const char *cgroup)
{
	return (struct task_info){ .executable_image = application,
				   .uid = uid,
				   .comm = "c",
				   .thread_name = "t",
				   .cgroup = cgroup };
}

static inline void add_samples(struct writer *writer, struct task_info task, uint64_t caller,
			       uint64_t leaf, uint64_t count)
{
	struct sample_row row = { .second = now.wall_ms / 1000,
				  .leaf_frame = leaf,
				  .sample_count = count,
				  .value = count,
				  .caller_node = caller ? writer_intern_node(writer, 0, caller) : 0,
				  .task = writer_intern_task(writer, &task) };
	assert_int_equal(writer_add_row(writer, &row), 0);
}

/* Advance the clock by @duration_ms, commit and destroy @writer, and return the segment's ID. */
static inline int64_t end_segment(struct writer *writer, int64_t duration_ms)
{
	int64_t id = 0;
	advance_time(duration_ms);
	assert_int_equal(writer_commit(writer, store, now.wall_ms, &id, &err), 0);
	writer_destroy(writer);
	return id;
}

/* Record a one-minute segment with @sample_count samples. */
static inline void record_minute(const char *session, enum run_scope scope, uint64_t sample_count)
{
	struct writer *writer = begin_segment(session, scope);
	add_samples(writer, make_task(0, 0, "/"), 0, 0, sample_count);
	end_segment(writer, MINUTE_MS);
}

struct store_counts {
	uint64_t sample_count, segment_count, rolled_up_count;
};

static inline struct store_counts count_store_contents(void)
{
	struct store_counts counts = {};
	cleanup(array_free) struct segment_list list = {};
	assert_int_equal(store_list_segments(store, NULL, INT64_MIN, INT64_MAX, &list, &err), 0);
	array_for_each(segment, &list.entries) {
		counts.sample_count += segment->sample_count;
		counts.segment_count++;
		counts.rolled_up_count += segment->bucket_seconds > 1;
	}
	return counts;
}

static inline void assert_logged(const char *text)
{
	if (!strstr(buffer_get_text(&log_text), text))
		fail_msg("'%s' is not in the log:\n%s", text, buffer_get_text(&log_text));
}

#endif
