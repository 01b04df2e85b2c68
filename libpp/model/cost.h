/* Conversion of counts into seconds and CPUs. */
#ifndef COST_H
#define COST_H
#include "libpp/model/profile.h"

/* Return the total duration of the spans of source @diff_index. */
double profile_get_recorded_seconds(const struct profile *profile, uint32_t diff_index);

/* Return the time that @count stands for in @column, or 0 if its event does not measure time. */
double profile_get_seconds(const struct profile *profile, uint32_t column, uint64_t count);

/*
 * Return profile_get_seconds() per recorded second: CPUs, or threads if the measure includes
 * waits. Returns 0 if no time was recorded.
 */
double profile_get_rate(const struct profile *profile, uint32_t column, uint64_t count);

#endif
