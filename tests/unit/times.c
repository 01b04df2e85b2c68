/* Tests the times that `since:` and `until:` accept, in a zone with daylight saving time. */
#include <stdio.h>
#include <time.h>

#include "libpp/model/times.h"
#include "libpp/query/spec.h"
#include "libutil/cleanup.h"
#include "libutil/error.h"
#include "tests/unit/test.h"

/* Saturday 2027-01-09 03:10:00 UTC, which is 04:10 in CET. */
#define EXAMPLE 1799464200LL
#define HOUR 3600LL
#define DAY (24 * HOUR)
#define NOW (EXAMPLE + 16 * HOUR)
#define CENTRAL_EUROPE "CET-1CEST,M3.5.0,M10.5.0/3"
#define TRIAL_COUNT 2000

static void set_zone(const char *zone)
{
	setenv("TZ", zone, 1);
	tzset();
}

/* Parse @text as a shell would pass it without quotes. */
static int parse_unquoted(const char *text, struct specs *specs, struct error *err)
{
	autofree char *copy = strdup(text);
	const char *words[16];
	size_t count = 0;
	for (char *state, *word = strtok_r(copy, " ", &state); word;
	     word = strtok_r(NULL, " ", &state))
		words[count++] = word;
	return specs_parse(words, count, NOW, specs, err);
}

static void assert_time(const char *text, int64_t expected)
{
	struct error err = {};
	int64_t time;
	if (times_parse(text, NOW, &time, &err) < 0)
		fail_msg("%s", err.message);
	if (time != expected)
		fail_msg("'%s' is off by %lld s", text, (long long)(time - expected));

	char arguments[256];
	snprintf(arguments, sizeof(arguments), "since:%s java", text);
	cleanup(specs_free) struct specs specs = {};
	if (parse_unquoted(arguments, &specs, &err) < 0)
		fail_msg("%s: %s", arguments, err.message);
	assert_int_equal(specs.entries[0].since, expected);
	assert_int_equal(specs.entries[0].tags[TAG_UNTAGGED].values.entries.count, 1);
}

static void assert_rejected(const char *text, const char *expected)
{
	struct error err = {};
	assert_int_equal(times_parse(text, NOW, &(int64_t){}, &err), -EINVAL);
	if (!strstr(err.message, expected))
		fail_msg("'%s' gave: %s", text, err.message);
}

TEST(test_forms_of_logs_and_commands)
{
	static const char *const texts[] = {
		"4:10am",
		"4:10 AM",
		"04:10:00\u202fa.m.",
		"today at 4:10",
		"3:10 UTC",
		"Jan 09 04:10:00",
		"Jan  9 04:10:00.123456",
		"Sat 2027-01-09 03:10:00 UTC",
		"Sat 2027-01-09 04:10:00 CET",
		"Sat Jan  9 03:10:00 UTC 2027",
		"Sat Jan  9 12:10:00 PM JST 2027",
		"Fri 08 Jan 2027 10:10:00 PM EST",
		"Sat  9 Jan 03:10:00 GMT 2027",
		"Sat Jan  9 00:10:00 -03 2027",
		"[Sat Jan  9 04:10:00 2027]",
		"[09/Jan/2027:03:10:00 +0000]",
		"2027/01/09 04:10:00",
		"Sat, 09 Jan 2027 08:40:00 +0530",
		"Fri, 8 Jan 2027 22:10:00 -0500 (EST)",
		"Sat Jan 9 04:10:00 2027 +0100",
		"Sat Jan 09 2027 04:10:00 GMT+0100 (Central European Standard Time)",
		"2027-01-09 03:10:00.5 +0000 UTC",
		"09-Jan-2027 04:10:00.123",
		"January 9th, 2027 4:10 am",
		"Jan 9, 2027 @ 04:10:00.000",
		"2027-01-09 04:10:00,250",
		"20270109T031000Z",
		"2027-01-09_0410",
		"2027-01-09T05:10+02:00",
		"16 hours ago",
	};
	set_zone(CENTRAL_EUROPE);
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		assert_time(texts[i], EXAMPLE);

	int64_t midnight = EXAMPLE - 4 * HOUR - 600;
	assert_time("3am", midnight + 3 * HOUR);
	assert_time("12am", midnight);
	assert_time("12pm", midnight + 12 * HOUR);
	assert_time("11 pm", midnight - HOUR);
	assert_time("yesterday 3pm", midnight - 9 * HOUR);
	assert_time("yesterday 11pm", midnight - HOUR);
	assert_time("Jan 9", midnight);
	assert_time("Dec 31", midnight - 9 * DAY);
	assert_time("31/12/2026", midnight - 9 * DAY);
	assert_time("12/31/2026", midnight - 9 * DAY);
	assert_time("Feb 29 00:00 UTC", 1709164800);
}

