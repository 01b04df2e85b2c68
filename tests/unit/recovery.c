/* Tests when the supervisor replaces a recorder, and when it attributes a failure to the input. */
#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "daemon/supervisor/cpus.h"
#include "daemon/supervisor/perf_events.h"
#include "daemon/supervisor/recorder_monitor.h"
#include "tests/unit/test.h"

#define CLOCK_READING_COUNT 32

/*
 * Return whether a CPU change is detected if the event clocks advance only after @equal_count
 * readings.
 */
static bool detect_cpu_change(int equal_count)
{
	struct cpu_list online;
	assert_int_equal(cpus_read_list(CPUS_ONLINE, &online, NULL), 0);
	struct perf_events perf_events = { .scope = SCOPE_MACHINE };
	for (uint32_t cpu_number = 0; cpu_number < CPUS_MAX; cpu_number++) {
		if (!cpus_is_in_list(&online, cpu_number))
			continue;
		uint64_t readings[CLOCK_READING_COUNT][2] = {};
		for (int i = equal_count; i < CLOCK_READING_COUNT; i++)
			readings[i][1] = i;
		int pipe_fds[2];
		assert_int_equal(pipe(pipe_fds), 0);
		assert_int_equal(write(pipe_fds[1], readings, sizeof(readings)), sizeof(readings));
		close(pipe_fds[1]);
		struct cpu_events cpu = { .cpu = cpu_number };
		assert_true(array_push(
			&cpu.handles,
			(struct perf_event_handle){ .fd = pipe_fds[0], .is_cpu_wide = true }));
		assert_true(array_push(&perf_events.cpus, cpu));
	}
	bool changed = perf_events_have_cpus_changed(&perf_events);
	array_for_each(cpu, &perf_events.cpus) {
		close(cpu->handles.items[0].fd);
		array_free(&cpu->handles);
	}
	array_free(&perf_events.cpus);
	return changed;
}

TEST(test_short_clock_pause_is_not_cpu_change)
{
	assert_false(detect_cpu_change(1));
	assert_false(detect_cpu_change(3));
	assert_true(detect_cpu_change(CLOCK_READING_COUNT));
}

static pid_t fork_idle_process(void)
{
	pid_t pid = fork();
	assert_true(pid >= 0);
	if (pid == 0) {
		pause();
		_exit(0);
	}
	return pid;
}

/* Return whether a stall is attributed to the input after @tick_count supervisor ticks. */
static bool is_stall_attributed_to_input(int tick_count, bool channel_blocked)
{
	struct shared_status status = {};
	struct recorder_monitor monitor = { .status = &status, .pid = fork_idle_process() };
	assert_int_equal(clock_getcpuclockid(monitor.pid, &monitor.broker_cpu_clock), 0);
	status_begin_work(&status, 1234);
	for (int i = 0; i < tick_count; i++) {
		status.heartbeat++;
		recorder_monitor_check_health(&monitor, false, channel_blocked);
	}
	kill(monitor.pid, SIGKILL);
	waitpid(monitor.pid, NULL, 0);
	status.halt_reason = HALT_STALL;
	return recorder_monitor_is_input_failure(&monitor, SIGKILL);
}

TEST(test_only_observed_stall_is_attributed_to_input)
{
	assert_true(is_stall_attributed_to_input(6, false));
	assert_false(is_stall_attributed_to_input(2, false));
	assert_false(is_stall_attributed_to_input(6, true));
}

TEST(test_missing_heartbeat_is_not_attributed_to_input)
{
	struct shared_status status = {};
	struct recorder_monitor monitor = { .status = &status, .pid = getpid() };
	for (int i = 0; i < 60; i++)
		assert_int_equal(recorder_monitor_check_health(&monitor, true, false),
				 RECORDER_RUNNING);

	status.heartbeat = 1;
	status_begin_work(&status, 1234);
	int tick_count = 0;
	while (recorder_monitor_check_health(&monitor, false, false) == RECORDER_RUNNING &&
	       tick_count < 60)
		tick_count++;
	assert_int_equal(tick_count, 20);
	assert_non_null(recorder_monitor_get_problem(&monitor));
	assert_false(recorder_monitor_is_input_failure(&monitor, SIGKILL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_short_clock_pause_is_not_cpu_change),
		cmocka_unit_test(test_only_observed_stall_is_attributed_to_input),
		cmocka_unit_test(test_missing_heartbeat_is_not_attributed_to_input),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
