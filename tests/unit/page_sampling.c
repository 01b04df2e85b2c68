/* Tests that the sampling of pages by address is unbiased, and that its rate is bounded. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "daemon/bpf/page_sampling.h"

#define PAGE_SIZE 4096
#define MEGABYTE (1ULL << 20)
#define BASE_ADDRESS 0x7f1234567000
#define SECOND_NS 1000000000ULL

static void test_each_block_has_one_point_at_every_shorter_period(void **)
{
	for (uint64_t seed = 1; seed < 100; seed++) {
		for (uint64_t shift = PAGE_PERIOD_SHIFT_MIN; shift <= PAGE_PERIOD_SHIFT_MAX;
		     shift++) {
			uint64_t point = page_find_point(seed, BASE_ADDRESS, shift);
			assert_int_equal(point % PAGE_SIZE, 0);
			assert_int_equal(point >> shift, BASE_ADDRESS >> shift);
			for (uint64_t shorter = PAGE_PERIOD_SHIFT_MIN; shorter <= shift; shorter++)
				assert_int_equal(page_find_point(seed, point, shorter), point);
		}
	}
}

/* Consecutive processes have consecutive seeds, and without ASLR the same addresses. */
static void test_each_page_is_equally_likely_to_be_the_point(void **)
{
	enum {
		SHIFT = 21,
		PAGE_COUNT = 512,
		EXPECTED_COUNT = 400
	};
	int counts[PAGE_COUNT] = {};
	for (uint64_t seed = 0; seed < PAGE_COUNT * EXPECTED_COUNT; seed++)
		counts[page_find_point(seed, BASE_ADDRESS, SHIFT) / PAGE_SIZE % PAGE_COUNT]++;
	for (int i = 0; i < PAGE_COUNT; i++)
		assert_true(fabs((double)counts[i] - EXPECTED_COUNT) < 5 * sqrt(EXPECTED_COUNT));
}

static void test_strided_pages_do_not_synchronize_with_points(void **)
{
	enum {
		EXPECTED_COUNT = 1000,
		PAGE_COUNT = EXPECTED_COUNT * PAGE_PERIOD_MIN / PAGE_SIZE
	};
	for (uint64_t stride = PAGE_SIZE; stride <= 64 * MEGABYTE; stride *= 2) {
		int point_count = 0;
		for (uint64_t i = 0; i < PAGE_COUNT; i++)
			point_count += page_find_base_point(7, i * stride) == i * stride;
		assert_true(fabs((double)point_count - EXPECTED_COUNT) < 5 * sqrt(EXPECTED_COUNT));
	}
}

static void test_range_filter_misses_no_point(void **)
{
	for (uint64_t start = BASE_ADDRESS; start < BASE_ADDRESS + MEGABYTE; start += PAGE_SIZE) {
		bool has_point = false;
		for (uint64_t size = PAGE_SIZE; size < MEGABYTE; size += PAGE_SIZE) {
			uint64_t last_page = start + size - PAGE_SIZE;
			has_point |= page_find_base_point(3, last_page) == last_page;
			assert_int_equal(page_range_has_point(3, start, size),
					 has_point || size > PAGE_PERIOD_MIN);
		}
	}
}

static void test_period_is_rounded_down_and_clamped(void **)
{
	assert_int_equal(page_get_period_shift(0), PAGE_PERIOD_SHIFT_MIN);
	assert_int_equal(page_get_period_shift(MEGABYTE - 1), 19);
	assert_int_equal(page_get_period_shift(MEGABYTE), 20);
	assert_int_equal(page_get_period_shift(UINT64_MAX), PAGE_PERIOD_SHIFT_MAX);
}

static void test_sample_rate_of_a_stratum_is_bounded_and_recovers(void **)
{
	for (uint64_t rate = 64 * MEGABYTE; rate <= 16384 * MEGABYTE; rate *= 4) {
		struct page_stratum stratum = {};
		double sample_count = 0;
		uint64_t second = 1;
		for (; second <= 1000; second++) {
			uint64_t recent_bytes =
				page_stratum_add_bytes(&stratum, rate, second * SECOND_NS);
			sample_count +=
				(double)rate / (1ULL << page_get_period_shift(
							recent_bytes / PAGE_STRATUM_PERIOD_COUNT));
		}
		assert_in_range(sample_count / 1000, 30, 100);
		assert_int_equal(
			page_stratum_add_bytes(&stratum, PAGE_SIZE, 2 * second * SECOND_NS),
			PAGE_SIZE);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_each_block_has_one_point_at_every_shorter_period),
		cmocka_unit_test(test_each_page_is_equally_likely_to_be_the_point),
		cmocka_unit_test(test_strided_pages_do_not_synchronize_with_points),
		cmocka_unit_test(test_range_filter_misses_no_point),
		cmocka_unit_test(test_period_is_rounded_down_and_clamped),
		cmocka_unit_test(test_sample_rate_of_a_stratum_is_bounded_and_recovers),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
