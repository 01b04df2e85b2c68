/* Parsing of user-entered times, and time zone helpers. All times are in Unix seconds. */
#ifndef TIMES_H
#define TIMES_H
#include <stdint.h>

#include "libutil/time_format.h"

struct error;

/*
 * Parse @text into *@time. The accepted forms are `03:10` and `3am` (their latest occurrence up to
 * @now), `@epoch`, `-15m`, `15m ago`, `now`, and a date with an optional time of day. A date is
 * `today`, `yesterday`, ISO 8601, or as logs write it: `Jan 09`, `Sat, 09 Jan 2027`, `09/Jan/2027`.
 * A time without a zone is local. With a date, a local time that occurs twice means the first
 * occurrence, and a nonexistent one means the moment of the zone transition. Returns 0, or -EINVAL
 * if @text is malformed or ambiguous.
 */
int times_parse(const char *text, int64_t now, int64_t *time, struct error *err);

/*
 * Like times_parse(), for the end of a range that starts at @since. If the latest occurrence of a
 * time of day such as `03:15` is before @since, the next occurrence is used.
 */
int times_parse_end(const char *text, int64_t now, int64_t since, int64_t *time, struct error *err);

/*
 * Return whether @text has the syntax of a time, and does not end with a word that is no known
 * zone. times_parse() may still reject it, for example as ambiguous.
 */
bool times_is_well_formed(const char *text, int64_t now);

/* Return the offset of local time from UTC at @time, in seconds east. */
int64_t times_get_utc_offset(int64_t time);

/* Round @time down to a multiple of @step. */
static inline int64_t times_round_down(int64_t time, int64_t step)
{
	return time - ((time % step) + step) % step;
}

#endif
