#include "libpp/model/cost.h"

double profile_get_recorded_seconds(const struct profile *profile, uint32_t diff_index)
{
	return profile->sources[diff_index].recorded_ms / 1e3;
}

double profile_get_seconds(const struct profile *profile, uint32_t column, uint64_t count)
{
	const struct profile_class *class = profile->classes.items[column / profile->source_count];
	return (double)count * class->event->info.period_ns / 1e9;
}

double profile_get_rate(const struct profile *profile, uint32_t column, uint64_t count)
{
	double seconds = profile_get_recorded_seconds(profile, column % profile->source_count);
	return seconds ? profile_get_seconds(profile, column, count) / seconds : 0;
}
