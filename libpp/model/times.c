#include "libpp/model/times.h"

#include <ctype.h>
#include <stdio.h>

#include "libpp/model/time_fields.h"
#include "libutil/array.h"
#include "libutil/error.h"
#include "libutil/units.h"

#define SECONDS_PER_DAY 86400
#define HALF_YEAR_SECONDS (183 * SECONDS_PER_DAY)
#define YEAR_10000 253402300800LL
/* The longest interval between two leap years. */
#define LEAP_YEAR_INTERVAL_MAX 8
#define TEXT_SIZE_MAX 128
#define AMBIGUOUS_ZONE INT16_MAX

/* Abbreviations from the IANA time zone database, with their offsets in minutes. */
static const struct zone {
	const char *name;
	int16_t offset_minutes;
} zones[] = {
	{ "UT", 0 },
	{ "WET", 0 },
	{ "WEST", 60 },
	{ "BST", 60 },
	{ "CET", 60 },
	{ "CEST", 120 },
	{ "EET", 120 },
	{ "EEST", 180 },
	{ "MSK", 180 },
	{ "SAST", 120 },
	{ "PKT", 300 },
	{ "HKT", 480 },
	{ "JST", 540 },
	{ "KST", 540 },
	{ "AWST", 480 },
	{ "ACST", 570 },
	{ "ACDT", 630 },
	{ "AEST", 600 },
	{ "AEDT", 660 },
	{ "NZST", 720 },
	{ "NZDT", 780 },
	{ "EST", -300 },
	{ "EDT", -240 },
	{ "MST", -420 },
	{ "MDT", -360 },
	{ "PDT", -420 },
	{ "AKST", -540 },
	{ "AKDT", -480 },
	{ "HST", -600 },
	/* America, China and Cuba; India, Ireland and Israel; America and the Philippines. */
	{ "CST", AMBIGUOUS_ZONE },
	{ "CDT", AMBIGUOUS_ZONE },
	{ "IST", AMBIGUOUS_ZONE },
	{ "PST", AMBIGUOUS_ZONE },
};

/* A wall time is a local date and time, converted to seconds as if it were UTC. */
int64_t times_get_utc_offset(int64_t time)
{
	struct tm fields;
	time_t timestamp = time;
	return localtime_r(&timestamp, &fields) ? fields.tm_gmtoff : 0;
}

/*
 * Store the timestamps whose local time is @wall_time in @times, earliest first. Returns their
 * number, from 0 to 2.
 */
static int find_local_timestamps(int64_t wall_time, int64_t times[2])
{
	int64_t offsets[] = { times_get_utc_offset(wall_time - SECONDS_PER_DAY),
			      times_get_utc_offset(wall_time + SECONDS_PER_DAY) };
	int count = 0;
	for (int i = 0; i < (offsets[0] == offsets[1] ? 1 : 2); i++)
		if (times_get_utc_offset(wall_time - offsets[i]) == offsets[i])
			times[count++] = wall_time - offsets[i];
	return count;
}

static int64_t get_wall_time(int64_t time)
{
	return time + times_get_utc_offset(time);
}

/* Return the earliest timestamp whose local time is at least @wall_time. */
static int64_t find_first_local_timestamp(int64_t wall_time)
{
	int64_t times[2];
	if (find_local_timestamps(wall_time, times))
		return times[0];
	int64_t first = wall_time - SECONDS_PER_DAY + 1;
	return first + bisect(i, 2 * SECONDS_PER_DAY - 1, get_wall_time(first + i) < wall_time);
}

static const struct zone *find_zone(const char *name)
{
	for (const struct zone *zone = zones; zone < zones + ARRAY_SIZE(zones); zone++)
		if (strcmp(zone->name, name) == 0)
			return zone;
	return NULL;
}

/* Find the offset for which the local zone has the abbreviation @name in the year around @time. */
static bool find_local_zone(const char *name, int64_t time, int64_t *offset)
{
	static const int days[] = { 0, -1, 1, -91, 91, -183, 183 };
	for (size_t i = 0; i < ARRAY_SIZE(days); i++) {
		struct tm fields;
		time_t timestamp = time + days[i] * SECONDS_PER_DAY;
		if (localtime_r(&timestamp, &fields) && strcmp(fields.tm_zone, name) == 0) {
			*offset = fields.tm_gmtoff;
			return true;
		}
	}
	return false;
}

