/* The syntax of calendar times. times.c converts the fields to a timestamp. */
#ifndef TIME_FIELDS_H
#define TIME_FIELDS_H
#include <stdint.h>

#define TIME_ZONE_NAME_SIZE 8

struct time_fields {
	bool has_year, has_time_of_day, has_utc_offset;
	bool has_relative_day; /* `today` or `yesterday`; there is then no month. */
	/* @day and @month are from a date such as 09/01/2027, and may be swapped. */
	bool is_order_ambiguous;
	bool ends_with_zone_name;
	int year, days_ago;
	int month, day; /* From 1; both are 0 without a date. @day may exceed the month's length. */
	int weekday;	/* 1 for Sunday to 7 for Saturday, or 0. */
	int64_t time_of_day; /* Seconds since midnight. */
	int64_t utc_offset;
	char zone_name[TIME_ZONE_NAME_SIZE]; /* "" if there is none, or if there is an offset. */
};

/* Parse @text into @fields. Returns false unless it is a date, a time of day or both. */
bool time_fields_parse(const char *text, struct time_fields *fields);

/* Return the English name of @weekday, which is numbered as in struct time_fields. */
const char *time_fields_get_weekday_name(int weekday);

#endif
