/* Compares libutil's containers and parsers with simple reference models. */
#include "libutil/buffer.h"
#include "libutil/cleanup.h"
#include "libutil/cursor.h"
#include "libutil/error.h"
#include "libutil/pool.h"
#include "libutil/units.h"
#include "tests/unit/test.h"

TEST(test_map_matches_array_model)
{
	enum {
		KEY_COUNT = 700
	};
	unsigned short seed[3] = { 1 };
	uint64_t model[KEY_COUNT] = {};
	cleanup(map_free) struct map map = {};
	for (uint64_t iteration = 1; iteration < 100000; iteration++) {
		uint64_t key = nrand48(seed) % KEY_COUNT;
		model[key] = nrand48(seed) % 3 ? iteration : 0;
		if (model[key])
			assert_true(map_put(&map, key << 40, iteration));
		else
			map_remove(&map, key << 40);
		key = nrand48(seed) % KEY_COUNT;
		assert_int_equal(map_get(&map, key << 40), model[key]);
	}
	size_t visited_count = 0;
	map_for_each(slot, &map) {
		assert_int_equal(slot->value, model[slot->key >> 40]);
		visited_count++;
	}
	assert_int_equal(visited_count, map.count);
}

TEST(test_bisect_matches_linear_search)
{
	const int starts[] = { 1, 3, 3, 3, 4, 7, 9, 9 };
	for (size_t item_count = 0; item_count <= ARRAY_SIZE(starts); item_count++)
		for (int address = 0; address <= 10; address++) {
			size_t count = 0;
			while (count < item_count && starts[count] <= address)
				count++;
			assert_int_equal(bisect(i, item_count, starts[i] <= address), count);
		}
	assert_int_equal(bisect(i, SIZE_MAX, i < SIZE_MAX - 1), SIZE_MAX - 1);
}

TEST(test_pool_deduplicates_items)
{
	cleanup(pool_free) struct pool pool = {};
	const char *first = pool_intern_string(&pool, "first");
	for (int pass = 0; pass < 2; pass++)
		for (long i = 1; i < 20000; i++)
			assert_int_equal(pool_intern(&pool, &i, sizeof(i)), i);
	assert_ptr_equal(pool_intern_string(&pool, "first"), first);
	assert_int_equal(pool_intern(&pool, NULL, 0), pool_intern(&pool, "", 0));
}

TEST(test_varints_round_trip)
{
	cleanup(buffer_free) struct buffer buffer = {};
	for (int bit = 0; bit < 64; bit++) {
		buffer_add_uleb(&buffer, 1ULL << bit);
		buffer_add_zigzag(&buffer, (int64_t)(UINT64_MAX << bit));
	}
	buffer_printf(&buffer, "%500d", 7);
	struct cursor cursor = cursor_create(buffer.data, buffer.size);
	for (int bit = 0; bit < 64; bit++) {
		assert_int_equal(cursor_read_uleb(&cursor), 1ULL << bit);
		assert_int_equal(cursor_read_zigzag(&cursor), UINT64_MAX << bit);
	}
	assert_int_equal(cursor_get_remaining(&cursor), 500);
	assert_string_equal(cursor_read_string(&cursor), "");
	assert_true(cursor.failed);
	assert_int_equal(cursor_read_u8(&cursor), 0);
}

TEST(test_durations_and_sizes_are_parsed)
{
	static const struct {
		const char *text;
		int64_t milliseconds;
	} durations[] = { { "30", 30000 },	{ "1.5s", 1500 },	 { "5M", 300000 },
			  { "1h30m", 5400000 }, { "2 days", 172800000 }, { " 250ms ", 250 },
			  { ".5", 500 },	{ "1h 5 min", 3900000 } };
	int64_t milliseconds;
	for (size_t i = 0; i < ARRAY_SIZE(durations); i++) {
		assert_int_equal(units_parse_duration(durations[i].text, &milliseconds, NULL), 0);
		assert_int_equal(milliseconds, durations[i].milliseconds);
	}
	static const char *const invalid_inputs[] = { "",	   "s",	  "-5",	  "1h30",
						      "5 parsecs", "1e9", "1,5s", "3 4" };
	for (size_t i = 0; i < ARRAY_SIZE(invalid_inputs); i++)
		assert_int_equal(units_parse_duration(invalid_inputs[i], &milliseconds, NULL),
				 -EINVAL);

	uint64_t bytes;
	char text[16];
	assert_int_equal(units_parse_size("1.5 GiB", &bytes, NULL), 0);
	assert_string_equal(units_format_size(bytes, text), "1.5 GB");
	assert_int_equal(units_parse_size("512k", &bytes, NULL), 0);
	assert_int_equal(bytes, 524288);
	assert_int_equal(units_parse_size("1G2", &bytes, NULL), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_map_matches_array_model),
		cmocka_unit_test(test_bisect_matches_linear_search),
		cmocka_unit_test(test_pool_deduplicates_items),
		cmocka_unit_test(test_varints_round_trip),
		cmocka_unit_test(test_durations_and_sizes_are_parsed),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
