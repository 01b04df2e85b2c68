/* Simulates timers and periodic workloads over durations that are too long for a live test. */
#include "daemon/supervisor/clock_periods.h"

#include <math.h>

#include "libutil/array.h"
#include "libutil/units.h"
#include "tests/unit/test.h"

#define SLOT_COUNT 10
#define ERROR_MAX 2

static const uint32_t frequencies[] = { 1, 10, 99, 100, 250, 999, 1000, 4000, 100000 };

/* Overrides the C library's generator to make the test deterministic. */
uint32_t arc4random(void)
{
	static uint64_t state = 1;
	state = state * 6364136223846793005ULL + 1442695040888963407ULL;
	return state >> 32;
}

struct simulation {
	uint64_t period, workload_period;
	/* The workload runs each of its jobs for one slot, at the same offset in every cycle. */
	uint64_t slot_ns, slot_counts[SLOT_COUNT], sample_count;
};

/* The kernel's timers first expire one period after they start. */
static void run_timers(struct simulation *simulation, enum clock_timer_kind kind, uint64_t start,
		       uint64_t end)
{
	uint64_t periods[CLOCK_TIMER_COUNT], stride = simulation->workload_period / SLOT_COUNT;
	clock_periods_generate(simulation->period, kind, periods);
	for (int timer = 0; timer < CLOCK_TIMER_COUNT; timer++) {
		for (uint64_t time = start + periods[timer]; time < end; time += periods[timer]) {
			uint64_t offset = time % simulation->workload_period;
			if (offset % stride < simulation->slot_ns && offset / stride < SLOT_COUNT)
				simulation->slot_counts[offset / stride]++;
			simulation->sample_count++;
		}
	}
}

static void run_simulation(struct simulation *simulation, enum clock_timer_kind kind,
			   uint64_t duration)
{
	for (uint64_t start = 0, end; start < duration; start = end) {
		uint64_t delay = clock_periods_generate_restart_delay(simulation->period);
		end = kind == CLOCK_CPU_TIMERS ? MIN(duration, start + delay) : duration;
		run_timers(simulation, kind, start, end);
	}
}

/*
 * Return the root mean square error of the jobs' sample counts, in standard errors of independent
 * samples. The jobs use 3% of the CPU in total, so a phase-locked timer misses most of them.
 */
static double measure_error(uint32_t frequency, uint64_t workload_period,
			    enum clock_timer_kind kind)
{
	struct simulation simulation = { .period = NSEC_PER_SEC / frequency,
					 .workload_period = workload_period,
					 .slot_ns = workload_period * 3 / 1000 };
	uint64_t duration = roundup(100000 * simulation.period, workload_period);
	run_simulation(&simulation, kind, duration);
	double expected =
		(double)duration / workload_period * simulation.slot_ns / simulation.period;
	double variance = 0;
	for (int slot = 0; slot < SLOT_COUNT; slot++)
		variance += pow(simulation.slot_counts[slot] - expected, 2) / SLOT_COUNT;
	return sqrt(variance / expected);
}

static void check_workload(uint32_t frequency, uint64_t workload_period, enum clock_timer_kind kind)
{
	double error = measure_error(frequency, workload_period, kind);
	if (error > ERROR_MAX)
		fail_msg("%u Hz, workload period %lu ns: %.1f standard errors", frequency,
			 workload_period, error);
}

TEST(test_common_periods_cause_no_aliasing)
{
	for (size_t i = 0; i < ARRAY_SIZE(frequencies); i++) {
		uint64_t period = NSEC_PER_SEC / frequencies[i];
		const uint64_t workload_periods[] = {
			period,	 2 * period, period / 2, 1000000,
			4000000, 10000000,   100000000,	 NSEC_PER_SEC
		};
		for (size_t j = 0; j < ARRAY_SIZE(workload_periods); j++) {
			check_workload(frequencies[i], workload_periods[j], CLOCK_CPU_TIMERS);
			check_workload(frequencies[i], workload_periods[j], CLOCK_TASK_TIMERS);
		}
	}
}

/* A random timer period can be close to the workload's period, but only until the next restart. */
TEST(test_random_periods_cause_no_aliasing)
{
	const int workload_count = 200;
	double variance = 0;
	for (int i = 0; i < workload_count; i++) {
		uint64_t workload_period = NSEC_PER_MSEC + arc4random() % (100 * NSEC_PER_MSEC);
		variance += pow(measure_error(99, workload_period, CLOCK_CPU_TIMERS), 2);
	}
	print_message("%.2f standard errors\n", sqrt(variance / workload_count));
	assert_true(sqrt(variance / workload_count) < 1.5);
}

TEST(test_restarts_do_not_bias_sample_count)
{
	for (size_t i = 0; i < ARRAY_SIZE(frequencies); i++) {
		struct simulation simulation = { .period = NSEC_PER_SEC / frequencies[i],
						 .workload_period = NSEC_PER_SEC };
		run_simulation(&simulation, CLOCK_CPU_TIMERS, 1000000 * simulation.period);
		assert_in_range(simulation.sample_count, 999900, 1000100);
	}
}

TEST(test_extreme_periods_are_within_kernel_limits)
{
	static const uint64_t nominal_periods[] = { 10000, INT64_MAX };
	for (size_t i = 0; i < ARRAY_SIZE(nominal_periods); i++) {
		uint64_t periods[CLOCK_TIMER_COUNT];
		clock_periods_generate(nominal_periods[i], CLOCK_TASK_TIMERS, periods);
		assert_in_range(periods[0], 10000, INT64_MAX);
		assert_in_range(periods[1], 10000, INT64_MAX);
		assert_in_range(clock_periods_generate_restart_delay(nominal_periods[i]),
				NSEC_PER_SEC / 2, INT64_MAX / 2);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_common_periods_cause_no_aliasing),
		cmocka_unit_test(test_random_periods_cause_no_aliasing),
		cmocka_unit_test(test_restarts_do_not_bias_sample_count),
		cmocka_unit_test(test_extreme_periods_are_within_kernel_limits),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
