#include "libpp/model/speed_ratio.h"

#include <errno.h>
#include <math.h>

#include "libpp/model/difference.h"

/* The self cost of one function in one class. */
struct function_ratio {
	uint32_t class;
	uint64_t counts[2];
	double ratio, change;
	double weight; /* The inverse variance of the logarithm of @ratio, or 0 to ignore it. */
};

static void compute_ratio(const struct profile *profile, struct function_ratio *function)
{
	const struct profile_class *class = profile->classes.items[function->class];
	double costs[2], variance = SPEED_VARIANCE;
	for (uint32_t diff_index = 0; diff_index < 2; diff_index++) {
		uint64_t count = function->counts[diff_index];
		double sample_count = count / profile_get_sample_weight(class, diff_index);
		costs[diff_index] =
			count * profile_get_cost_per_count(profile, function->class, diff_index);
		if (sample_count < SPEED_SAMPLES_MIN || !costs[diff_index])
			return;
		variance += 1 / sample_count;
	}
	function->ratio = costs[1] / costs[0];
	function->change = fabs(costs[1] - costs[0]);
	function->weight = 1 / variance;
}

static int compare_ratios(const void *left, const void *right)
{
	const struct function_ratio *a = left, *b = right;
	return COMPARE(a->class, b->class) ?: COMPARE(a->ratio, b->ratio);
}

/* Return the speed ratio for the @count @functions of one class, which are sorted by ratio. */
static double estimate_speed_ratio(struct function_ratio *functions, size_t count)
{
	/* A regression of the dominant function must not be taken as evidence against itself. */
	struct function_ratio *most_changed = functions;
	for (size_t i = 0; i < count; i++)
		if (functions[i].change > most_changed->change)
			most_changed = &functions[i];
	most_changed->weight = 0;

	double total_weight = 0, weight = 0;
	for (size_t i = 0; i < count; i++)
		total_weight += functions[i].weight;
	for (size_t i = 0; i < count; i++) {
		weight += functions[i].weight;
		if (weight > total_weight / 2)
			return fabs(log(functions[i].ratio)) <= log(SPEED_RATIO_MAX)
				       ? functions[i].ratio
				       : 1;
	}
	return 1;
}

int profile_estimate_speed_ratios(struct profile *profile)
{
	array_for_each(class, &profile->classes)
		(*class)->speed_ratio = 1;
	if (profile->measure != MEASURE_CPU)
		return 0;

	cleanup(array_free) ARRAY(struct function_ratio) functions = {};
	cleanup(map_free) struct map indexes = {};
	array_for_each(sample, &profile->samples) {
		const struct profile_location *location =
			profile_get_node_location(profile, profile_get_self_node(sample));
		uint64_t key = (uint64_t)sample->class << 32 | location->function->id;
		uint64_t position = map_get(&indexes, key);
		if (!position) {
			position = functions.count + 1;
			if (!array_push(&functions,
					(struct function_ratio){ .class = sample->class }) ||
			    !map_put(&indexes, key, position))
				return -ENOMEM;
		}
		functions.items[position - 1].counts[sample->diff_index] += sample->count;
	}
	array_for_each(function, &functions)
		compute_ratio(profile, function);
	array_sort(&functions, compare_ratios);

	for (size_t start = 0, end = 0; start < functions.count; start = end) {
		uint32_t class = functions.items[start].class;
		while (end < functions.count && functions.items[end].class == class)
			end++;
		profile->classes.items[class]->speed_ratio =
			estimate_speed_ratio(&functions.items[start], end - start);
	}
	return 0;
}
