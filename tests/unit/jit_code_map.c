#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "daemon/runtime/jit/code_map.h"

#define ADDRESS_SPACE_SIZE 40000

/* Reference model: 1 + the start of the range that contains each address, or 0. */
static uint32_t range_starts[ADDRESS_SPACE_SIZE + 1000];

static void remove_from_model(uint32_t start, uint32_t size)
{
	for (uint32_t address = start; address < start + size; address++)
		for (uint32_t range_start = range_starts[address], i = range_start - 1;
		     range_start && range_starts[i] == range_start; i++)
			range_starts[i] = 0;
}

static void test_code_map_matches_array_model(void **)
{
	unsigned short seed[3] = { 4, 5, 6 };
	struct code_map map = {};
	for (int i = 1; i <= 100000; i++) {
		uint32_t start = nrand48(seed) % ADDRESS_SPACE_SIZE,
			 size = 1 + nrand48(seed) % (i % 500 ? 6 : 900);
		remove_from_model(start, size);
		if (i % 7 == 0) {
			code_map_remove(&map, start, size);
			continue;
		}
		code_map_put(&map, &(struct code_range){ .start = start, .size = size });
		for (uint32_t address = start; address < start + size; address++)
			range_starts[address] = start + 1;
		for (uint32_t address = 0; i % 5000 == 0 && address < ADDRESS_SPACE_SIZE;
		     address++) {
			struct code_range *range = code_map_lookup(&map, address);
			assert_int_equal(range ? range->start + 1 : 0, range_starts[address]);
		}
	}
	assert_true(map.leaves.count > 20);
	code_map_free(&map);
}

static void test_eviction_retains_sampled_and_recent_ranges(void **)
{
	struct code_map map = {};
	for (uint64_t i = 0; i < 12800; i++) {
		code_map_put(&map, &(struct code_range){ .start = i * 16, .size = 16 });
		if (i == 1000)
			assert_non_null(code_map_lookup(&map, 0));
	}
	size_t initial_usage = code_map_get_memory_usage(&map);
	assert_in_range(initial_usage, 12800 * 32, 12800 * 33);
	code_map_evict(&map);
	assert_true(code_map_get_memory_usage(&map) <= initial_usage * 7 / 8);
	assert_int_equal(map.evicted_count, 13 * 128);
	assert_non_null(code_map_lookup(&map, 0));
	assert_null(code_map_lookup(&map, 200 * 16));
	assert_non_null(code_map_lookup(&map, 12799 * 16));
	code_map_free(&map);
}

static void test_range_at_maximum_address_does_not_wrap(void **)
{
	struct code_map map = {};
	code_map_put(&map, &(struct code_range){ .start = UINT64_MAX - 7, .size = 16 });
	assert_int_equal(map.leaves.count, 0);
	code_map_put(&map, &(struct code_range){ .start = UINT64_MAX - 7, .size = 8 });
	assert_non_null(code_map_lookup(&map, UINT64_MAX));
	assert_null(code_map_lookup(&map, 0));
	code_map_free(&map);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_code_map_matches_array_model),
		cmocka_unit_test(test_eviction_retains_sampled_and_recent_ranges),
		cmocka_unit_test(test_range_at_maximum_address_does_not_wrap),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
