#include "libpp/explain/selection.h"

#include "libpp/model/cost.h"
#include "libpp/model/evidence.h"
#include "libpp/query/canonical_name.h"

int attribution_load(struct attribution *attribution, struct explain_context *context,
		     const struct query *query)
{
	attribution->context = context;
	int ret = query_load_profile(context, query, &attribution->profile);
	if (ret < 0)
		return ret;
	const struct profile *profile = attribution->profile;
	attribution->origins = calloc(profile->functions.count + 1, sizeof(*attribution->origins));
	if (!attribution->origins)
		return error_no_memory(context->err);
	attribution->class = query_find_class(profile);
	for (uint32_t i = 0; attribution->class >= 0 && i < profile->source_count; i++) {
		uint32_t column = profile_get_column_index(profile, attribution->class, i);
		attribution->count_costs[i] = profile->measure == MEASURE_MEMORY
						      ? 1
						      : profile_get_rate(profile, column, 1);
	}
	return 0;
}

void attribution_free(struct attribution *attribution)
{
	if (attribution->profile)
		profile_destroy(attribution->profile);
	free(attribution->origins);
}

enum code_origin attribution_get_origin(struct attribution *attribution,
					const struct profile_function *function)
{
	uint8_t *origin = &attribution->origins[function->id];
	if (*origin)
		return *origin;
	const struct code_description code = {
		.image_kind = function->image->info.kind,
		.image_path = function->image->info.path,
		.name = canonical_name_get(function, attribution->context->options->load),
		.raw_name = function->raw_name,
		.file = function->file,
	};
	return *origin = code_origin_classify(&code);
}

static void add_sample(struct selection *selection, const struct profile_sample *sample)
{
	double change = attribution_get_change(selection->attribution, sample);
	if (!array_push(&selection->samples, sample))
		selection->attribution->context->is_out_of_memory = true;
	else if (change > 0)
		selection->after += change;
	else
		selection->before -= change;
}

struct selection selection_create(struct attribution *attribution, const char *service)
{
	struct selection selection = { .attribution = attribution };
	array_for_each(sample, &attribution->profile->samples)
		if (sample->class == attribution->class &&
		    strcmp(attribution_get_task(attribution, sample)->service, service) == 0)
			add_sample(&selection, sample);
	return selection;
}

struct selection selection_filter(const struct selection *selection,
				  selection_predicate_fn *predicate, const void *argument,
				  bool expected)
{
	struct selection result = { .attribution = selection->attribution };
	array_for_each(sample, &selection->samples)
		if (predicate(selection->attribution, *sample, argument) == expected)
			add_sample(&result, *sample);
	return result;
}

void selection_free(struct selection *selection)
{
	array_free(&selection->samples);
}

bool selection_has_function(struct attribution *attribution, const struct profile_sample *sample,
			    const void *function)
{
	for (uint32_t node = sample->node; node; node = attribution_get_caller(attribution, node))
		if (attribution_get_function(attribution, node) == function)
			return true;
	return false;
}

/* Return the count array of @selection, which the caller frees; or NULL when out of memory. */
static uint64_t *sum_counts(const struct selection *selection)
{
	const struct profile *profile = selection->attribution->profile;
	uint64_t *counts = calloc(profile_get_counts_length(profile) + 1, sizeof(*counts));
	selection->attribution->context->is_out_of_memory |= !counts;
	array_for_each(sample, &selection->samples)
		if (counts)
			profile_accumulate_sample(profile, *sample, counts,
						  profile_get_column_index(profile,
									   (*sample)->class,
									   (*sample)->diff_index),
						  profile_get_column_count(profile));
	return counts;
}

static bool has_risen(const struct selection *selection, const struct selection *whole,
		      bool compares_shares)
{
	if (!selection->samples.count)
		return false;
	autofree uint64_t *counts = sum_counts(selection), *totals = sum_counts(whole);
	if (!counts || !totals)
		return false;
	struct profile profile = *selection->attribution->profile;
	profile.compares_shares = compares_shares;
	struct profile_difference difference =
		profile_compute_difference(&profile, selection->attribution->class, counts, totals);
	return !difference.is_noise && difference.after > difference.before;
}

bool selection_has_cost_risen(const struct selection *selection)
{
	return has_risen(selection, selection, false);
}

bool selection_has_share_risen(const struct selection *selection, const struct selection *whole)
{
	return has_risen(selection, whole, true);
}

double selection_count_baseline_samples(const struct selection *selection)
{
	double count = 0;
	array_for_each(sample, &selection->samples)
		if (!attribution_is_in_range(selection->attribution, *sample))
			count += profile_get_effective_count(selection->attribution->profile,
							     *sample);
	return count;
}
