/* Tests the keys and the eviction order of the per-build cache. */
#include "daemon/runtime/build_cache.h"

#include "tests/unit/test.h"

static char evicted_values[16];

static void record_eviction(void *value)
{
	evicted_values[strlen(evicted_values)] = *(char *)value;
}

static char *get_value(struct build_cache *cache, const char *build_key, uid_t uid)
{
	struct build_cache_key key = build_cache_make_key(build_key, uid);
	char *value = build_cache_get_value(cache, &key);
	assert_non_null(value);
	return value;
}

/* Add one entry for each letter of @letters, with that letter as its build key and its value. */
static void add_entries(struct build_cache *cache, const char *letters)
{
	for (; *letters; letters++) {
		char *value = get_value(cache, (char[]){ *letters, 0 }, 0);
		assert_int_equal(*value, 0);
		*value = *letters;
	}
}

TEST(test_key_includes_build_key_and_uid)
{
	static struct build_cache cache = { .value_size = 1, .unreferenced_limit = 8 };
	*get_value(&cache, "ab-10h01", 0) = 'a';
	assert_int_equal(*get_value(&cache, "ab-10h02", 0), 0);
	assert_int_equal(*get_value(&cache, "ab-10h01-u1000", 0), 0);
	assert_int_equal(*get_value(&cache, "ab-10h01", 1000), 0);
	assert_int_equal(*get_value(&cache, "ab-10h01", 0), 'a');
}

TEST(test_oldest_entry_is_evicted_at_limit)
{
	static struct build_cache cache = { .value_size = 1, .unreferenced_limit = 3 };
	add_entries(&cache, "abcd");
	for (const char *letter = "bcd"; *letter; letter++)
		assert_int_equal(*get_value(&cache, (char[]){ *letter, 0 }, 0), *letter);
	assert_int_equal(*get_value(&cache, "a", 0), 0);
}

TEST(test_entry_is_not_evicted_until_last_reference_is_removed)
{
	static struct build_cache cache = { .value_size = 1,
					    .unreferenced_limit = 2,
					    .free_value = record_eviction };
	add_entries(&cache, "a");
	char *referenced = get_value(&cache, "a", 0);
	build_cache_ref_value(referenced);
	build_cache_ref_value(referenced);
	add_entries(&cache, "bcd");
	assert_string_equal(evicted_values, "b");

	build_cache_unref_value(referenced);
	add_entries(&cache, "e");
	assert_string_equal(evicted_values, "bc");
	assert_ptr_equal(get_value(&cache, "a", 0), referenced);

	build_cache_unref_value(referenced);
	add_entries(&cache, "f");
	assert_string_equal(evicted_values, "bcda");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_key_includes_build_key_and_uid),
		cmocka_unit_test(test_oldest_entry_is_evicted_at_limit),
		cmocka_unit_test(test_entry_is_not_evicted_until_last_reference_is_removed),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
