/* Tests the list of runtime BPF programs that a process shares with its forks. */
#include "daemon/supervisor/program_list.h"

#include "tests/unit/test.h"

static void insert_setting(struct program_list *list, __u64 cookie, __u32 flags, __u64 config)
{
	struct program_setting setting = { .cookie = cookie, .flags = flags, .config = { config } };
	program_list_insert(list, &setting);
}

static void test_equal_cookie_replaces_setting(void **)
{
	struct program_list list = {};
	insert_setting(&list, 1, PROGRAM_COPIES_STACK, 10);
	insert_setting(&list, 2, 0, 20);
	assert_int_equal(list.flags, PROGRAM_COPIES_STACK);
	insert_setting(&list, 1, 0, 11);
	assert_int_equal(list.count, 2);
	assert_int_equal(list.flags, 0);
	assert_int_equal(list.settings[0].config[0], 20);
	assert_int_equal(list.settings[1].config[0], 11);
}

static void test_full_list_evicts_oldest_setting(void **)
{
	struct program_list list = {};
	for (__u64 cookie = 1; cookie <= PROGRAM_LIST_MAX + 2; cookie++)
		insert_setting(&list, cookie, 0, 0);
	assert_int_equal(list.count, PROGRAM_LIST_MAX);
	for (__u32 i = 0; i < list.count; i++)
		assert_int_equal(list.settings[i].cookie, i + 3);
}

static void test_filter_recomputes_flags(void **)
{
	struct program_list list = {};
	insert_setting(&list, 1, PROGRAM_COPIES_STACK, 0);
	insert_setting(&list, 2, PROGRAM_APPLIES_TO_EXECUTABLE, 0);
	list = program_list_filter(&list, PROGRAM_APPLIES_TO_EXECUTABLE);
	assert_int_equal(list.count, 1);
	assert_int_equal(list.settings[0].cookie, 2);
	assert_int_equal(list.flags, PROGRAM_APPLIES_TO_EXECUTABLE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_equal_cookie_replaces_setting),
		cmocka_unit_test(test_full_list_evicts_oldest_setting),
		cmocka_unit_test(test_filter_recomputes_flags),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