/* Return the wall time at the start of the date of @fields in @year, or INT64_MIN if there is none.
 */
static int64_t get_midnight(const struct time_fields *fields, int year)
{
	struct tm date = { .tm_year = year - 1900,
			   .tm_mon = fields->month - 1,
			   .tm_mday = fields->day };
	int64_t midnight = timegm(&date);
	/* timegm() normalizes a date such as 30 February. */
	return date.tm_mday == fields->day ? midnight : INT64_MIN;
}

/* Replace the zone name of @fields with its offset. Returns 0 or -EINVAL. */
static int resolve_zone(const char *text, struct time_fields *fields, int64_t now,
			struct error *err)
{
	const char *name = fields->zone_name;
	if (!*name || fields->has_utc_offset)
		return 0;
	int64_t midnight = fields->has_year ? get_midnight(fields, fields->year) : INT64_MIN;
	fields->has_utc_offset = true;
	if (find_local_zone(name, midnight == INT64_MIN ? now : midnight, &fields->utc_offset))
		return 0;
	const struct zone *zone = find_zone(name);
	if (!zone || zone->offset_minutes == AMBIGUOUS_ZONE)
		return error_set(
			err, EINVAL,
			"'%s': the time zone %s is %s; replace it with an offset such as +05:30",
			text, name,
			zone ? "ambiguous, as several zones have that name" : "unknown");
	fields->utc_offset = zone->offset_minutes * 60;
	return 0;
}

/* Return the wall time at the start of the day of @now, in the zone of @fields. */
static int64_t get_today(const struct time_fields *fields, int64_t now)
{
	int64_t offset = fields->has_utc_offset ? fields->utc_offset : times_get_utc_offset(now);
	return times_round_down(now + offset, SECONDS_PER_DAY);
}

/* Return the timestamp of the time of day in @fields, on the day that starts at @midnight. */
static int64_t get_timestamp(const struct time_fields *fields, int64_t midnight)
{
	int64_t wall_time = midnight + fields->time_of_day;
	return fields->has_utc_offset ? wall_time - fields->utc_offset
				      : find_first_local_timestamp(wall_time);
}

/*
 * Return the latest occurrence of the time of day in @fields up to @now. If that is before @since,
 * return the first occurrence at or after @since.
 */
static int64_t resolve_time_of_day(const struct time_fields *fields, int64_t now, int64_t since)
{
	int64_t latest = INT64_MIN;
	for (int days = -2; days <= 2; days++) {
		int64_t wall_time =
			get_today(fields, now) + days * SECONDS_PER_DAY + fields->time_of_day;
		int64_t times[2] = { wall_time - fields->utc_offset };
		int count = fields->has_utc_offset ? 1 : find_local_timestamps(wall_time, times);
		if (!count)
			times[count++] = find_first_local_timestamp(wall_time);
		for (int i = 0; i < count; i++)
			if (times[i] <= now || latest < since)
				latest = times[i];
	}
	return latest;
}

/*
 * Return get_midnight() for the latest year in which the date of @fields is at most tomorrow, which
 * allows for logs from another zone. The end of a range may also follow soon after @since.
 */
static int64_t resolve_year(const struct time_fields *fields, int64_t now, int64_t since)
{
	struct tm date;
	time_t today = get_today(fields, now);
	gmtime_r(&today, &date);
	for (int years = 1; years >= -LEAP_YEAR_INTERVAL_MAX; years--) {
		int64_t midnight = get_midnight(fields, date.tm_year + 1900 + years);
		if (midnight == INT64_MIN)
			continue;
		if (midnight <= today + SECONDS_PER_DAY ||
		    (since <= midnight && midnight - HALF_YEAR_SECONDS < since))
			return midnight;
	}
	return INT64_MIN;
}

