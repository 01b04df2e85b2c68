#include "libpp/model/evidence.h"

#include "libpp/model/difference.h"

double profile_get_effective_count(const struct profile *profile,
				   const struct profile_sample *sample)
{
	if (measure_has_waits(profile->measure))
		return MAX(sample->sample_count, sample->count / (NOISE_WAIT_SECONDS * 1e6));
	if (profile->measure == MEASURE_MEMORY)
		return sample->sample_count;
	return sample->count /
	       profile_get_sample_weight(profile->classes.items[sample->class], sample->diff_index);
}

double profile_get_exposure_ratio(const struct profile *profile)
{
	if (profile->source_count == 1 || !profile->classes.count)
		return 1;
	double costs[2];
	for (uint32_t diff_index = 0; diff_index < 2; diff_index++) {
		costs[diff_index] = profile_get_cost_per_count(profile, 0, diff_index);
		if (!measure_has_waits(profile->measure))
			costs[diff_index] *=
				profile_get_sample_weight(profile->classes.items[0], diff_index);
	}
	return costs[0] && costs[1] ? costs[1] / costs[0] : 1;
}

struct node_samples *profile_sum_node_samples(const struct profile *profile)
{
	struct node_samples *sums = calloc(profile->stacks.nodes.count, sizeof(*sums));
	if (!sums)
		return NULL;
	array_for_each(sample, &profile->samples)
		sums[sample->node].counts[sample->diff_index] +=
			profile_get_effective_count(profile, sample);
	for (size_t node = profile->stacks.nodes.count - 1; node; node--)
		for (uint32_t diff_index = 0; diff_index < 2; diff_index++)
			sums[profile->stacks.nodes.items[node].parent].counts[diff_index] +=
				sums[node].counts[diff_index];
	return sums;
}
