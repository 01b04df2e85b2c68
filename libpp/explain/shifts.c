#include "libpp/explain/shifts.h"

#include "libpp/explain/call_path.h"
#include "libpp/explain/cpu_finding.h"
#include "libpp/query/select.h"

/* Each candidate costs one more pass over the stacks. */
#define CANDIDATE_COUNT_MAX 3

struct candidate {
	const char *service, *symbol;
	double change;
};

struct candidate_list {
	ARRAY(struct candidate) entries;
};

static int compare_candidates(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;
	return COMPARE(b->change, a->change) ?: strcmp(a->service, b->service);
}

static bool has_cpu_finding(const struct explanation *explanation, const char *service)
{
	array_for_each(finding, &explanation->findings)
		if (finding->service == service && finding->unit == FINDING_UNIT_CPUS)
			return true;
	return false;
}

/* Append the function of @service that grew most, if it grew by @rate_min and beyond noise. */
static bool add_candidate(struct attribution *attribution, const char *service, double rate_min,
			  struct candidate_list *candidates)
{
	cleanup(selection_free) struct selection selection = selection_create(attribution, service);
	cleanup(array_free) struct call_path path = {};
	const struct profile_function *function =
		call_path_find(&selection, CALL_PATH_SHARE_MIN, &path);
	if (!function || path.during - path.before < rate_min ||
	    !cpu_finding_is_function_costlier(&selection, function))
		return true;
	return array_push(&candidates->entries,
			  (struct candidate){ service, call_path_get_function(&path)->function,
					      path.during - path.before });
}

static int find_candidates(struct search *search, struct candidate_list *candidates)
{
	struct explain_context *context = search->context;
	const struct explanation *explanation = context->explanation;
	const struct query query = { .needs = NEED_FUNCTIONS | NEED_STACKS,
				     .baseline = explanation->baseline,
				     .range = explanation->range };
	cleanup(attribution_free) struct attribution attribution = {};
	int ret = attribution_load(&attribution, context, &query);
	if (ret < 0)
		return ret;
	double rate_min = search_get_threshold(search, STATE_RUNNING).seconds /
			  time_range_get_seconds(query.range);
	/* Maps each service to its count in the range. */
	cleanup(map_free) struct map counts = {};
	array_for_each(sample, &attribution.profile->samples) {
		uintptr_t key = (uintptr_t)attribution_get_task(&attribution, sample)->service;
		if (sample->diff_index && sample->count && sample->class == attribution.class &&
		    !map_put(&counts, key, map_get(&counts, key) + sample->count))
			return error_no_memory(context->err);
	}
	if (!counts.slots)
		return 0;
	map_for_each(slot, &counts) {
		const char *service = explain_intern_string(context, (const char *)slot->key);
		if (slot->value * attribution.count_costs[1] >= rate_min &&
		    !has_cpu_finding(explanation, service) &&
		    !add_candidate(&attribution, service, rate_min, candidates))
			return error_no_memory(context->err);
	}
	array_sort(&candidates->entries, compare_candidates);
	return 0;
}

int shifts_find_incidents(struct search *search, struct incident_list *incidents)
{
	const struct explanation *explanation = search->context->explanation;
	if (!explanation->has_enough_history || !time_range_get_seconds(explanation->baseline) ||
	    spec_has_tag(explain_get_spec(search->context), TAG_SYMBOL) ||
	    !select_accepts_state(explain_get_spec(search->context), STATE_RUNNING))
		return 0;
	cleanup(array_free) struct candidate_list candidates = {};
	int ret = find_candidates(search, &candidates);
	for (size_t i = 0; ret == 0 && i < MIN(candidates.entries.count, CANDIDATE_COUNT_MAX); i++)
		ret = search_find_function_incidents(search, candidates.entries.items[i].service,
						     candidates.entries.items[i].symbol, incidents);
	return ret;
}
