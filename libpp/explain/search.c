#include "libpp/explain/search.h"

#include "libpp/explain/coverage.h"
#include "libpp/explain/growth.h"
#include "libpp/explain/memory_finding.h"
#include "libpp/query/select.h"

#define BUCKET_COUNT_MAX 5400
/* The smallest rise, in CPUs or threads, grows with the machine. One thread always exceeds it. */
#define RATE_MIN 0.1
#define RATE_MAX 0.3
#define MACHINE_FRACTION_MIN 0.01
/* Every wakeup spends some time runnable, which varies with the machine's load. */
#define RUNNABLE_RATE_FACTOR 2.5
/* The smallest total of a rise grows with the range, so that a scan omits brief commands. */
#define SECONDS_MIN 1.5
#define SECONDS_MAX 60
#define RANGE_FRACTION_MIN (1.0 / 300)
#define GROWTH_BYTES_MIN (64 << 20)
#define SCAN_GROWTH_BYTES_MIN (256 << 20)
/* Narrower buckets do not dilute an incident enough to hide it. */
#define TENTATIVE_BUCKET_SECONDS_MIN 30
#define FLEET_BUCKET_SECONDS 60
#define REFINED_HISTORY_BUCKETS 12
/* An incident belongs to the range if they overlap for this long, or for half of either. */
#define OVERLAP_SECONDS_MIN 3

void search_free(struct search *search)
{
	array_free(&search->incidents.entries);
	array_free(&search->oom_kills);
	series_set_free(&search->refined_set);
}

struct rise_threshold search_get_threshold(const struct search *search, enum thread_state state)
{
	double seconds = time_range_get_seconds(search->plan->range) * RANGE_FRACTION_MIN;
	double rate = MIN(MAX(MACHINE_FRACTION_MIN * search->cpu_count, RATE_MIN), RATE_MAX);
	return (struct rise_threshold){
		.rate = state == STATE_RUNNABLE ? RUNNABLE_RATE_FACTOR * rate : rate,
		.seconds = MIN(MAX(seconds, SECONDS_MIN), SECONDS_MAX),
	};
}

static bool is_in_range(const struct incident *incident, struct time_range range)
{
	int64_t shorter =
		MIN(time_range_get_seconds(incident->range), time_range_get_seconds(range));
	return time_range_get_overlap(incident->range, range) >=
	       MAX(MIN(OVERLAP_SECONDS_MIN, shorter / 2), 1);
}

/* Append the incidents of @series that overlap @range. Returns 0 or -ENOMEM. */
static int add_incidents(const struct search *search, const struct series_set *set,
			 const struct series *series, bool is_usage, struct time_range range,
			 struct incident_list *incidents)
{
	struct rise_threshold threshold = search_get_threshold(search, series->state);
	threshold.accepts_tentative = set->resolution_seconds >= TENTATIVE_BUCKET_SECONDS_MIN;
	bool is_long = time_range_get_seconds(search->plan->range) > PLAN_SCAN_SECONDS;
	cleanup(array_free) struct incident_list found = {};
	if (!(is_usage ? growth_find_incidents(set, series,
					       is_long ? SCAN_GROWTH_BYTES_MIN : GROWTH_BYTES_MIN,
					       &found)
		       : change_points_find_incidents(set, series, &threshold, &found)))
		return error_no_memory(search->context->err);
	array_for_each(incident, &found.entries)
		if (is_in_range(incident, range) && !array_push(&incidents->entries, *incident))
			return error_no_memory(search->context->err);
	return 0;
}

static int add_set_incidents(struct search *search, const struct series_set *set, bool is_usage)
{
	array_for_each(series, &set->entries) {
		int ret = add_incidents(search, set, series, is_usage, search->plan->range,
					&search->incidents);
		if (ret < 0)
			return ret;
	}
	return 0;
}

/* Return the query for the series of @measure in @range, which is part of the plan. */
static struct query make_series_query(const struct search *search, enum profile_measure measure,
				      struct time_range range)
{
	return (struct query){
		.measure = measure,
		.needs = NEED_TIMES,
		.baseline = search->plan->baseline,
		.range = range,
		.bucket_count_max = BUCKET_COUNT_MAX,
	};
}

static int load_series(struct search *search, const struct query *query, struct series_set *set)
{
	cleanup(profile_destroy_p) struct profile *profile = NULL;
	int ret = query_load_profile(search->context, query, &profile);
	return ret < 0 ? ret : series_set_build(set, search->context, profile, NULL);
}

