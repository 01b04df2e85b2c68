/* Parsing and formatting of human-readable numbers, durations and sizes, and reading of clocks. */
#ifndef UNITS_H
#define UNITS_H
#include <stdint.h>
#include <time.h>

#define NSEC_PER_MSEC 1000000LL
#define NSEC_PER_SEC 1000000000LL

struct error;

/* Parse @text as a decimal or 0x-prefixed integer from 0 to @max. Returns 0 or -EINVAL. */
int units_parse_number(const char *text, uint64_t max, uint64_t *value, struct error *err);

/*
 * Parse a case-insensitive duration such as `30`, `1.5s`, `5m`, `1h30m`, `2 days`, `1w` or `250ms`.
 * A number without a unit is in seconds. Returns 0 or -EINVAL.
 */
int units_parse_duration(const char *text, int64_t *milliseconds, struct error *err);

/*
 * Like units_parse_duration(), for durations whose misinterpretation would delete data. Rejects a
 * number without a unit, and the unit `m` unless it follows hours. A month (`mo`) has 30 days and a
 * year 365.
 */
int units_parse_unambiguous_duration(const char *text, int64_t *milliseconds, struct error *err);

/*
 * Parse a case-insensitive size such as `4096`, `512k`, `1.5G`, `10 MB` or `2GiB`. All units are
 * powers of 1024. Returns 0 or -EINVAL.
 */
int units_parse_size(const char *text, uint64_t *bytes, struct error *err);

/* Format @bytes with a unit, such as `1.5 MB`, and return @text. */
const char *units_format_size(uint64_t bytes, char text[static 16]);

/* Return the current time of @clock in nanoseconds. */
static inline int64_t units_get_time_ns(clockid_t clock)
{
	struct timespec now = {};
	clock_gettime(clock, &now);
	return now.tv_sec * NSEC_PER_SEC + now.tv_nsec;
}

#endif
