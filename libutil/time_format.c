#include "libutil/time_format.h"

#include <stdio.h>
#include <time.h>

#include "libutil/array.h"

const char *time_format_timestamp(int64_t time, char text[static TIME_TEXT_SIZE])
{
	struct tm fields;
	time_t timestamp = time;
	if (!localtime_r(&timestamp, &fields) ||
	    !strftime(text, TIME_TEXT_SIZE, "%Y-%m-%d %H:%M:%S %z", &fields))
		snprintf(text, TIME_TEXT_SIZE, "@%lld", (long long)time);
	return text;
}

const char *time_format_duration(double seconds, char text[static TIME_TEXT_SIZE])
{
	static const struct {
		long long seconds;
		const char *name;
	} units[] = { { 86400, "d" }, { 3600, "h" }, { 60, "min" }, { 1, "s" } };

	long long rounded_seconds = MIN(seconds, 1e15) + 0.5;
	snprintf(text, TIME_TEXT_SIZE, "%.3g s", seconds);
	for (size_t i = 0; i + 1 < ARRAY_SIZE(units); i++) {
		if (rounded_seconds < units[i].seconds)
			continue;
		long long remainder = rounded_seconds % units[i].seconds / units[i + 1].seconds;
		int length =
			sprintf(text, "%lld %s", rounded_seconds / units[i].seconds, units[i].name);
		if (remainder)
			sprintf(text + length, " %lld %s", remainder, units[i + 1].name);
		break;
	}
	return text;
}
