/*
 * Logs and commands write the fields of a time in many orders, so this parser accepts each field
 * once, wherever it is. strptime() would need a format for each order, and reads month names in the
 * user's locale, whereas logs are in English.
 */
#include "libpp/model/time_fields.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define SPACES " \t\n\v\f\r"
#define SECONDS_PER_DAY 86400

static const char *const weekday_names[] = { "Sunday",	 "Monday", "Tuesday",  "Wednesday",
					     "Thursday", "Friday", "Saturday", nullptr };
static const char *const month_names[] = { "January",  "February", "March",  "April",	  "May",
					   "June",     "July",	   "August", "September", "October",
					   "November", "December", nullptr };

const char *time_fields_get_weekday_name(int weekday)
{
	return weekday_names[weekday - 1];
}

static bool consume_token(const char **cursor, const char *token)
{
	if (strncasecmp(*cursor, token, strlen(token)) != 0)
		return false;
	*cursor += strlen(token);
	return true;
}

/* Like consume_token(), but no letter may follow @word. */
static bool consume_word(const char **cursor, const char *word)
{
	return strspn(*cursor, LETTERS) == strspn(word, LETTERS) && consume_token(cursor, word);
}

/* Consume one of @names, or at least its first three letters. Returns its number from 1, or 0. */
static int consume_name(const char **cursor, const char *const *names)
{
	size_t length = strspn(*cursor, LETTERS);
	for (int i = 0; names[i] && length >= 3; i++) {
		if (strncasecmp(*cursor, names[i], length) == 0) {
			*cursor += length;
			return i + 1;
		}
	}
	return 0;
}

static bool parse_number(const char **cursor, int min_digits, int max_digits, int max, int *value)
{
	int digits = 0;
	for (*value = 0; digits < max_digits && isdigit((unsigned char)**cursor); digits++)
		*value = *value * 10 + *(*cursor)++ - '0';
	return digits >= min_digits && *value <= max;
}

static bool parse_year(const char **cursor, struct time_fields *fields)
{
	if (fields->has_year || strspn(*cursor, DIGITS) != 4)
		return false;
	fields->has_year = true;
	return parse_number(cursor, 4, 4, 9999, &fields->year);
}

/* Consume `am` or `pm`. Returns the hours that it adds, or -1 if there is neither. */
static int consume_meridiem(const char **cursor)
{
	const char *position = *cursor + strspn(*cursor, SPACES);
	/* Browsers and Java put a narrow no-break space here. */
	consume_token(&position, "\u202f");
	bool is_pm = consume_word(&position, "pm") || consume_word(&position, "p.m.");
	if (!is_pm && !consume_word(&position, "am") && !consume_word(&position, "a.m."))
		return -1;
	*cursor = position;
	return is_pm ? 12 : 0;
}

static bool parse_minute_and_second(const char **cursor, bool has_colons, int *minute, int *second)
{
	if (!parse_number(cursor, 2, 2, 59, minute))
		return false;
	if (has_colons ? !consume_token(cursor, ":") : !isdigit((unsigned char)**cursor))
		return true;
	if (!parse_number(cursor, 2, 2, 60, second))
		return false;
	if ((**cursor == '.' || **cursor == ',') && isdigit((unsigned char)(*cursor)[1]))
		*cursor += 1 + strspn(*cursor + 1, DIGITS);
	return true;
}

/* Parse `3am`, `3:10` or `03:10:05.25`; if @is_iso, also ISO 8601's `03`, `0310` and `031005`. */
static bool parse_time_of_day(const char **cursor, bool is_iso, struct time_fields *fields)
{
	int hour, minute = 0, second = 0;
	const char *start = *cursor;
	if (fields->has_time_of_day || !parse_number(cursor, 1, 2, 24, &hour))
		return false;
	bool is_compact = is_iso && *cursor - start == 2;
	bool has_colons = consume_token(cursor, ":");
	if ((has_colons || (is_compact && isdigit((unsigned char)**cursor))) &&
	    !parse_minute_and_second(cursor, has_colons, &minute, &second))
		return false;

	int added_hours = consume_meridiem(cursor);
	if (added_hours >= 0 ? hour < 1 || hour > 12 : !has_colons && !is_compact)
		return false;
	if (added_hours >= 0)
		hour = hour % 12 + added_hours;
	fields->has_time_of_day = true;
	fields->time_of_day = hour * 3600 + minute * 60 + second;
	return fields->time_of_day <= SECONDS_PER_DAY && !isdigit((unsigned char)**cursor);
}

/* Parse the time of day that may follow a date in ISO 8601. */
static bool parse_iso_time_of_day(const char **cursor, struct time_fields *fields)
{
	const char *position = *cursor;
	if (!consume_token(&position, "T"))
		consume_token(&position, "_");
	position += strspn(position, SPACES);
	if (!isdigit((unsigned char)*position))
		return true;
	*cursor = position;
	return parse_time_of_day(cursor, true, fields);
}

/* Parse `2027-01-09`, `2027/01/09` or `20270109`. */
static bool parse_year_first_date(const char **cursor, struct time_fields *fields)
{
	fields->has_year = parse_number(cursor, 4, 4, 9999, &fields->year);
	const char separator[] = { strchr("-/", **cursor) ? **cursor : 0, 0 };
	int min_digits = *separator ? 1 : 2;
	return consume_token(cursor, separator) &&
	       parse_number(cursor, min_digits, 2, 12, &fields->month) &&
	       consume_token(cursor, separator) &&
	       parse_number(cursor, min_digits, 2, 31, &fields->day) && fields->month &&
	       fields->day && parse_iso_time_of_day(cursor, fields);
}

