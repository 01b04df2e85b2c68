/* Formatting times and durations, both in seconds, for messages and reports. */
#ifndef TIME_FORMAT_H
#define TIME_FORMAT_H
#include <stdint.h>

#define TIME_TEXT_SIZE 48

/*
 * Format @time as local time, such as `2027-01-02 03:10:00 +0100`, which times_parse() accepts.
 * Returns @text.
 */
const char *time_format_timestamp(int64_t time, char text[static TIME_TEXT_SIZE]);

/* Format a duration of @seconds, such as `2.5 s`, `3 min 20 s` or `2 d 4 h`. Returns @text. */
const char *time_format_duration(double seconds, char text[static TIME_TEXT_SIZE]);

#endif
