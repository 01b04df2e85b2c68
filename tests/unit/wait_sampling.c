/* Tests that the sampling of waits by duration is unbiased, and that its rate is bounded. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "daemon/bpf/wait_sampling.h"

#define PERIOD_NS 10000000ULL
#define RATE 100

static __u32 wait_get_random(void)
{
	static unsigned short state[3] = { 1, 2, 3 };
	return (uint32_t)jrand48(state);
}

static void test_total_weight_is_within_one_period(void **)
{
	struct wait_sampler sampler = {};
	int64_t error_ns = 0;
	for (int i = 0; i < 100000; i++) {
		uint64_t duration_ns =
			wait_get_random() % (i % 3 ? PERIOD_NS / 100 : 2 * PERIOD_NS);
		error_ns += (int64_t)(wait_sample_duration(&sampler, duration_ns, PERIOD_NS) -
				      duration_ns);
		assert_true(llabs(error_ns) <= (int64_t)PERIOD_NS);
	}
}

static void test_periodic_waits_do_not_synchronize_with_sample_points(void **)
{
	struct wait_sampler sampler = {};
	double first_weight = 0;
	for (int i = 0; i < 10000; i++) {
		first_weight += (double)wait_sample_duration(&sampler, PERIOD_NS / 4, PERIOD_NS);
		wait_sample_duration(&sampler, PERIOD_NS * 3 / 4, PERIOD_NS);
	}
	assert_true(fabs(first_weight / (10000.0 * PERIOD_NS) - 0.25) < 0.02);
}

static void test_new_threads_with_one_short_wait_are_unbiased(void **)
{
	double weight = 0;
	for (int i = 0; i < 100000; i++)
		weight += (double)wait_sample_duration(&(struct wait_sampler){}, PERIOD_NS / 10,
						       PERIOD_NS);
	assert_true(fabs(weight / (100000.0 * PERIOD_NS) - 0.1) < 0.005);
}

static void test_thinning_bounds_rate_and_preserves_weight(void **)
{
	static const uint64_t thinnings[] = { 1, 8 };
	for (size_t i = 0; i < sizeof(thinnings) / sizeof(*thinnings); i++) {
		struct wait_stratum stratum = {};
		double weight = 0;
		uint64_t sample_count = 0, arrival_count = 2000000, seconds = 20;
		for (uint64_t j = 0; j < arrival_count; j++) {
			uint64_t now =
				WAIT_WINDOW_NS * (5 * arrival_count + seconds * j) / arrival_count;
			uint64_t weight_ns = wait_stratum_thin(&stratum, now, 10 * PERIOD_NS, RATE,
							       thinnings[i]);
			weight += (double)weight_ns;
			sample_count += weight_ns != 0;
		}
		assert_in_range(sample_count * thinnings[i], seconds * RATE,
				seconds * RATE * 3 / 2);
		assert_true(fabs(weight / ((double)arrival_count * 10 * PERIOD_NS) - 1) < 0.01);
	}
}

static void test_rare_long_wait_is_never_thinned(void **)
{
	struct wait_stratum stratum = {};
	for (uint64_t i = 1; i < 100; i++)
		assert_int_equal(wait_stratum_thin(&stratum, 3 * i * WAIT_WINDOW_NS,
						   2 * WAIT_LONG_NS, RATE, 64),
				 2 * WAIT_LONG_NS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_total_weight_is_within_one_period),
		cmocka_unit_test(test_periodic_waits_do_not_synchronize_with_sample_points),
		cmocka_unit_test(test_new_threads_with_one_short_wait_are_unbiased),
		cmocka_unit_test(test_thinning_bounds_rate_and_preserves_weight),
		cmocka_unit_test(test_rare_long_wait_is_never_thinned),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
