#include "libpp/model/difference.h"

#include <math.h>

#include "libpp/model/cost.h"

static bool has_only_whole_commands(const struct profile_source *source)
{
	return source->scope == SCOPE_COMMAND && !source->has_partial_runs;
}

static bool compares_commands(const struct profile *profile)
{
	return has_only_whole_commands(&profile->sources[0]) &&
	       has_only_whole_commands(&profile->sources[1]);
}

enum difference_unit profile_get_difference_unit(const struct profile *profile, uint32_t class)
{
	if (profile->measure == MEASURE_MEMORY && !profile->compares_shares)
		return DIFFERENCE_BYTES;
	if (profile->compares_shares || !profile->classes.items[class]->event->info.period_ns)
		return DIFFERENCE_SHARE;
	return compares_commands(profile) ? DIFFERENCE_SECONDS : DIFFERENCE_RATE;
}

double profile_get_cost_per_count(const struct profile *profile, uint32_t class,
				  uint32_t diff_index)
{
	uint32_t column = profile_get_column_index(profile, class, diff_index);
	uint32_t run_count = MAX(profile->sources[diff_index].command_run_count, 1);
	if (profile->measure == MEASURE_MEMORY)
		return compares_commands(profile) ? 1.0 / run_count : 1;
	if (!compares_commands(profile))
		return profile_get_rate(profile, column, 1);
	return profile_get_seconds(profile, column, 1) / run_count;
}

double profile_get_sample_weight(const struct profile_class *class, uint32_t diff_index)
{
	/* A class without samples in one source is assumed to be sampled as in the other. */
	uint32_t index = class->total[diff_index] ? diff_index : !diff_index;
	return class->squared_weights[index] ? class->squared_weights[index] / class->total[index]
					     : 1;
}

double profile_get_noise_tolerance(const struct profile *profile, uint32_t class)
{
	if (profile->measure != MEASURE_CPU ||
	    profile_get_difference_unit(profile, class) == DIFFERENCE_SHARE)
		return NOISE_TOLERANCE;
	double seconds = MIN(profile_get_recorded_seconds(profile, 0),
			     profile_get_recorded_seconds(profile, 1));
	/* The lower bound keeps twice the work significant. */
	return sqrt(pow(NOISE_TOLERANCE, 2) + NOISE_SHORT_RUN_VARIANCE / MAX(seconds, 0.5));
}

/* Return the mean weight of the waits or bytes in @counts for source @diff_index, or 0. */
static double get_wait_weight(const struct profile *profile, uint32_t class, uint32_t diff_index,
			      const uint64_t *counts)
{
	uint32_t column = profile_get_column_index(profile, class, diff_index);
	double weight =
		(double)counts[column] / MAX(profile_get_sample_count(profile, counts, column), 1);
	if (profile->measure == MEASURE_MEMORY)
		return weight;

	/*
	 * The weight of a long wait is its measured duration, which is more evidence than one
	 * sample. The weight of a thinned wait is an estimate, and is near the mean of the class.
	 */
	const struct profile_class *totals = profile->classes.items[class];
	double limit = NOISE_WAIT_SECONDS / profile_get_seconds(profile, column, 1);
	uint64_t sample_count = totals->sample_counts[diff_index];
	if (sample_count > NOISE_THINNING_RATE * profile_get_recorded_seconds(profile, diff_index))
		limit = MAX(limit, 2.0 * totals->total[diff_index] / sample_count);
	return MIN(weight, limit);
}

/* One row in one source, as a Poisson variable whose mean is the true value times @exposure. */
struct observation {
	double value;
	double exposure; /* The expected number of samples per unit of @value. */
};

