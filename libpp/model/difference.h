/* The comparison of the two sources of a differential profile, for every view and format. */
#ifndef DIFFERENCE_H
#define DIFFERENCE_H
#include "libpp/model/profile.h"

/* The parameters of the noise test, which doc/differences.md derives. */
/* A bound on the probability that sampling error makes any row of a table significant. */
#define NOISE_ALPHA 0.025
/* The variation of one function's cost between runs, as the logarithm of a ratio. */
#define NOISE_TOLERANCE 0.1
/* The square of the additional variation in a recording of 1 s; it averages out in longer ones. */
#define NOISE_SHORT_RUN_VARIANCE 0.03
/* A wait counts as one sample for each interval of this length, unless waits were thinned. */
#define NOISE_WAIT_SECONDS 0.05
/* Waits may have been thinned if a source has at least this many samples per second. */
#define NOISE_THINNING_RATE 10

enum difference_unit {
	DIFFERENCE_SHARE, /* Percent of the source's samples. */
	/* Seconds per recorded second: CPUs, or threads if the measure includes waits. */
	DIFFERENCE_RATE,
	/* CPU or thread seconds per run, if both sources are whole runs of a command. */
	DIFFERENCE_SECONDS,
	/* Bytes; for each run, if both sources are whole runs of a command. */
	DIFFERENCE_BYTES,
};

/* Return the unit in which @class is compared. Events that are not times are always shares. */
enum difference_unit profile_get_difference_unit(const struct profile *profile, uint32_t class);

/* Return the cost of one count of source @diff_index, in the unit of @class unless it is shares. */
double profile_get_cost_per_count(const struct profile *profile, uint32_t class,
				  uint32_t diff_index);

/* Return the typical weight of a CPU sample of @class in source @diff_index, in counts. */
double profile_get_sample_weight(const struct profile_class *class, uint32_t diff_index);

/* Return NOISE_TOLERANCE, increased if @class compares the CPU time of short recordings. */
double profile_get_noise_tolerance(const struct profile *profile, uint32_t class);

/* The change of one row from the baseline to the comparison profile. */
struct profile_difference {
	double before, after; /* In the unit of the class. Rows sort by @after - @before. */
	double percent;	      /* The change relative to @before; infinite if that is 0. */
	bool is_noise;	      /* Sampling error and variation between runs explain the change. */
};

/*
 * Compute the change for @class. @counts and @totals have profile_get_counts_length() elements;
 * @totals are the denominators of shares.
 */
struct profile_difference profile_compute_difference(const struct profile *profile, uint32_t class,
						     const uint64_t *counts,
						     const uint64_t *totals);

#endif
