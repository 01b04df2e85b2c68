/* Tests the inclusive counts and the differences in source listings. */
#include "libpp/annotate/annotate.h"

#include <stdio.h>

#include "tests/unit/profile_fixture.h"

static struct profile *create_script_profile(uint32_t source_count)
{
	struct profile *profile = create_profile(MEASURE_CPU, (double[]){ 10, 10 });
	profile->source_count = source_count;
	return profile;
}

/* Add a frame on @line of the function @name, which starts on @first_line of a missing file. */
static uint32_t add_call(struct profile *profile, uint32_t parent, const char *name,
			 uint32_t first_line, uint32_t line)
{
	const struct profile_function function = { .image = profile->images.items[0],
						   .name = name,
						   .file = "/nonexistent/app.py",
						   .line = first_line,
						   .has_symbol = true };
	return add_frame(profile, parent, &function, line);
}

/* Check the lines of the listing of @profile that have a margin. */
static void check_listing(struct profile *profile, bool show_inclusive, const char *expected)
{
	finish_profile(profile);
	const struct annotate_options options = { .show_source = true,
						  .show_inclusive = show_inclusive,
						  .report = &(struct report_options){},
						  .symbols = &(struct populate_options){} };
	autofree char *text = NULL;
	size_t size;
	FILE *stream = open_memstream(&text, &size);
	struct error err = {};
	assert_int_equal(annotate_write_listing(profile, &options, stream, &err), 0);
	fclose(stream);
	assert_string_equal(strstr(text, " */\n\n\n") + strlen(" */\n\n\n"), expected);
}

static struct profile *create_recursive_profile(void)
{
	struct profile *profile = create_script_profile(1);
	uint32_t caller = add_call(profile, 0, "serve", 1, 2);
	add_samples(profile, 0, add_call(profile, 0, "serve", 1, 3), 20, 1);
	for (int depth = 0; depth < 3; depth++)
		caller = add_call(profile, caller, "walk", 5, 6);
	add_samples(profile, 0, caller, 10, 1);
	add_samples(profile, 0, add_call(profile, caller, "walk", 5, 7), 70, 1);
	return profile;
}

TEST(default_margin_has_only_self_counts)
{
	cleanup(profile_destroy_p) struct profile *profile = create_recursive_profile();
	check_listing(profile, false,
		      "               :<line 1> /* serve total:     20 20.0000 */\n"
		      "     0       0 :<line 2> /* inclusive:     80 80.0000 */\n"
		      "    20 20.0000 :<line 3>\n"
		      "               :<line 5> /* walk total:     80 80.0000 */\n"
		      "    10 10.0000 :<line 6> /* inclusive:     80 80.0000 */\n"
		      "    70 70.0000 :<line 7>\n");
}

TEST(inclusive_columns_count_recursion_once)
{
	cleanup(profile_destroy_p) struct profile *profile = create_recursive_profile();
	check_listing(profile, true,
		      "                               :<line 1> /* serve total:     20 20.0000     "
		      "100 100.000 */\n"
		      "     0       0      80 80.0000 :<line 2>\n"
		      "    20 20.0000      20 20.0000 :<line 3>\n"
		      "                               :<line 5> /* walk total:     80 80.0000      "
		      "80 80.0000 */\n"
		      "    10 10.0000      80 80.0000 :<line 6>\n"
		      "    70 70.0000      70 70.0000 :<line 7>\n");
}

TEST(difference_marks_inserted_line_and_its_caller)
{
	cleanup(profile_destroy_p) struct profile *profile = create_script_profile(2);
	uint32_t caller = add_call(profile, 0, "serve", 2, 3);
	add_samples(profile, 0, add_call(profile, caller, "price", 5, 6), 3000, 1);
	add_samples(profile, 0, add_call(profile, caller, "price", 5, 7), 500, 1);
	add_samples(profile, 0, add_call(profile, 0, "removed", 15, 16), 200, 1);
	caller = add_call(profile, 0, "serve", 12, 13);
	add_samples(profile, 1, add_call(profile, caller, "price", 15, 16), 3030, 1);
	add_samples(profile, 1, add_call(profile, caller, "price", 15, 17), 1000, 1);
	add_samples(profile, 1, add_call(profile, caller, "price", 15, 18), 500, 1);
	check_listing(profile, false,
		      "    0.020         0   -100.0% --  :<no line in the second profile> /* "
		      "removed total:     0.020         0   -100.0% --  */\n"
		      "                                  :<line 12> /* serve total:     0.350     "
		      "0.453    +29.4% +   */\n"
		      "    0.350     0.453    +29.4% +   :<line 13>\n"
		      "                                  :<line 15> /* price total:     0.350     "
		      "0.453    +29.4% ++  */\n"
		      "    0.300     0.303     +1.0% ?   :<line 16>\n"
		      "        0     0.100       new ++? :<line 17>\n"
		      "    0.050     0.050     +0.0% ?   :<line 18>\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(default_margin_has_only_self_counts),
		cmocka_unit_test(inclusive_columns_count_recursion_once),
		cmocka_unit_test(difference_marks_inserted_line_and_its_caller),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
