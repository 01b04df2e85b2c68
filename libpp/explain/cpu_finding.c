#include "libpp/explain/cpu_finding.h"

#include <math.h>

#include "libpp/explain/call_path.h"
#include "libpp/explain/garbage_collection.h"
#include "libpp/explain/processes.h"
#include "libpp/model/evidence.h"
#include "libpp/model/speed_ratio.h"

/* If the service's total rose by less than SPEED_RATIO_MAX, a part must rise by this ratio. */
#define PART_RATIO_MIN 2
#define GARBAGE_COLLECTION_SHARE_MIN 0.5
/* A function is costlier if this fraction of the change is beyond its proportional growth. */
#define SURPLUS_SHARE_MIN 0.4

static bool is_part_costlier(const struct selection *part, const struct selection *whole)
{
	return part->after >= PART_RATIO_MIN * part->before && selection_has_cost_risen(part) &&
	       selection_has_share_risen(part, whole);
}

bool cpu_finding_is_function_costlier(const struct selection *selection,
				      const struct profile_function *function)
{
	cleanup(selection_free) struct selection part =
		selection_filter(selection, selection_has_function, function, true);
	return is_part_costlier(&part, selection);
}

/* Return whether some function has grown much more than @selection as a whole. */
static bool has_disproportionate_function(const struct selection *selection)
{
	const struct profile *profile = selection->attribution->profile;
	autofree struct function_cost *costs = call_path_sum_function_costs(selection);
	double ratio = selection->after / selection->before;
	double surplus_max = SURPLUS_SHARE_MIN * selection_get_change(selection);
	const struct profile_function *largest = NULL;
	for (size_t id = 0; costs && id < profile->functions.count; id++) {
		double surplus = costs[id].after - ratio * costs[id].before;
		if (surplus > surplus_max) {
			surplus_max = surplus;
			largest = profile->functions.items[id];
		}
	}
	if (!largest)
		return false;
	cleanup(selection_free) struct selection part =
		selection_filter(selection, selection_has_function, largest, true);
	return selection_has_share_risen(&part, selection);
}

/* Return whether @function has the time of @sample, if its callees in libraries count as its own.
 */
static bool is_own_time(struct attribution *attribution, const struct profile_sample *sample,
			const void *function)
{
	enum code_origin origin = attribution_get_origin(attribution, function);
	for (uint32_t node = sample->node; node; node = attribution_get_caller(attribution, node)) {
		const struct profile_function *current =
			attribution_get_function(attribution, node);
		if (attribution_get_origin(attribution, current) >= origin)
			return current == function;
	}
	return false;
}

/* Return whether the code other than @function has grown at a rate like that of @selection. */
static bool has_rest_grown(const struct selection *selection,
			   const struct profile_function *function)
{
	if (!function)
		return true;
	cleanup(selection_free) struct selection rest =
		selection_filter(selection, is_own_time, function, false);
	return rest.after >= sqrt(selection->after / selection->before) * rest.before &&
	       selection_has_cost_risen(&rest);
}

static void classify_by_code(const struct selection *selection,
			     const struct profile_function *function, bool has_total_risen,
			     struct finding *finding)
{
	bool has_baseline = selection_count_baseline_samples(selection) >= EVIDENCE_SAMPLES_MIN;
	if (!has_total_risen ||
	    (has_baseline && function && has_disproportionate_function(selection))) {
		finding->kind = FINDING_COSTLIER_PATH;
		finding->summary = "one code path became costlier";
	} else if (has_baseline && !has_disproportionate_function(selection) &&
		   has_rest_grown(selection, function)) {
		finding->kind = FINDING_MORE_WORK;
		finding->summary = "more of the same work";
	} else {
		finding->kind = FINDING_MORE_CPU;
		finding->summary = "more CPU time";
	}
}

int cpu_finding_describe(const struct selection *selection, struct finding *finding)
{
	bool has_total_risen = selection->after >= SPEED_RATIO_MAX * selection->before &&
			       selection_has_cost_risen(selection);
	cleanup(selection_free) struct selection collector =
		garbage_collection_select_samples(selection);
	bool is_collecting =
		selection_get_change(&collector) >=
			GARBAGE_COLLECTION_SHARE_MIN * MAX(selection_get_change(selection), 0) &&
		selection_get_change(&collector) >=
			GARBAGE_COLLECTION_SHARE_MIN * (finding->during - finding->before) &&
		(has_total_risen || is_part_costlier(&collector, selection));
	const struct profile_function *function = call_path_find(
		is_collecting ? &collector : selection, CALL_PATH_SHARE_MIN, &finding->path);
	if (!has_total_risen && !is_collecting &&
	    !(function && cpu_finding_is_function_costlier(selection, function)))
		return 0;

	if (processes_describe_new_build(selection, finding))
		return 1;
	int ret = processes_describe_new_process(selection, finding);
	if (ret)
		return ret;
	if (is_collecting) {
		finding->kind = FINDING_GARBAGE_COLLECTION;
		finding->summary = "more garbage collection";
	} else {
		classify_by_code(selection, function, has_total_risen, finding);
	}
	return 1;
}