static int resolve_date(const char *text, const struct time_fields *fields, int64_t now,
			int64_t since, int64_t *time, struct error *err)
{
	if (fields->is_order_ambiguous)
		return error_set(
			err, EINVAL,
			"'%s' is ambiguous, because countries order the day, the month and "
			"the year differently; write the date as YYYY-MM-DD",
			text);
	int64_t midnight = fields->has_year ? get_midnight(fields, fields->year)
					    : resolve_year(fields, now, since);
	if (midnight == INT64_MIN)
		return error_set(err, EINVAL, "'%s' is not a time: month %d has no day %d", text,
				 fields->month, fields->day);
	struct tm date;
	gmtime_r(&(time_t){ midnight }, &date);
	if (fields->weekday && fields->weekday != date.tm_wday + 1)
		return error_set(err, EINVAL, "'%s' is not a time: %04d-%02d-%02d is a %s", text,
				 date.tm_year + 1900, fields->month, fields->day,
				 time_fields_get_weekday_name(date.tm_wday + 1));
	*time = get_timestamp(fields, midnight);
	return 0;
}

static int resolve_fields(const char *text, struct time_fields *fields, int64_t now, int64_t since,
			  int64_t *time, struct error *err)
{
	int ret = resolve_zone(text, fields, now, err);
	if (ret < 0)
		return ret;
	if (fields->month)
		return resolve_date(text, fields, now, since, time, err);
	if (fields->has_relative_day)
		*time = get_timestamp(fields,
				      get_today(fields, now) - fields->days_ago * SECONDS_PER_DAY);
	else
		*time = resolve_time_of_day(fields, now, since);
	return 0;
}

/* Parse `now`, `-15m`, `15m ago` or `@epoch`. */
static bool parse_relative_or_epoch(const char *text, int64_t now, int64_t *time)
{
	size_t length = strlen(text);
	bool is_ago = length > 3 && strcasecmp(text + length - 3, "ago") == 0;
	if (is_ago || *text == '-') {
		char duration[TEXT_SIZE_MAX];
		snprintf(duration, sizeof(duration), "%.*s", (int)(is_ago ? length - 3 : length),
			 text + !is_ago);
		int64_t milliseconds;
		if (units_parse_duration(duration, &milliseconds, NULL) < 0)
			return false;
		*time = now - milliseconds / 1000;
		return true;
	}
	if (*text == '@') {
		char *end;
		*time = strtoll(text + 1, &end, 10);
		end += *end == '.' ? 1 + strspn(end + 1, "0123456789") : 0;
		return isdigit((unsigned char)text[1]) && !*end && *time < YEAR_10000;
	}
	*time = now;
	return strcasecmp(text, "now") == 0;
}

/* Copy @text to @trimmed without the spaces around it. Returns false if it is too long. */
static bool trim_spaces(const char *text, char trimmed[static TEXT_SIZE_MAX])
{
	while (isspace((unsigned char)*text))
		text++;
	size_t length = strlen(text);
	while (length && isspace((unsigned char)text[length - 1]))
		length--;
	snprintf(trimmed, TEXT_SIZE_MAX, "%.*s", (int)MIN(length, TEXT_SIZE_MAX), text);
	return length < TEXT_SIZE_MAX;
}

bool times_is_well_formed(const char *text, int64_t now)
{
	char trimmed[TEXT_SIZE_MAX];
	struct time_fields fields;
	int64_t unused;
	if (!trim_spaces(text, trimmed))
		return false;
	if (parse_relative_or_epoch(trimmed, now, &unused))
		return true;
	return time_fields_parse(trimmed, &fields) &&
	       (!fields.ends_with_zone_name || find_zone(fields.zone_name) ||
		strcmp(fields.zone_name, "UTC") == 0 ||
		find_local_zone(fields.zone_name, now, &unused));
}

int times_parse_end(const char *text, int64_t now, int64_t since, int64_t *time, struct error *err)
{
	char trimmed[TEXT_SIZE_MAX];
	struct time_fields fields;
	int64_t parsed;
	bool fits = trim_spaces(text, trimmed);
	if (fits && parse_relative_or_epoch(trimmed, now, &parsed)) {
		*time = parsed;
		return 0;
	}
	if (fits && time_fields_parse(trimmed, &fields))
		return resolve_fields(trimmed, &fields, now, since, time, err);
	return error_set(
		err, EINVAL,
		"'%.80s' is not a time; expected a form such as 03:10, 3am, 2027-01-02, "
		"Jan 2 03:10:05, 2027-01-02T03:10:00+01:00, @1798859400, -15m or yesterday",
		text);
}

int times_parse(const char *text, int64_t now, int64_t *time, struct error *err)
{
	return times_parse_end(text, now, INT64_MIN, time, err);
}
