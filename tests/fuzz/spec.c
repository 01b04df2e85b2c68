/* Fuzzes profile specifications and their timestamps. The input has one argument per line. */
#include "libpp/query/spec.h"
#include "libpp/model/times.h"
#include "libpp/query/select.h"
#include "libutil/cleanup.h"
#include "libutil/error.h"
#include "tests/fuzz/fuzz.h"

#define NOW 1792893000

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	static const char *const seeds[] = {
		"since:2026-10-25T02:30:00+01:00\nuntil:03:15\ncpu:0,1",
		"/lib/*\n{\nsince:-2h\n}\n{\nsince:yesterday\n03:10\n}",
		"{\nstate:running\n}\n{\nstate:Lock,cpu-quota,all\n}",
		"symbol:f(int, int),g\\,h\ncgroup:/a/b/\nuntil:@1792893000",
		"since:Sat\nOct\n24\n03:10:00\nAM\nCEST\n2026\npid:1\nuntil:3pm",
		"since:[24/Oct/2026:03:10:00 +0000]\nuntil:Sat, 24 Oct 2026 04:00 -0500 (EST)",
		"since:13/10/2026\nuntil:Oct 24th at 3 p.m.\nservice:a\ncontainer:3f2a\nscript:*",
	};
	setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
	for (size_t i = 0; i < ARRAY_SIZE(seeds); i++)
		add(seeds[i], strlen(seeds[i]));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	autofree char *text = strndup(size ? (const char *)data : "", size);
	const char *arguments[16];
	size_t argument_count = 0;
	for (char *remaining = text; remaining && argument_count < ARRAY_SIZE(arguments);)
		arguments[argument_count++] = strsep(&remaining, "\n");

	struct error err = {};
	cleanup(specs_free) struct specs specs = {};
	if (specs_parse(arguments, argument_count, NOW, &specs, &err) < 0) {
		fuzz_require(err.code == EINVAL && *err.message);
		return 0;
	}
	const struct spec *spec = &specs.entries[0];
	fuzz_require(spec->since < spec->until);
	fuzz_require(spec_has_tag(spec, TAG_CGROUP) ||
		     !select_matches_text(spec, TAG_CGROUP, "/a/b/c"));

	enum profile_measure measure = MEASURE_CPU;
	fuzz_require(specs_resolve_measure(&specs, &measure, &err) == 0);
	fuzz_require(!spec_has_tag(spec, TAG_STATE) || measure == MEASURE_WALL);
	fuzz_require(select_accepts_waits(spec) || select_accepts_state(spec, STATE_RUNNING));

	/*
	 * Any timestamp in the last year must survive formatting and parsing, even at a DST change.
	 */
	int64_t time = NOW - (int64_t)((uint64_t)spec->since * 7919 % (366 * 86400)), parsed;
	char formatted[TIME_TEXT_SIZE];
	fuzz_require(times_parse(time_format_timestamp(time, formatted), NOW, &parsed, &err) == 0);
	fuzz_require(parsed == time);
	/* A time of day without a date must resolve to its most recent occurrence. */
	formatted[strlen("2026-10-25 02:30:00")] = 0;
	fuzz_require(times_parse(formatted + strlen("2026-10-25 "), time + 60, &parsed, &err) == 0);
	fuzz_require(parsed == time);
	return 0;
}
