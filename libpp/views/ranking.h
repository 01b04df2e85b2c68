/* The order of rows and the threshold of -t, for tables, call arcs and call trees. */
#ifndef RANKING_H
#define RANKING_H
#include "libpp/model/profile.h"

struct ranking {
	const struct profile *profile;
	/* The cost of one count, by column; 0 unless its class is a difference of costs. */
	double *costs;
};

/* Initialize @ranking, which the caller frees even on failure. Returns false when out of memory. */
bool ranking_init(struct ranking *ranking, const struct profile *profile);
void ranking_free(struct ranking *ranking);

/* Return whether @profile is a difference that compares @class by cost rather than by share. */
bool ranking_compares_costs(const struct profile *profile, uint32_t class);

/*
 * Compare two count arrays for sorting. If the leading classes are differences of costs, the
 * largest growth is first. Otherwise, and for ties, the order is that of profile_compare_counts().
 */
int ranking_compare_counts(const struct ranking *ranking, const uint64_t *a, const uint64_t *b);

/*
 * Return whether @counts has at least @percent of @totals in one of the first @class_count classes.
 * In a difference, either source suffices. Costs are relative to the larger of the two totals, so
 * that a nearly idle source does not retain negligible rows.
 */
bool ranking_meets_threshold(const struct ranking *ranking, const uint64_t *counts,
			     const uint64_t *totals, uint32_t class_count, double percent);

#endif
