#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "daemon/runtime/frame_merge.h"

static struct image interpreter, library;
static struct mapping interpreter_mapping = { .image = &interpreter },
		      library_mapping = { .image = &library };
static struct walk walk;

/* A stack address within the native frame @index. */
#define ADDRESS_IN_FRAME(index) (0x1008 + 0x100 * (index))
#define MANAGED_FRAME(name, sp) { .frame = (name), .native_sp = (sp) }

/*
 * Initialize the stack from @native: one letter per frame, innermost first. 'i' is a frame of the
 * interpreter.
 */
static void init_native_stack(const char *native, bool is_complete)
{
	walk.is_complete = is_complete;
	for (walk.frame_count = 0; *native; native++, walk.frame_count++)
		walk.frames[walk.frame_count] = (struct walk_frame){
			.frame = *native,
			.sp = ADDRESS_IN_FRAME(walk.frame_count) - 8,
			.mapping = *native == 'i' ? &interpreter_mapping : &library_mapping,
		};
}

/*
 * Compare the stack with @expected, in which '-' is an interpreter-internal frame and '?' marks
 * truncation.
 */
static void assert_stack(const char *expected)
{
	char text[64] = "";
	for (size_t i = 0; i < walk.frame_count; i++)
		text[i] = (char)(walk.frames[i].frame & FRAME_INTERPRETER_INTERNAL
					 ? '-'
					 : walk.frames[i].frame);
	text[walk.frame_count] = walk.is_complete ? 0 : '?';
	assert_string_equal(text, expected);
}

#define MERGE_FRAMES(is_truncated, ...)                                                            \
	do {                                                                                       \
		struct managed_frame list[] = { __VA_ARGS__ };                                     \
		frame_merge_into_walk(&walk, list, ARRAY_SIZE(list), is_truncated, &interpreter);  \
	} while (0)

static void test_callbacks_preserve_intermediate_native_frames(void **)
{
	init_native_stack("ciixiiic", true);
	MERGE_FRAMES(false, MANAGED_FRAME('A', ADDRESS_IN_FRAME(2)), MANAGED_FRAME('B', 0),
		     MANAGED_FRAME('C', ADDRESS_IN_FRAME(5)));
	assert_stack("c--ABx--Cic");
}

static void test_frames_without_valid_sp_keep_their_order(void **)
{
	init_native_stack("cxiiic", true);
	MERGE_FRAMES(false, MANAGED_FRAME('A', 0), MANAGED_FRAME('B', 8),
		     MANAGED_FRAME('C', ADDRESS_IN_FRAME(3)),
		     MANAGED_FRAME('D', ADDRESS_IN_FRAME(0)),
		     MANAGED_FRAME('E', ADDRESS_IN_FRAME(90)));
	assert_stack("cx-AB-CDEic");
	init_native_stack("cxiiic", true);
	MERGE_FRAMES(false, MANAGED_FRAME('A', 0), MANAGED_FRAME('B', ADDRESS_IN_FRAME(0)));
	assert_stack("cABxiiic");
}

static void test_truncated_native_stack_keeps_all_managed_frames(void **)
{
	init_native_stack("iix", false);
	MERGE_FRAMES(false, MANAGED_FRAME('A', ADDRESS_IN_FRAME(0)),
		     MANAGED_FRAME('B', ADDRESS_IN_FRAME(7)),
		     MANAGED_FRAME('C', ADDRESS_IN_FRAME(9)));
	assert_stack("-A-xBC?");
	init_native_stack("x", false);
	MERGE_FRAMES(false, MANAGED_FRAME('A', 0), MANAGED_FRAME('B', 0));
	assert_stack("xAB?");
}

static void test_truncated_managed_frames_truncate_stack(void **)
{
	init_native_stack("iixiic", true);
	MERGE_FRAMES(true, MANAGED_FRAME('A', ADDRESS_IN_FRAME(1)), MANAGED_FRAME('B', 0));
	assert_stack("--AB?");
}

static void test_signal_stack_above_thread_stack_is_skipped(void **)
{
	init_native_stack("cciic", true);
	walk.frames[0].sp = ADDRESS_IN_FRAME(50);
	walk.frames[1].sp = ADDRESS_IN_FRAME(51);
	MERGE_FRAMES(false, MANAGED_FRAME('A', ADDRESS_IN_FRAME(2)));
	assert_stack("cc-Aic");
}

static void test_frame_limit_drops_outermost_frames(void **)
{
	static struct managed_frame list[WALK_FRAMES_MAX];
	for (size_t i = 0; i < WALK_FRAMES_MAX; i++)
		list[i] = (struct managed_frame)MANAGED_FRAME(1000 + i, ADDRESS_IN_FRAME(1));
	init_native_stack("ciic", true);
	frame_merge_into_walk(&walk, list, WALK_FRAMES_MAX, false, &interpreter);
	assert_int_equal(list[0].native_sp, ADDRESS_IN_FRAME(1));
	assert_int_equal(list[0].insert_index, 2);
	assert_false(walk.is_complete);
	assert_int_equal(walk.frame_count, WALK_FRAMES_MAX);
	assert_int_equal(walk.frames[0].frame, 'c');
	for (size_t i = 2; i < WALK_FRAMES_MAX; i++)
		assert_int_equal(walk.frames[i].frame, 998 + i);
}

/* Merge the frames of a second runtime, whose interpreter is the image `library`. */
#define MERGE_SECOND_RUNTIME(is_truncated, ...)                                                    \
	do {                                                                                       \
		struct managed_frame list[] = { __VA_ARGS__ };                                     \
		frame_merge_into_walk(&walk, list, ARRAY_SIZE(list), is_truncated, &library);      \
	} while (0)

static void test_two_runtimes_are_interleaved(void **)
{
	init_native_stack("xixic", true);
	MERGE_FRAMES(false, MANAGED_FRAME('A', ADDRESS_IN_FRAME(1)),
		     MANAGED_FRAME('B', ADDRESS_IN_FRAME(3)));
	MERGE_SECOND_RUNTIME(false, MANAGED_FRAME('P', ADDRESS_IN_FRAME(0)),
			     MANAGED_FRAME('Q', ADDRESS_IN_FRAME(2)));
	assert_stack("-P-A-Q-Bc");
}

static void test_only_one_runtime_extends_truncated_stack(void **)
{
	init_native_stack("xi", false);
	MERGE_FRAMES(false, MANAGED_FRAME('A', ADDRESS_IN_FRAME(1)),
		     MANAGED_FRAME('B', ADDRESS_IN_FRAME(9)));
	MERGE_SECOND_RUNTIME(false, MANAGED_FRAME('P', ADDRESS_IN_FRAME(0)),
			     MANAGED_FRAME('Q', ADDRESS_IN_FRAME(5)));
	assert_stack("-P-AB?");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_callbacks_preserve_intermediate_native_frames),
		cmocka_unit_test(test_frames_without_valid_sp_keep_their_order),
		cmocka_unit_test(test_truncated_native_stack_keeps_all_managed_frames),
		cmocka_unit_test(test_truncated_managed_frames_truncate_stack),
		cmocka_unit_test(test_two_runtimes_are_interleaved),
		cmocka_unit_test(test_only_one_runtime_extends_truncated_stack),
		cmocka_unit_test(test_signal_stack_above_thread_stack_is_skipped),
		cmocka_unit_test(test_frame_limit_drops_outermost_frames),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
