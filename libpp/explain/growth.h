/* The detection of growth in a series of memory usage. */
#ifndef EXPLAIN_GROWTH_H
#define EXPLAIN_GROWTH_H
#include "libpp/explain/incident.h"

/*
 * Append to @incidents the intervals in which @series exceeds its earlier maximum by at least
 * @bytes_min and a quarter. If @set has baseline buckets, the maximum is theirs. Returns false when
 * out of memory.
 */
[[nodiscard]] bool growth_find_incidents(const struct series_set *set, const struct series *series,
					 double bytes_min, struct incident_list *incidents);

#endif