/* Usage belongs to whole processes, so it does not apply to a selection of code or of states. */
static bool selects_usage(const struct spec *spec)
{
	static const enum spec_tag tags[] = { TAG_STATE, TAG_SYMBOL,	TAG_LIB_IMAGE, TAG_EVENT,
					      TAG_COUNT, TAG_UNIT_MASK, TAG_CPU,       TAG_TID };
	for (size_t i = 0; i < ARRAY_SIZE(tags); i++)
		if (spec_has_tag(spec, tags[i]))
			return false;
	return true;
}

static int search_usage(struct search *search, const struct epoch *epoch)
{
	struct query query = make_series_query(search, MEASURE_MEMORY, epoch->range);
	cleanup(series_set_free) struct series_set set = {};
	search->context->explanation->has_memory = true;
	int ret = load_series(search, &query, &set);
	return ret < 0 ? ret : add_set_incidents(search, &set, true);
}

static int add_oom_kills(struct search *search, const struct profile_source *source,
			 struct time_range range)
{
	array_for_each(kill, &source->oom_kills) {
		struct finding finding = memory_finding_describe_oom_kill(search->context, kill);
		if (time_range_get_overlap(finding.range, range) &&
		    !array_push(&search->oom_kills, finding))
			return error_no_memory(search->context->err);
	}
	return 0;
}

/* Load the @measure of @epoch into *@profile and @set, which the caller frees. */
static int load_epoch(struct search *search, const struct epoch *epoch,
		      enum profile_measure measure, struct profile **profile,
		      struct series_set *set)
{
	struct query query = make_series_query(search, measure, epoch->range);
	query.separates_segments = epoch->segments.entries.count;
	query.needs = query.separates_segments ? 0 : query.needs;
	int ret = query_load_profile(search->context, &query, profile);
	if (ret < 0)
		return ret;
	return series_set_build(set, search->context, *profile,
				query.separates_segments ? &epoch->segments : NULL);
}

/* Waits are loaded apart from CPU samples, because only they need symbols. */
static int search_waits(struct search *search, const struct epoch *epoch, struct coverage *coverage)
{
	cleanup(profile_destroy_p) struct profile *profile = NULL;
	cleanup(series_set_free) struct series_set set = {};
	int ret = load_epoch(search, epoch, MEASURE_OFF_CPU, &profile, &set);
	if (ret < 0)
		return ret;
	coverage_add_profile(coverage, search->context, profile);
	return add_set_incidents(search, &set, false);
}

static int search_epoch(struct search *search, const struct epoch *epoch, struct coverage *coverage)
{
	cleanup(profile_destroy_p) struct profile *profile = NULL;
	cleanup(series_set_free) struct series_set set = {};
	int ret = load_epoch(search, epoch, MEASURE_CPU, &profile, &set);
	if (ret < 0)
		return ret;

	const struct spec *spec = explain_get_spec(search->context);
	const struct profile_source *source = &profile->sources[profile->source_count - 1];
	search->cpu_count = source->cpu_count;
	coverage_add_profile(coverage, search->context, profile);
	coverage_add_epoch(coverage, search->context, search->plan, profile, &set);
	ret = add_oom_kills(search, source,
			    time_range_intersect(epoch->range, search->plan->range));
	if (ret < 0 || (profile->source_count == 2 && !set.baseline_bucket_count))
		return ret;
	if (select_accepts_state(spec, STATE_RUNNING))
		ret = add_set_incidents(search, &set, false);
	if (search->context->options->fleet_url)
		return ret;
	if (ret == 0 && source->has_waits && select_accepts_waits(spec))
		ret = search_waits(search, epoch, coverage);
	if (ret == 0 && source->has_memory && selects_usage(spec))
		ret = search_usage(search, epoch);
	return ret;
}

int search_find_incidents(struct search *search)
{
	struct coverage coverage = {};
	array_for_each(epoch, &search->plan->epochs) {
		int ret = search_epoch(search, epoch, &coverage);
		if (ret < 0)
			return ret;
	}
	coverage_finish(&coverage, search->context, search->plan);
	if (coverage.has_samples || search->oom_kills.count)
		return 0;
	/* The loader describes which tag matches nothing. */
	const struct query query = { .range = search->plan->range, .requires_samples = true };
	cleanup(profile_destroy_p) struct profile *profile = NULL;
	return query_load_profile(search->context, &query, &profile);
}

