/* Sample counts without their weights, for deciding whether code is present in a source. */
#ifndef EVIDENCE_H
#define EVIDENCE_H
#include "libpp/model/profile.h"

/* Code with this many samples in one source is not missing in the other by chance. */
#define EVIDENCE_SAMPLES_MIN 10

/* The effective counts of a stack and of those that extend it, by diff index. */
struct node_samples {
	double counts[2];
};

/* Return the number of samples that @sample is worth, which is not 0 if it has a count. */
double profile_get_effective_count(const struct profile *profile,
				   const struct profile_sample *sample);

/* Return the factor that makes the comparison's samples of unchanged code equal the baseline's. */
double profile_get_exposure_ratio(const struct profile *profile);

/* Return an allocated array, indexed by node; or NULL when out of memory. */
struct node_samples *profile_sum_node_samples(const struct profile *profile);

#endif