TEST(test_local_zone_decides_its_own_abbreviations)
{
	set_zone(CENTRAL_EUROPE);
	assert_time("Sun Oct 25 02:30:00 CEST 2026", 1792888200);
	assert_time("Sun Oct 25 02:30:00 CET 2026", 1792888200 + HOUR);
	assert_rejected("08:40 IST", "IST is ambiguous");
	set_zone("IST-5:30");
	assert_time("08:40 IST", EXAMPLE);
}

TEST(test_invalid_times_are_rejected_with_the_reason)
{
	set_zone(CENTRAL_EUROPE);
	assert_rejected("09/01/2027", "is ambiguous");
	assert_rejected("9.1.2027 03:10", "is ambiguous");
	assert_rejected("13/01/27", "is ambiguous");
	assert_rejected("Jan 9 03:10 XYZ", "XYZ is unknown");
	assert_rejected("Fri 2027-01-09", "2027-01-09 is a Saturday");
	assert_rejected("Feb 30", "month 2 has no day 30");
	static const char *const malformed[] = {
		"",	    "3",	   "13pm",	  "0am",    "Jan",	   "Sat 03:10",
		"Jan 2027", "03:10 04:10", "03:10 2027",  "[03:10", "2027-13-01",  "03:100",
		"24:01",    "13/13/2027",  "today Jan 9", "UTC",    "2027-01-09T", "9 Jan 10",
	};
	for (size_t i = 0; i < ARRAY_SIZE(malformed); i++)
		assert_rejected(malformed[i], "is not a time");
}

TEST(test_unquoted_range_keeps_the_other_arguments)
{
	set_zone(CENTRAL_EUROPE);
	cleanup(specs_free) struct specs specs = {};
	struct error err = {};
	assert_int_equal(parse_unquoted("since:Jan 9 04:10 west until:Jan 12 R may", &specs, &err),
			 0);
	assert_int_equal(specs.entries[0].since, EXAMPLE);
	assert_int_equal(specs.entries[0].until, EXAMPLE - 4 * HOUR - 600 + 3 * DAY);
	assert_int_equal(specs.entries[0].tags[TAG_UNTAGGED].values.entries.count, 3);
	specs_free(&specs);
	assert_int_equal(parse_unquoted("since:Jan 9 until:Jan 8", &specs, &err), -EINVAL);
}

/* Each time that strftime() formats with its zone must be parsed as itself. */
TEST(test_formatted_times_round_trip)
{
	static const char *const zones[] = { CENTRAL_EUROPE, "CST6CDT,M3.2.0,M11.1.0", "UTC0",
					     "<+0545>-5:45", "AEST-10AEDT,M10.1.0,M4.1.0/3" };
	static const char *const formats[] = {
		"%a %b %e %H:%M:%S %Z %Y",     "%a %d %b %Y %I:%M:%S %p %Z",
		"%a %Y-%m-%d %H:%M:%S %Z",     "[%d/%b/%Y:%H:%M:%S %z]",
		"%a, %d %b %Y %H:%M:%S %z",    "%b %d %H:%M:%S %z",
		"%A, %B %e, %Y %l:%M:%S%P %z", "%Y%m%dT%H%M%S%z",
	};
	unsigned short seed[3] = { 1, 2, 3 };
	for (int trial = 0; trial < TRIAL_COUNT; trial++) {
		set_zone(zones[nrand48(seed) % ARRAY_SIZE(zones)]);
		time_t time = NOW - nrand48(seed) % (360 * DAY);
		struct tm fields;
		char text[128];
		strftime(text, sizeof(text), formats[nrand48(seed) % ARRAY_SIZE(formats)],
			 localtime_r(&time, &fields));
		assert_time(text, time);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_forms_of_logs_and_commands),
		cmocka_unit_test(test_local_zone_decides_its_own_abbreviations),
		cmocka_unit_test(test_invalid_times_are_rejected_with_the_reason),
		cmocka_unit_test(test_unquoted_range_keeps_the_other_arguments),
		cmocka_unit_test(test_formatted_times_round_trip),
	};
	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
