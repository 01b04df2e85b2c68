/* Compares the limit below which a fork may use its parent's code IDs with a reference model. */
#include "daemon/runtime/python/pypy_ids.h"

#include <stdlib.h>

#include "tests/unit/test.h"

#define STEP_COUNT 200

static void test_limit_never_includes_later_ids(void **)
{
	struct pypy_id_history history = {};
	uint32_t highest_ids[STEP_COUNT + 1] = {};
	unsigned int seed = 1;
	for (int64_t now = 1; now <= STEP_COUNT; now++) {
		uint32_t id = 4 * now + rand_r(&seed) % 40;
		highest_ids[now] = id > highest_ids[now - 1] ? id : highest_ids[now - 1];
		pypy_id_history_add(&history, now, id);

		assert_int_equal(pypy_id_history_get_limit(&history, now + 1), highest_ids[now]);
		assert_int_equal(pypy_id_history_get_limit(&history, 2), highest_ids[1]);
		for (int64_t fork_time = 1; fork_time <= now; fork_time++)
			assert_true(pypy_id_history_get_limit(&history, fork_time) <=
				    highest_ids[fork_time - 1]);
	}
	assert_int_equal(history.count, PYPY_ID_HISTORY_SIZE);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_limit_never_includes_later_ids) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
