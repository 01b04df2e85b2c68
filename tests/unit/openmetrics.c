/* Tests the series limits and the label values of the OpenMetrics format. */
#include "libpp/formats/openmetrics.h"

#include "tests/unit/profile_fixture.h"

/* Add @milliseconds in @state to the function @name of @service. */
static void add_time(struct profile *profile, const char *service, const char *name,
		     enum thread_state state, uint64_t milliseconds)
{
	const struct profile_image *image =
		profile_add_image(profile, &(struct image_info){ IMAGE_ELF, "/bin/app", "", "" });
	const struct profile_function function = { .image = image, .name = name, .raw_name = name };
	const struct profile_task task = { .application = image, .service = service };
	const struct profile_sample sample = {
		.count = milliseconds * 1000,
		.sample_count = 1,
		.node = add_frame(profile, 0, &function, 0),
		.task = profile_add_task(profile, &task)->id,
		.state = state,
	};
	assert_int_equal(profile_add_sample(profile, &sample, 1), 0);
}

static struct profile *create_wall_profile(void)
{
	struct profile *profile = create_profile(MEASURE_WALL, (double[]){ 60, 60 });
	profile->source_count = 1;
	return profile;
}

static const char *format_metrics(struct profile *profile, struct buffer *out)
{
	struct error err = {};
	finish_profile(profile);
	const struct report report = { &(struct report_options){}, .profile = profile };
	assert_int_equal(openmetrics_append_report(&report, out, &err), 0);
	return buffer_get_text(out);
}

static size_t count_occurrences(const char *text, const char *substring)
{
	size_t count = 0;
	for (; (text = strstr(text, substring)); text++)
		count++;
	return count;
}

TEST(test_series_beyond_the_limit_are_summed)
{
	cleanup(profile_destroy_p) struct profile *profile = create_wall_profile();
	cleanup(buffer_free) struct buffer out = {};
	for (enum thread_state state = 0; state < THREAD_STATE_COUNT; state++) {
		for (unsigned int i = 1; i <= 100; i++) {
			char name[16];
			snprintf(name, sizeof(name), "n%u", i);
			add_time(profile, name, name, state, state == STATE_SLEEP ? 1000 * i : i);
		}
	}
	const char *text = format_metrics(profile, &out);
	assert_int_equal(count_occurrences(text, "\nsysprofd_"), 456);
	static const char *const expected_lines[] = {
		"service_cpu_seconds{service=\"n51\"} 0.051000\n",
		"service_cpu_seconds{service=\"[other]\"} 1.275000\n",
		"service_wait_seconds{service=\"n81\",state=\"disk\"} 0.081000\n",
		"service_wait_seconds{service=\"[other]\",state=\"disk\"} 3.240000\n",
		"service_wait_seconds{service=\"[other]\",state=\"sleep\"} 3240.000000\n",
		"function=\"[other]\"} 1.275000\n",
		"function=\"[other]\",state=\"lock\"} 4.095000\n",
	};
	for (size_t i = 0; i < ARRAY_SIZE(expected_lines); i++)
		assert_int_equal(count_occurrences(text, expected_lines[i]), 1);
}

TEST(test_series_are_unique_and_distinct_from_the_remainder)
{
	cleanup(profile_destroy_p) struct profile *profile = create_wall_profile();
	cleanup(buffer_free) struct buffer out = {};
	add_time(profile, "[other]", "[other]", STATE_RUNNING, 1);
	add_time(profile, "a\n\"", "main", STATE_RUNNING, 10);
	add_time(profile, "a\\x0a\"", "main", STATE_RUNNING, 20);
	const char *text = format_metrics(profile, &out);
	assert_null(strstr(text, "[other]"));
	assert_non_null(strstr(text, "{service=\"\\\\x5bother]\"} 0.001000\n"));
	assert_non_null(strstr(text, "{service=\"a\\\\x0a\\\"\"} 0.030000\n"));
}

TEST(test_long_names_are_truncated_and_stay_distinct)
{
	cleanup(profile_destroy_p) struct profile *profile = create_wall_profile();
	cleanup(buffer_free) struct buffer out = {}, name = {};
	for (size_t i = 0; i < 2000; i++)
		buffer_printf(&name, "日");
	for (size_t i = 0; i < 2; i++) {
		buffer_add_u8(&name, 'x');
		add_time(profile, "service", buffer_get_text(&name), STATE_RUNNING, 1);
	}
	const char *text = format_metrics(profile, &out);
	assert_int_equal(count_occurrences(text, "日..."), 2);
	assert_int_equal(count_occurrences(text, "日"), 2 * (400 / strlen("日")));
}

TEST(test_profile_without_samples_has_only_the_time_range)
{
	cleanup(profile_destroy_p) struct profile *profile = create_wall_profile();
	cleanup(buffer_free) struct buffer out = {};
	const char *text = format_metrics(profile, &out);
	assert_int_equal(count_occurrences(text, "\nsysprofd_"), 2);
	assert_non_null(strstr(text, "\nsysprofd_recorded_seconds 60.000\n"));
	assert_string_equal(text + out.size - strlen("\n# EOF\n"), "\n# EOF\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_series_beyond_the_limit_are_summed),
		cmocka_unit_test(test_series_are_unique_and_distinct_from_the_remainder),
		cmocka_unit_test(test_long_names_are_truncated_and_stay_distinct),
		cmocka_unit_test(test_profile_without_samples_has_only_the_time_range),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