/* Return the likelihood ratio statistic for the hypothesis that two true values are equal. */
static double compute_deviance(const struct observation sides[static 2])
{
	double sample_counts[2] = { sides[0].value * sides[0].exposure,
				    sides[1].value * sides[1].exposure };
	double pooled =
		(sample_counts[0] + sample_counts[1]) / (sides[0].exposure + sides[1].exposure);
	double deviance = 0;
	for (uint32_t diff_index = 0; diff_index < 2; diff_index++)
		if (sample_counts[diff_index] > 0)
			deviance += 2 * sample_counts[diff_index] *
				    log(sides[diff_index].value / pooled);
	return deviance;
}

/*
 * Return whether a change by @log_ratio, with @deviance, is within the sampling error and
 * @tolerance, added in quadrature. A row that has the fraction @share of all counts gets that
 * fraction of NOISE_ALPHA, so the bound holds for a table with any number of rows.
 */
static bool is_within_error(double log_ratio, double deviance, double share, double tolerance)
{
	double threshold = -2 * log(NOISE_ALPHA * MIN(share, 1));
	return deviance <= 0 || threshold / deviance + pow(tolerance / log_ratio, 2) >= 1;
}

static bool is_cost_noise(const struct observation sides[static 2], double speed_ratio,
			  double share, double tolerance)
{
	/* The machine's speed explains any ratio from 1 to @speed_ratio. */
	double ratio = sides[1].value / sides[0].value;
	double explained = MIN(MAX(ratio, MIN(speed_ratio, 1)), MAX(speed_ratio, 1));
	const struct observation adjusted[2] = {
		{ sides[0].value * explained, sides[0].exposure / explained },
		sides[1],
	};
	return is_within_error(log(ratio / explained), compute_deviance(adjusted), share,
			       tolerance);
}

static bool is_share_noise(const struct observation sides[static 2], double share)
{
	const struct observation remainders[2] = {
		{ MAX(100 - sides[0].value, 0), sides[0].exposure },
		{ MAX(100 - sides[1].value, 0), sides[1].exposure },
	};
	double odds_ratio =
		sides[1].value * remainders[0].value / (sides[0].value * remainders[1].value);
	return is_within_error(log(odds_ratio),
			       compute_deviance(sides) + compute_deviance(remainders), share,
			       NOISE_TOLERANCE);
}

struct profile_difference profile_compute_difference(const struct profile *profile, uint32_t class,
						     const uint64_t *counts, const uint64_t *totals)
{
	const struct profile_class *class_totals = profile->classes.items[class];
	bool is_share = profile_get_difference_unit(profile, class) == DIFFERENCE_SHARE;
	struct observation sides[2] = {};
	double row_count = 0;
	for (uint32_t diff_index = 0; diff_index < 2; diff_index++) {
		uint32_t column = profile_get_column_index(profile, class, diff_index);
		double scale = profile_get_cost_per_count(profile, class, diff_index);
		if (is_share)
			scale = totals[column] ? 100.0 / totals[column] : 0;
		double weight = profile_get_sample_weight(class_totals, diff_index);
		if (measure_has_sample_counts(profile->measure))
			weight = get_wait_weight(profile, class, diff_index, counts)
					 ?: get_wait_weight(profile, class, !diff_index, counts);
		sides[diff_index].value = counts[column] * scale;
		if (is_share && totals[column])
			sides[diff_index].value = 100 * ((double)counts[column] / totals[column]);
		sides[diff_index].exposure = scale && weight ? 1 / (scale * weight) : 0;
		row_count += counts[column];
	}

	struct profile_difference difference = { .before = sides[0].value,
						 .after = sides[1].value,
						 .is_noise = true };
	double change = difference.after - difference.before;
	if (change == 0)
		return difference;
	difference.percent = difference.before ? 100 * change / difference.before : INFINITY;
	if (!sides[0].exposure || !sides[1].exposure)
		return difference;
	double share = row_count / (class_totals->total[0] + class_totals->total[1]);
	difference.is_noise = is_share ? is_share_noise(sides, share)
				       : is_cost_noise(sides, class_totals->speed_ratio, share,
						       profile_get_noise_tolerance(profile, class));
	return difference;
}