/* Parse `09/Jan/2027:`, `09-Jan-2027`, or a numeric date such as `09/01/2027` or `9.1.`. */
static bool parse_year_last_date(const char **cursor, struct time_fields *fields)
{
	if (!parse_number(cursor, 1, 2, 31, &fields->day))
		return false;
	const char separator[] = { *(*cursor)++, 0 };
	fields->month = consume_name(cursor, month_names);
	if (!fields->month) {
		int first = fields->day, second;
		if (!parse_number(cursor, 1, 2, 31, &second))
			return false;
		fields->day = second > 12 ? second : first;
		fields->month = second > 12 ? first : second;
		fields->is_order_ambiguous = first <= 12 && second <= 12 && first != second;
	}
	if (consume_token(cursor, separator) && isdigit((unsigned char)**cursor)) {
		/* The year of `09/01/27` could also be its first number. */
		if (strspn(*cursor, DIGITS) == 2) {
			*cursor += 2;
			fields->is_order_ambiguous = true;
		} else if (!parse_year(cursor, fields)) {
			return false;
		}
		consume_token(cursor, ":");
	}
	return fields->day && fields->month && fields->month <= 12;
}

static bool parse_day(const char **cursor, struct time_fields *fields)
{
	if (fields->day || !parse_number(cursor, 1, 2, 31, &fields->day))
		return false;
	for (const char *const *suffix = (const char *[]){ "st", "nd", "rd", "th", NULL }; *suffix;
	     suffix++)
		if (consume_word(cursor, *suffix))
			break;
	return fields->day;
}

static bool parse_numeric_field(const char **cursor, struct time_fields *fields)
{
	size_t digit_count = strspn(*cursor, DIGITS);
	const char *next = *cursor + digit_count;
	bool has_date = fields->month || fields->day || fields->has_relative_day;
	if (digit_count >= 4)
		return has_date ? parse_year(cursor, fields)
				: parse_year_first_date(cursor, fields);
	if (*next == ':' || consume_meridiem(&next) >= 0)
		return parse_time_of_day(cursor, false, fields);
	if (!has_date && *next && strchr("/.-", *next))
		return parse_year_last_date(cursor, fields);
	return digit_count <= 2 && parse_day(cursor, fields);
}

static bool parse_utc_offset(const char **cursor, struct time_fields *fields)
{
	int sign = *(*cursor)++ == '+' ? 1 : -1;
	int hours, minutes = 0;
	if (fields->has_utc_offset || *fields->zone_name || !parse_number(cursor, 1, 2, 23, &hours))
		return false;
	if ((consume_token(cursor, ":") || isdigit((unsigned char)**cursor)) &&
	    !parse_number(cursor, 2, 2, 59, &minutes))
		return false;
	fields->has_utc_offset = true;
	fields->utc_offset = sign * (hours * 3600 + minutes * 60);
	return !isdigit((unsigned char)**cursor);
}

static bool parse_zone_name(const char **cursor, struct time_fields *fields)
{
	if (!fields->has_utc_offset && !*fields->zone_name &&
	    (consume_word(cursor, "Z") || consume_word(cursor, "UTC") ||
	     consume_word(cursor, "GMT"))) {
		if (**cursor == '+' || **cursor == '-')
			return parse_utc_offset(cursor, fields);
		fields->has_utc_offset = true;
		return true;
	}
	size_t length = strspn(*cursor, LETTERS);
	if (*fields->zone_name || length < 2 || length >= TIME_ZONE_NAME_SIZE)
		return false;
	snprintf(fields->zone_name, TIME_ZONE_NAME_SIZE, "%.*s", (int)length, *cursor);
	*cursor += length;
	fields->ends_with_zone_name = !**cursor;
	/* Go writes the zone's name after its offset. */
	return !fields->has_utc_offset || fields->ends_with_zone_name;
}

static bool parse_word_field(const char **cursor, struct time_fields *fields)
{
	bool has_date = fields->month || fields->has_relative_day;
	bool is_yesterday = !has_date && consume_token(cursor, "yesterday");
	if (is_yesterday || (!has_date && consume_token(cursor, "today"))) {
		fields->has_relative_day = true;
		fields->days_ago = is_yesterday;
		return parse_iso_time_of_day(cursor, fields);
	}
	if (!has_date && (fields->month = consume_name(cursor, month_names)))
		return true;
	if (has_date && !fields->has_time_of_day && consume_word(cursor, "at"))
		return parse_iso_time_of_day(cursor, fields) && fields->has_time_of_day;
	return (has_date || fields->has_time_of_day) && parse_zone_name(cursor, fields);
}

static bool parse_field(const char **cursor, struct time_fields *fields)
{
	if (isdigit((unsigned char)**cursor))
		return parse_numeric_field(cursor, fields);
	if (**cursor == '+' || **cursor == '-')
		return parse_utc_offset(cursor, fields);
	/* RFC 2822 and JavaScript end with the zone's name in parentheses. */
	if (**cursor == '(' && fields->has_utc_offset && strchr(*cursor, ')')) {
		*cursor = strchr(*cursor, ')') + 1;
		return true;
	}
	return consume_token(cursor, "@ ") || parse_word_field(cursor, fields);
}

bool time_fields_parse(const char *text, struct time_fields *fields)
{
	/* dmesg and web servers put a time in brackets. */
	const char *end = consume_token(&text, "[") ? "]" : "";
	*fields = (struct time_fields){ .weekday = consume_name(&text, weekday_names) };
	for (;;) {
		text += strspn(text, SPACES ",");
		if (strcmp(text, end) == 0)
			break;
		if (!parse_field(&text, fields))
			return false;
	}
	if (fields->month || fields->day)
		return fields->month && fields->day && !fields->has_relative_day;
	return !fields->has_year && !fields->weekday &&
	       (fields->has_relative_day || fields->has_time_of_day);
}
