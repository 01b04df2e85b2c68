/* Tests adaptive subsampling and log rate limiting. */
#include <pty.h>
#include <unistd.h>

#include "daemon/recorder/subsampler.h"
#include "daemon/supervisor/log.h"
#include "libutil/units.h"
#include "tests/unit/test.h"

/* Simulate a load that would need five times the CPU budget, followed by an idle period. */
TEST(test_subsampling_meets_cpu_budget_without_bias)
{
	struct subsampler subsampler = { .cpu_limit = 0.01 };
	int64_t cpu_ns = 0, first_minute_cpu_ns = 0, total_weight = 0, odd_weight = 0;
	for (int64_t second = 1; second <= 120; second++) {
		for (int i = 0; i < 1000; i++) {
			uint32_t count = subsampler_draw_weight(&subsampler);
			cpu_ns += count ? 50000 : 0;
			total_weight += count;
			odd_weight += count * (i % 2);
		}
		subsampler_update(&subsampler, second * 1000000000, cpu_ns, false);
		first_minute_cpu_ns = second == 60 ? cpu_ns : first_minute_cpu_ns;
	}
	assert_in_range(cpu_ns - first_minute_cpu_ns, 200000000, 600000000);
	assert_in_range(total_weight, 116000, 124000);
	assert_in_range(odd_weight, 57000, 63000);
	for (int64_t second = 121; second < 180; second++)
		subsampler_update(&subsampler, second * 1000000000, cpu_ns, false);
	assert_int_equal(subsampler_draw_weight(&subsampler), 1);
	assert_true(subsampler.weight <= 1);
}

TEST(test_subsampling_requires_repeated_overflow)
{
	static const bool has_overflow[] = { false, true, false, true, true, true, false, false };
	static const uint32_t weights[] = { 1, 1, 1, 1, 2, 4, 2, 1 };
	struct subsampler subsampler = {};
	for (size_t i = 0; i < sizeof(has_overflow); i++) {
		subsampler_update(&subsampler, (i + 1) * NSEC_PER_SEC, 0, has_overflow[i]);
		assert_int_equal(subsampler.weight ?: 1, weights[i]);
	}
}

TEST(test_log_messages_are_rate_limited)
{
	int master_fd, slave_fd, saved_stderr_fd = dup(STDERR_FILENO);
	assert_int_equal(openpty(&master_fd, &slave_fd, NULL, NULL, NULL), 0);
	dup2(slave_fd, STDERR_FILENO);
	for (int i = 0; i < 100; i++) {
		log_info("I");
		log_warning("W");
	}
	log_error("E");
	dup2(saved_stderr_fd, STDERR_FILENO);

	int counts[128] = {};
	for (char byte; !counts['E'] && read(master_fd, &byte, 1) == 1;)
		counts[byte & 127]++;
	/* The rate limiter's one-minute interval may restart during the test. */
	assert_in_range(counts['I'], 20, 40);
	assert_in_range(counts['W'], 20, 40);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_subsampling_meets_cpu_budget_without_bias),
		cmocka_unit_test(test_subsampling_requires_repeated_overflow),
		cmocka_unit_test(test_log_messages_are_rate_limited),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
