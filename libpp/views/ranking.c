#include "libpp/views/ranking.h"

#include <math.h>

#include "libpp/model/difference.h"

bool ranking_compares_costs(const struct profile *profile, uint32_t class)
{
	return profile->source_count == 2 &&
	       profile_get_difference_unit(profile, class) != DIFFERENCE_SHARE;
}

bool ranking_init(struct ranking *ranking, const struct profile *profile)
{
	uint32_t column_count = profile_get_column_count(profile);
	ranking->profile = profile;
	ranking->costs = calloc(column_count + 1, sizeof(*ranking->costs));
	for (uint32_t column = 0; ranking->costs && column < column_count; column++)
		if (ranking_compares_costs(profile, column / profile->source_count))
			ranking->costs[column] =
				profile_get_cost_per_count(profile, column / 2, column % 2);
	return ranking->costs;
}

void ranking_free(struct ranking *ranking)
{
	free(ranking->costs);
}

/* Return whether the class whose first column is @column is a difference of costs. */
static bool has_costs(const struct ranking *ranking, uint32_t column)
{
	return ranking->profile->source_count == 2 &&
	       (ranking->costs[column] || ranking->costs[column + 1]);
}

static double get_cost(const struct ranking *ranking, const uint64_t *counts, uint32_t column)
{
	return counts[column] * ranking->costs[column];
}

/* Return the change in billionths, so that rounding errors do not order rows that are tied. */
static double get_change(const struct ranking *ranking, const uint64_t *counts, uint32_t column)
{
	return round(1e9 *
		     (get_cost(ranking, counts, column + 1) - get_cost(ranking, counts, column)));
}

static double get_larger_cost(const struct ranking *ranking, const uint64_t *counts,
			      uint32_t column)
{
	return MAX(get_cost(ranking, counts, column), get_cost(ranking, counts, column + 1));
}

int ranking_compare_counts(const struct ranking *ranking, const uint64_t *a, const uint64_t *b)
{
	const struct profile *profile = ranking->profile;
	uint32_t column_count = profile_get_column_count(profile);
	for (uint32_t column = 0; column < column_count && has_costs(ranking, column);
	     column += 2) {
		int order = COMPARE(get_change(ranking, b, column), get_change(ranking, a, column));
		if (order)
			return order;
	}
	return profile_compare_counts(profile, a, b);
}

static bool is_at_least(double value, double total, double percent)
{
	return value && 100 * value >= percent * total;
}

bool ranking_meets_threshold(const struct ranking *ranking, const uint64_t *counts,
			     const uint64_t *totals, uint32_t class_count, double percent)
{
	for (uint32_t class = 0; class < class_count; class++) {
		uint32_t first = profile_get_column_index(ranking->profile, class, 0);
		uint32_t last = first + ranking->profile->source_count - 1;
		if (has_costs(ranking, first)) {
			if (is_at_least(get_larger_cost(ranking, counts, first),
					get_larger_cost(ranking, totals, first), percent))
				return true;
		} else if (is_at_least(counts[first], totals[first], percent) ||
			   is_at_least(counts[last], totals[last], percent)) {
			return true;
		}
	}
	return false;
}