int search_find_function_incidents(struct search *search, const char *service, const char *symbol,
				   struct incident_list *incidents)
{
	const struct plan *plan = search->plan;
	struct query query = make_series_query(search, MEASURE_CPU,
					       plan_find_epoch(plan, plan->range.end - 1)->range);
	query.service = service;
	query.symbol = symbol;
	cleanup(series_set_free) struct series_set set = {};
	int ret = load_series(search, &query, &set);
	const struct series *series = series_set_find(&set, service, STATE_RUNNING);
	if (ret < 0 || !series)
		return ret;
	size_t first = incidents->entries.count;
	ret = add_incidents(search, &set, series, false, plan->range, incidents);
	for (size_t i = first; i < incidents->entries.count; i++)
		incidents->entries.items[i].symbol = symbol;
	return ret;
}

/*
 * Load ->refined_set for the part of @range that is in the epoch of @incident. Set *@series to that
 * of @incident, or to NULL if it has none with narrower buckets. Returns 0 or -errno.
 */
static int load_refined_series(struct search *search, const struct incident *incident,
			       struct time_range range, const struct series **series)
{
	const struct epoch *epoch = plan_find_epoch(search->plan, incident->range.start);
	struct query query = make_series_query(search, incident_get_measure(incident),
					       time_range_intersect(range, epoch->range));
	const struct query *cached = &search->refined_query;
	if (cached->measure != query.measure || cached->range.start != query.range.start ||
	    cached->range.end != query.range.end) {
		series_set_free(&search->refined_set);
		int ret = load_series(search, &query, &search->refined_set);
		if (ret < 0)
			return ret;
		search->refined_query = query;
	}
	*series =
		search->refined_set.resolution_seconds < incident->resolution_seconds
			? series_set_find(&search->refined_set, incident->service, incident->state)
			: NULL;
	return 0;
}

/* Give @incident, whose later part was not reloaded, the onset and the baseline of @refined. */
static int refine_long_incident(struct search *search, struct incident *incident,
				const struct incident *refined)
{
	struct incident result = *refined;
	result.range.end = incident->range.end;
	result.has_ended = incident->has_ended;
	result.recurrence_days = incident->recurrence_days;
	result.during = incident->during;
	if (incident->unit != FINDING_UNIT_BYTES) {
		int64_t end = incident->range.end, width = incident->resolution_seconds;
		const struct series *series = NULL;
		int ret = incident->has_ended
				  ? load_refined_series(
					    search, incident,
					    (struct time_range){ end - 2 * width, end + width },
					    &series)
				  : 0;
		if (ret < 0)
			return ret;
		if (series)
			result.range.end =
				MAX(change_points_find_end(&search->refined_set, series, &result),
				    refined->range.end);
		/* The wide buckets at the edges include steady time, but their total is right. */
		result.during = result.before + (incident->during - incident->before) *
							time_range_get_seconds(incident->range) /
							time_range_get_seconds(result.range);
	}
	*incident = result;
	return 0;
}

static uint32_t get_bucket_seconds_min(const struct search *search)
{
	return search->context->options->fleet_url ? FLEET_BUCKET_SECONDS : 1;
}

bool search_can_refine_incident(const struct search *search, const struct incident *incident)
{
	return incident->resolution_seconds > get_bucket_seconds_min(search) &&
	       incident->has_onset && search->context->specs->count == 1 &&
	       !plan_find_epoch(search->plan, incident->range.start)->is_rolled_up;
}

int search_refine_incident(struct search *search, struct incident *incident)
{
	if (!search_can_refine_incident(search, incident))
		return 0;
	int64_t start = incident->range.start, width = incident->resolution_seconds;
	int64_t width_min = get_bucket_seconds_min(search);
	const struct time_range window = {
		start - width - MAX(BASELINE_SECONDS_MAX, REFINED_HISTORY_BUCKETS * width_min),
		start + MAX(2 * width, BASELINE_SECONDS_MAX),
	};
	const struct series *series;
	cleanup(array_free) struct incident_list candidates = {};
	int ret = load_refined_series(search, incident, window, &series);
	if (ret == 0 && series)
		ret = add_incidents(search, &search->refined_set, series,
				    incident->unit == FINDING_UNIT_BYTES,
				    (struct time_range){ start, start + width }, &candidates);
	if (ret < 0)
		return ret;

	struct incident *best = NULL;
	array_for_each(candidate, &candidates.entries)
		if (!candidate->is_tentative && candidate->has_onset &&
		    (!best || incident_compute_score(candidate, window) >
				      incident_compute_score(best, window)))
			best = candidate;
	if (!best)
		return 0;
	if (incident->range.end > window.end && (!best->has_ended || !incident->is_tentative))
		return refine_long_incident(search, incident, best);
	best->recurrence_days = incident->recurrence_days;
	best->has_ended |= incident->has_ended;
	*incident = *best;
	return 0;
}
