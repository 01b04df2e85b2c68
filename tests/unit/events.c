/* Tests the parsing and encoding of events, including PMUs that the test machine may lack. */
#include <fcntl.h>

#include "daemon/supervisor/cpus.h"
#include "daemon/supervisor/events.h"
#include "daemon/supervisor/options.h"
#include "libutil/buffer.h"
#include "libutil/cleanup.h"
#include "libutil/error.h"
#include "tests/unit/test.h"

static struct error err;

TEST(test_oprofile_event_specs_are_parsed)
{
	struct event_spec spec;
	assert_int_equal(event_split_spec("CPU_CLK_UNHALTED:100000:0x01:0:1", &spec, &err), 0);
	assert_string_equal(spec.name, "CPU_CLK_UNHALTED");
	assert_true(spec.count == 100000 && spec.unit_mask == 1 && !spec.includes_kernel &&
		    spec.includes_user);
	assert_int_equal(event_split_spec("sched:sched_switch:5", &spec, &err), 0);
	assert_string_equal(spec.name, "sched:sched_switch");
	assert_int_equal(event_split_spec("br_inst_retired:5000:near_call", &spec, &err), 0);
	assert_string_equal(spec.mask_name, "near_call");

	static const char *const invalid_specs[] = { "",	":5",	     "a:0",
						     "a:5:0:2", "a:5:0:0:0", "a:5:0:1:1:1" };
	for (size_t i = 0; i < ARRAY_SIZE(invalid_specs); i++)
		assert_int_equal(event_split_spec(invalid_specs[i], &spec, &err), -EINVAL);
}

/* The expected codes are from Intel's manual for Skylake, the PMU that main() forces in libpfm4. */
TEST(test_model_specific_events_use_libpfm)
{
	struct event event;
	struct perf_event_attr attr = {};
	assert_int_equal(event_parse_spec("br_inst_retired:5000:near_call:0:1", 99, &event, &err),
			 0);
	assert_true(event_encode_attr(&event, 0, &attr));
	assert_int_equal(attr.type, PERF_TYPE_RAW);
	assert_int_equal(attr.config & 0xffff, 0x02c4);
	assert_true(attr.sample_period == 5000 && attr.exclude_kernel && !attr.exclude_user);

	assert_int_equal(event_parse_spec("br_inst_retired:5000:0x08", 99, &event, &err), 0);
	assert_int_equal(event.encodings[0].config & 0xffff, 0x08c4);
	assert_int_equal(event_parse_spec("CPU_CLK_UNHALTED:100000", 99, &event, &err), 0);
	assert_int_equal(event.encodings[0].config & 0xff, 0x3c);
	assert_int_equal(event_parse_spec("br_inst_retired:5000:nonsense", 99, &event, &err),
			 -EINVAL);
}

TEST(test_hybrid_cpu_cores_use_matching_pmu)
{
	char pmus[4096];
	snprintf(pmus, sizeof(pmus), "%s/tests/unit/hybrid-pmus", getenv("SRCDIR"));
	struct event generic, model;
	assert_int_equal(event_parse_spec("instructions", 99, &generic, &err), 0);
	assert_int_equal(event_parse_spec("br_inst_retired", 99, &model, &err), 0);

	struct perf_event_attr attr;
	assert_true(event_encode_attr(&generic, cpus_get_hybrid_pmu(pmus, 11), &attr));
	assert_int_equal(attr.config, 4ULL << 32 | PERF_COUNT_HW_INSTRUCTIONS);
	assert_true(event_encode_attr(&generic, cpus_get_hybrid_pmu(pmus, 12), &attr));
	assert_int_equal(attr.config, 10ULL << 32 | PERF_COUNT_HW_INSTRUCTIONS);
	assert_true(event_encode_attr(&model, cpus_get_hybrid_pmu(pmus, 0), &attr));
	assert_false(event_encode_attr(&model, cpus_get_hybrid_pmu(pmus, 19), &attr));
}

TEST(test_rate_advice_names_option_per_event)
{
	static const char *const specs[] = { "cpu-clock", "page-faults", "task-clock:20000" };
	static const char *const expected[] = { "a lower --frequency",
						"a count above 1 in --event page-faults:COUNT",
						"a count above 20000 in --event task-clock:COUNT" };
	struct event events[ARRAY_SIZE(specs)];
	for (size_t i = 0; i < ARRAY_SIZE(specs); i++) {
		cleanup(buffer_free) struct buffer advice = {};
		assert_int_equal(event_parse_spec(specs[i], 99, &events[i], &err), 0);
		events_format_rate_advice(&events[i], 1, &advice);
		assert_string_equal(buffer_get_text(&advice), expected[i]);
	}
	cleanup(buffer_free) struct buffer advice = {};
	events_format_rate_advice(events, 2, &advice);
	assert_string_equal(buffer_get_text(&advice),
			    "a lower --frequency or a count above 1 in --event page-faults:COUNT");
}

TEST(test_sparse_cpu_list_is_parsed)
{
	struct cpu_list list;
	assert_true(cpus_parse_list("0,2-3,70\n", &list));
	assert_true(list.bits[0] == 0xd && cpus_is_in_list(&list, 70));
	assert_false(cpus_parse_list("0-99999", &list));
}

TEST(test_config_parser_accepts_syntax_variants)
{
	static const char text[] = "\xef\xbb\xbf# settings\r\n\r\n  Frequency=199  # odd\r\n"
				   "--event cpu-clock, faults:10\r\nNO_CALLGRAPH = Yes\r\n"
				   "session-dir = \"/a #b\"\r\nno-bpf = off";
	cleanup(options_free) struct options options = {};
	assert_int_equal(options_parse_config(&options, "f", text, strlen(text), &err), 0);
	assert_true(options.frequency == 199 && options.no_callgraph && !options.no_bpf);
	assert_string_equal(options.events.items[1], "faults:10");
	assert_string_equal(options.session_dir, "/a #b");

	assert_int_equal(options_parse_config(&options, "f", "\nfrequncy=1", 11, &err), -EINVAL);
	assert_non_null(strstr(err.message, "f:2: there is no setting 'frequncy'"));
}

int main(void)
{
	setenv("LIBPFM_FORCE_PMU", "skl", 1);
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_oprofile_event_specs_are_parsed),
		cmocka_unit_test(test_model_specific_events_use_libpfm),
		cmocka_unit_test(test_hybrid_cpu_cores_use_matching_pmu),
		cmocka_unit_test(test_rate_advice_names_option_per_event),
		cmocka_unit_test(test_sparse_cpu_list_is_parsed),
		cmocka_unit_test(test_config_parser_accepts_syntax_variants),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
