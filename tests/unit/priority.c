/* A recorder that exceeds its CPU budget loses its raised priority. */
#include "daemon/supervisor/priority.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libutil/units.h"
#include "tests/unit/test.h"

#define USED_NS (30 * NSEC_PER_MSEC)

/* Use USED_NS of CPU time after each SIGCONT, and then stop. */
[[noreturn]] static void run_recorder(void)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (;;) {
		raise(SIGSTOP);
		int64_t end = units_get_time_ns(CLOCK_PROCESS_CPUTIME_ID) + USED_NS;
		while (units_get_time_ns(CLOCK_PROCESS_CPUTIME_ID) < end)
			;
	}
}

static pid_t start_recorder(void)
{
	pid_t pid = fork();
	assert_true(pid >= 0);
	if (pid == 0)
		run_recorder();
	assert_int_equal(waitpid(pid, NULL, WUNTRACED), pid);
	return pid;
}

static void use_cpu_time(pid_t recorder)
{
	kill(recorder, SIGCONT);
	assert_int_equal(waitpid(recorder, NULL, WUNTRACED), recorder);
}

static void test_budget_controls_priority(void **)
{
	/* Increasing the nice value to its maximum requires no privilege. */
	struct priority priority = { .is_enabled = true,
				     .raised_nice = getpriority(PRIO_PROCESS, 0),
				     .normal_nice = 20,
				     .cpu_budget = 0.1 };
	pid_t recorder = start_recorder();
	int64_t now = NSEC_PER_SEC;
	priority_update(&priority, recorder, now);

	use_cpu_time(recorder);
	priority_update(&priority, recorder, now += 20 * USED_NS);
	assert_false(priority.is_over_budget);
	assert_int_equal(getpriority(PRIO_PROCESS, recorder), priority.raised_nice);

	use_cpu_time(recorder);
	use_cpu_time(recorder);
	priority_update(&priority, recorder, now += 2 * USED_NS);
	assert_true(priority.is_over_budget);
	assert_int_equal(getpriority(PRIO_PROCESS, recorder), 19);
	assert_int_equal(getpriority(PRIO_PROCESS, 0), 19);

	priority_update(&priority, recorder, now += NSEC_PER_SEC);
	assert_true(priority.is_over_budget);
	priority_update(&priority, recorder, now + 10 * NSEC_PER_SEC);
	assert_false(priority.is_over_budget);

	kill(recorder, SIGKILL);
	waitpid(recorder, NULL, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_budget_controls_priority) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
