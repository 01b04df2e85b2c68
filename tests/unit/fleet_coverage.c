/* Compares libpp/fleet/coverage.c with a bitmap, on seeded random intervals. */
#include "libpp/fleet/coverage.h"
#include "libutil/cleanup.h"
#include "tests/unit/test.h"

#define TICK_MS 500
#define TICK_COUNT 80
#define GAP_TICKS_MAX (COVERAGE_GAP_MAX_MS / TICK_MS)

static void fill_short_gaps(bool is_covered[static TICK_COUNT])
{
	for (int tick = 0, previous = -1; tick < TICK_COUNT; tick++) {
		if (!is_covered[tick])
			continue;
		if (previous >= 0 && tick - previous - 1 <= GAP_TICKS_MAX)
			memset(is_covered + previous, true, tick - previous);
		previous = tick;
	}
}

static enum coverage_extent get_expected_extent(const bool *is_covered, int start, int end)
{
	size_t length = MAX(end - start, 1);
	if (!memchr(is_covered + start, true, length))
		return COVERAGE_NONE;
	return memchr(is_covered + start, false, length) ? COVERAGE_PARTIAL : COVERAGE_COMPLETE;
}

TEST(test_extents_match_bitmap)
{
	unsigned int seed = 1;
	for (int iteration = 0; iteration < 300; iteration++) {
		cleanup(coverage_free) struct coverage coverage = {};
		bool is_covered[TICK_COUNT] = {};
		for (int count = rand_r(&seed) % 10; count; count--) {
			int start = rand_r(&seed) % (TICK_COUNT - 10), length = rand_r(&seed) % 10;
			assert_true(coverage_add_interval(&coverage, start * TICK_MS,
							  (start + length) * TICK_MS));
			memset(is_covered + start, true, length);
		}
		fill_short_gaps(is_covered);
		for (int start = 0; start < TICK_COUNT; start++)
			for (int end = start; end <= TICK_COUNT; end++)
				assert_int_equal(coverage_get_extent(&coverage, start * TICK_MS,
								     end * TICK_MS),
						 get_expected_extent(is_covered, start, end));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_extents_match_bitmap) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
