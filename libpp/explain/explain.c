#include "libpp/explain/explain.h"

#include "libpp/explain/causes.h"
#include "libpp/explain/diagnosis.h"
#include "libpp/explain/recurrence.h"
#include "libpp/explain/shifts.h"

/* Each incident costs a pass over its stacks, so these limits bound the time of a report. */
#define FINDING_COUNT_MAX 10
#define EXAMINED_COUNT_MAX 24
#define EXAMINED_PER_SERIES_MAX 3
#define TENTATIVE_COUNT_MAX 5
#define OOM_KILL_COUNT_MAX 3
/* The factor by which a routine burst ranks lower, as its code is usually routine too. */
#define ROUTINE_SCORE_FACTOR 0.01

static double compute_priority(const struct incident *incident, struct time_range range)
{
	return incident_compute_score(incident, range) *
	       (incident->is_routine ? ROUTINE_SCORE_FACTOR : 1);
}

static int compare_incidents(const void *left, const void *right, void *range)
{
	const struct incident *a = left, *b = right;
	double a_priority = compute_priority(a, *(struct time_range *)range);
	double b_priority = compute_priority(b, *(struct time_range *)range);
	if (a_priority != b_priority)
		return COMPARE(b_priority, a_priority);
	return strcmp(a->service, b->service) ?: COMPARE(b->range.start, a->range.start);
}

/* Return whether @incident, which was refined, is one that the explanation already has. */
static bool is_duplicate(const struct explanation *explanation, const struct incident *incident)
{
	array_for_each(finding, &explanation->findings)
		if (finding->service == incident->service && finding->unit == incident->unit &&
		    finding->state == incident->state &&
		    finding->range.start == incident->range.start)
			return true;
	return false;
}

/* Return the number of incidents before @incident in @incidents that are in the same series. */
static size_t count_earlier_in_series(const struct incident_list *incidents,
				      const struct incident *incident)
{
	size_t count = 0;
	for (const struct incident *other = incidents->entries.items;
	     other < incident && count < EXAMINED_PER_SERIES_MAX; other++)
		count += incident_is_same_series(incident, other);
	return count;
}

/* Add the findings for the largest of @incidents. */
static int examine_incidents(struct search *search, struct incident_list *incidents)
{
	struct explain_context *context = search->context;
	struct time_range range = search->plan->range;
	size_t kept_count = 0, examined_count = 0, omitted_count = 0, tentative_count = 0;
	array_for_each(incident, &incidents->entries)
		if (!incident->is_tentative || search_can_refine_incident(search, incident))
			incidents->entries.items[kept_count++] = *incident;
	incidents->entries.count = kept_count;
	if (kept_count)
		qsort_r(incidents->entries.items, kept_count, sizeof(struct incident),
			compare_incidents, &range);

	array_for_each(item, &incidents->entries) {
		if (examined_count == EXAMINED_COUNT_MAX ||
		    (item->is_tentative && tentative_count == TENTATIVE_COUNT_MAX) ||
		    context->explanation->findings.count >= FINDING_COUNT_MAX ||
		    count_earlier_in_series(incidents, item) == EXAMINED_PER_SERIES_MAX) {
			omitted_count += !item->is_tentative && !item->is_routine;
			continue;
		}
		examined_count++;
		tentative_count += item->is_tentative;
		struct incident incident = *item;
		int ret = search_refine_incident(search, &incident);
		double score = incident_compute_score(&incident, range);
		if (ret == 0 && score > 0 && !incident.is_tentative &&
		    !is_duplicate(context->explanation, &incident))
			ret = diagnosis_add_incident(context, &incident, score);
		if (ret < 0)
			return ret;
	}
	if (omitted_count)
		explain_add_note(
			context,
			"Smaller changes that were not examined: %zu. Select a shorter range or "
			"a service to see them.",
			omitted_count);
	return 0;
}

/* Add the latest OOM kills. */
static int add_oom_kills(const struct search *search)
{
	size_t count = search->oom_kills.count;
	if (count > OOM_KILL_COUNT_MAX)
		explain_add_note(
			search->context,
			"Earlier OOM kills in the range: %zu. sysreport --memory lists them.",
			count - OOM_KILL_COUNT_MAX);
	for (size_t i = count - MIN(count, OOM_KILL_COUNT_MAX); i < count; i++) {
		int ret = diagnosis_add_oom_kill(search->context, &search->oom_kills.items[i]);
		if (ret < 0)
			return ret;
	}
	return 0;
}

static int add_findings(struct search *search)
{
	int ret = search_find_incidents(search);
	if (ret == 0)
		ret = add_oom_kills(search);
	if (ret < 0)
		return ret;
	recurrence_merge_incidents(&search->incidents);
	cleanup(array_free) struct incident_list shifts = {};
	ret = examine_incidents(search, &search->incidents);
	if (ret == 0)
		ret = shifts_find_incidents(search, &shifts);
	return ret < 0 ? ret : examine_incidents(search, &shifts);
}

int explain_build(const struct specs *specs, const struct explain_options *options,
		  struct explanation *explanation, struct error *err)
{
	struct explain_context context = { specs, options, explanation, .err = err };
	cleanup(plan_free) struct plan plan = {};
	int ret = plan_create(&plan, &context);
	if (ret < 0)
		return ret;
	explanation->range = plan.range;
	explanation->is_scan = plan.is_scan;

	cleanup(search_free) struct search search = { &context, .plan = &plan };
	ret = add_findings(&search);
	if (ret < 0)
		return ret;
	if (context.is_out_of_memory)
		return error_no_memory(err);
	causes_rank_findings(explanation);
	return 0;
}
