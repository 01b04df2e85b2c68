/*
 * Converts count arrays, which profile_get_counts_length() describes, to the numeric members of
 * rows and stacks.
 */
#ifndef API_COUNTS_H
#define API_COUNTS_H
#include "libpp/api/handle.h"
#include "libpp/model/profile.h"

/* Each member is as in struct sysreport_row. */
struct count_values {
	uint64_t samples;
	double percent, seconds, cpu_seconds, cpus;
	int64_t bytes;
};

/* Return the values of @class in @counts; in a comparison, those of the second profile. */
struct count_values counts_get_values(const struct profile *profile,
				      const struct profile_class *class, const uint64_t *counts);

/* Return whether @counts is 0 for @class in every source. */
bool counts_are_zero(const struct profile *profile, const struct profile_class *class,
		     const uint64_t *counts);

/* In a comparison, allocate a difference for each item of @list. Returns false on failure. */
bool counts_allocate_differences(const struct profile *profile, struct sysreport_list *list);

/* Compute and return the difference at @index in @list, or return NULL if @list has none. */
const struct sysreport_difference *counts_set_difference(const struct profile *profile,
							 const struct profile_class *class,
							 const uint64_t *counts,
							 const uint64_t *totals,
							 struct sysreport_list *list, size_t index);

/* Compare for descending order of growth. Returns 0 if @a and @b are NULL. */
int counts_compare_differences(const struct sysreport_difference *a,
			       const struct sysreport_difference *b);

#endif
