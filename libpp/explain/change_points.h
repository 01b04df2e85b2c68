/*
 * Change-point detection on a series of rates, by a cumulative sum (CUSUM) against the buckets that
 * precede each candidate onset. doc/explain.md describes the test.
 */
#ifndef EXPLAIN_CHANGE_POINTS_H
#define EXPLAIN_CHANGE_POINTS_H
#include "libpp/explain/incident.h"

/* The smallest rise that is an incident. */
struct rise_threshold {
	double rate;	/* In CPUs or threads. */
	double seconds; /* The rise, integrated over the incident. */
	/* Also find the rises that wide buckets dilute, and mark them ->is_tentative. */
	bool accepts_tentative;
};

/*
 * Append the incidents of @series to @incidents. If @set has baseline buckets, they are the
 * baseline of every incident. Returns false when out of memory.
 */
[[nodiscard]] bool change_points_find_incidents(const struct series_set *set,
						const struct series *series,
						const struct rise_threshold *threshold,
						struct incident_list *incidents);

/* Return the time at which @series falls from the level of @incident to that of its baseline. */
int64_t change_points_find_end(const struct series_set *set, const struct series *series,
			       const struct incident *incident);

#endif
