#include "libutil/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "libutil/array.h"
#include "libutil/error.h"

#define DIGITS "0123456789"
#define QUANTITY_MAX 1e15
#define UNIT_NAME_SIZE 16
#define HOUR_SPELLINGS " h hr hrs hour hours "

struct unit {
	const char *spellings; /* each delimited by spaces */
	double factor;
};

static const struct unit duration_units[] = {
	{ " ms msec ", 1 },
	{ "  s sec secs second seconds ", 1e3 },
	{ " m min mins minute minutes ", 60e3 },
	{ HOUR_SPELLINGS, 3600e3 },
	{ " d day days ", 86400e3 },
	{ " w wk wks week weeks ", 7 * 86400e3 },
	{ " mo mon month months ", 30 * 86400e3 },
	{ " y yr yrs year years ", 365 * 86400e3 },
	{},
};

static const struct unit size_units[] = {
	{ "  b bytes ", 1 },	  { " k kb kib ", 0x1p10 }, { " m mb mib ", 0x1p20 },
	{ " g gb gib ", 0x1p30 }, { " t tb tib ", 0x1p40 }, {},
};

int units_parse_number(const char *text, uint64_t max, uint64_t *value, struct error *err)
{
	char *end;
	errno = 0;
	uint64_t number = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
	if (!isdigit((unsigned char)*text) || *end || errno || number > max)
		return error_set(err, EINVAL, "'%s' is not an integer from 0 to %" PRIu64, text,
				 max);
	*value = number;
	return 0;
}

/*
 * Parse one number and its unit, and advance *@text past them. @unit_name receives the unit as it
 * was spelled, between spaces. Returns a negative value if the input is malformed.
 */
static double parse_quantity(const char **text, const struct unit *units,
			     char unit_name[static UNIT_NAME_SIZE])
{
	/*
	 * strtod() would accept signs, hex and exponents, and its decimal point depends on the
	 * locale.
	 */
	const char *position = *text + strspn(*text, " \t");
	double number = 0, scale = 1;
	if (!isdigit((unsigned char)position[*position == '.']))
		return -1;
	for (; isdigit((unsigned char)*position); position++)
		number = number * 10 + (*position - '0');
	if (*position == '.')
		for (position++; isdigit((unsigned char)*position); position++)
			number += (*position - '0') * (scale /= 10);

	position += strspn(position, " \t");
	int length = strcspn(position, DIGITS " \t");
	if (snprintf(unit_name, UNIT_NAME_SIZE, " %.*s ", length, position) >= UNIT_NAME_SIZE)
		return -1;
	*text = position + length + strspn(position + length, " \t");
	for (; units->spellings; units++)
		if (strcasestr(units->spellings, unit_name))
			return number * units->factor;
	return -1;
}

struct duration {
	int64_t milliseconds;
	bool lacks_unit;
	bool may_be_months; /* the unit `m` occurs other than directly after hours */
};

static bool parse_duration(const char *text, struct duration *duration)
{
	double total = 0;
	bool follows_hours = false;
	const char *remaining = text;
	do {
		char unit_name[UNIT_NAME_SIZE];
		bool is_first = remaining == text;
		double part = parse_quantity(&remaining, duration_units, unit_name);
		total += part;
		if (part < 0 || total > QUANTITY_MAX)
			return false;
		duration->lacks_unit = strcmp(unit_name, "  ") == 0;
		/* `1h30` could mean minutes or seconds. */
		if (duration->lacks_unit && (!is_first || *remaining))
			return false;
		duration->may_be_months |= strcasecmp(unit_name, " m ") == 0 && !follows_hours;
		follows_hours = strcasestr(HOUR_SPELLINGS, unit_name);
	} while (*remaining);
	duration->milliseconds = total + 0.5;
	return true;
}

int units_parse_duration(const char *text, int64_t *milliseconds, struct error *err)
{
	struct duration duration = {};
	if (!parse_duration(text, &duration))
		return error_set(
			err, EINVAL,
			"'%s' is not a duration; expected a value such as 30s, 5m, 2h or 7d", text);
	*milliseconds = duration.milliseconds;
	return 0;
}

int units_parse_unambiguous_duration(const char *text, int64_t *milliseconds, struct error *err)
{
	struct duration duration = {};
	if (!parse_duration(text, &duration))
		return error_set(
			err, EINVAL,
			"'%s' is not a duration; expected a value such as 12h, 90d, 6w or 6mo",
			text);
	if (duration.lacks_unit)
		return error_set(err, EINVAL,
				 "'%s' has no unit; add one of s, min, h, d, w, mo and y", text);
	if (duration.may_be_months)
		return error_set(err, EINVAL,
				 "the unit m in '%s' is ambiguous; write min for minutes or mo for "
				 "months",
				 text);
	*milliseconds = duration.milliseconds;
	return 0;
}

int units_parse_size(const char *text, uint64_t *bytes, struct error *err)
{
	char unit_name[UNIT_NAME_SIZE];
	const char *remaining = text;
	double size = parse_quantity(&remaining, size_units, unit_name);
	if (size < 0 || size > QUANTITY_MAX || *remaining)
		return error_set(err, EINVAL,
				 "'%s' is not a size; expected a value such as 500M or 2G", text);
	*bytes = size + 0.5;
	return 0;
}

const char *units_format_size(uint64_t bytes, char text[static 16])
{
	static const char *const names[] = { "B", "kB", "MB", "GB", "TB", "PB", "EB" };
	double scaled = bytes;
	size_t unit = 0;
	for (; scaled >= 1024; unit++)
		scaled /= 1024;
	snprintf(text, 16, "%.*f %s", unit > 0, scaled, names[unit]);
	return text;
}
