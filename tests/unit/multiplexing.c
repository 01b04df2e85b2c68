/* Replays readings of a hardware event and its reference event, with pipes as mock perf events. */
#include <fcntl.h>

#include "tests/unit/replay.h"
#include "tests/unit/test.h"

#define CPU 1

struct fixture {
	struct replay *replay;
	struct perf_events perf_events;
	int event_pipe[2], reference_pipe[2];
	uint64_t running_ns, reference_ns;
};

static int create_fixture(void **state)
{
	struct fixture *fixture = *state = calloc(1, sizeof(*fixture));
	assert_non_null(fixture);
	fixture->replay = replay_create();
	fixture->replay->target.scheduler.now_ns = NSEC_PER_SEC;
	fixture->perf_events.event_count = 1;
	fixture->perf_events.events[0] = (struct event){ .name = "branches", .is_hardware = true };
	assert_int_equal(pipe2(fixture->event_pipe, O_NONBLOCK), 0);
	assert_int_equal(pipe2(fixture->reference_pipe, O_NONBLOCK), 0);
	struct cpu_events cpu = { .cpu = CPU };
	struct perf_event_handle event = { .fd = fixture->event_pipe[0],
					   .source = source_make(0, SOURCE_SAMPLER),
					   .is_sampler = true };
	struct perf_event_handle reference = { .fd = fixture->reference_pipe[0],
					       .source = source_make(0, SOURCE_TIME_REFERENCE),
					       .is_sampler = true };
	assert_true(array_push(&cpu.handles, event) && array_push(&cpu.handles, reference) &&
		    array_push(&fixture->perf_events.cpus, cpu));
	return 0;
}

static int destroy_fixture(void **state)
{
	struct fixture *fixture = *state;
	for (int end = 0; end < 2; end++) {
		close(fixture->event_pipe[end]);
		close(fixture->reference_pipe[end]);
	}
	array_free(&fixture->perf_events.cpus.items[0].handles);
	array_free(&fixture->perf_events.cpus);
	replay_destroy(fixture->replay);
	free(fixture);
	return 0;
}

static void write_reading(int fd, uint64_t running_ns)
{
	struct perf_event_values values = { .running_ns = running_ns };
	assert_int_equal(write(fd, &values, sizeof(values)), sizeof(values));
}

/*
 * Advance by one second, in which the event ran for @running_ms of @reference_ms. Returns the
 * scale.
 */
static double advance_second(struct fixture *fixture, int running_ms, int reference_ms)
{
	struct replay *replay = fixture->replay;
	write_reading(fixture->event_pipe[1], fixture->running_ns += running_ms * NSEC_PER_MSEC);
	write_reading(fixture->reference_pipe[1],
		      fixture->reference_ns += reference_ms * NSEC_PER_MSEC);
	replay->target.scheduler.now_ns += NSEC_PER_SEC;
	multiplexing_update(&replay->drain.processor.multiplexing, &fixture->perf_events,
			    replay->target.scheduler.now_ns, &replay->target.output);
	return multiplexing_get_scale(&replay->drain.processor.multiplexing, CPU, 0);
}

static void test_scale_tracks_time_running(void **state)
{
	struct fixture *fixture = *state;
	assert_float_equal(advance_second(fixture, 999, 1000), 1, 0);
	assert_int_equal(fixture->replay->status.diagnostic_count, 0);
	assert_float_equal(advance_second(fixture, 250, 1000), 4, 1e-6);
	assert_non_null(
		strstr(fixture->replay->status.diagnostics[0], "'branches' was multiplexed"));
	assert_float_equal(
		multiplexing_get_scale(&fixture->replay->drain.processor.multiplexing, 0, 0), 1, 0);
	assert_float_equal(advance_second(fixture, 1000, 1000), 1, 0);
}

static void test_short_measurements_are_accumulated(void **state)
{
	assert_float_equal(advance_second(*state, 500, 1000), 2, 1e-6);
	assert_float_equal(advance_second(*state, 1, 30), 2, 1e-6);
	assert_float_equal(advance_second(*state, 19, 30), 3, 1e-6);
}

static void test_unscheduled_event_adds_diagnostic(void **state)
{
	struct fixture *fixture = *state;
	assert_float_equal(advance_second(fixture, 0, 1000), 1, 0);
	assert_non_null(strstr(fixture->replay->status.diagnostics[0], "no free counter"));
	assert_float_equal(advance_second(fixture, 1000, 1000), 1, 0);
}

#define FIXTURE_TEST(name) cmocka_unit_test_setup_teardown(name, create_fixture, destroy_fixture)

int main(void)
{
	const struct CMUnitTest tests[] = {
		FIXTURE_TEST(test_scale_tracks_time_running),
		FIXTURE_TEST(test_short_measurements_are_accumulated),
		FIXTURE_TEST(test_unscheduled_event_adds_diagnostic),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
