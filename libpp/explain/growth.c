#include "libpp/explain/growth.h"

#define GROWTH_FRACTION_MIN 0.25
/* Every program allocates as it starts, so a new service needs this many times the minimum. */
#define NEW_SERVICE_FACTOR 4
/* The earlier maximum is that of this many buckets, which covers the sawtooth of a heap. */
#define HISTORY_BUCKETS 1200
/* The edges of an incident are this fraction of the growth from its lowest and highest level. */
#define EDGE_FRACTION 0.02
/* A series that stays within this fraction of the growth from a straight line has no onset. */
#define LINEAR_FRACTION 0.1
/* Growth without an onset must last this long, to exclude a program's warm-up. */
#define UNBOUNDED_SECONDS_MIN 600
#define SEARCH_DEPTH_MAX 6

struct growth_search {
	const struct series_set *set;
	const struct series *series;
	double bytes_min;
	struct incident_list *incidents;
	size_t span_start, span_end; /* The bucket indexes that are being searched. */
};

static size_t find_peak(const float *values, size_t start, size_t end)
{
	size_t peak = start;
	for (size_t index = start; index < end; index++)
		peak = values[index] > values[peak] ? index : peak;
	return peak;
}

/*
 * Return the index at which @values lie farthest below the line from @start to @peak, or @start if
 * they are close to that line.
 */
static size_t find_knee(const float *values, size_t start, size_t peak)
{
	double growth = values[peak] - values[start], distance_max = LINEAR_FRACTION * growth;
	size_t knee = start;
	for (size_t index = start + 1; index < peak; index++) {
		double distance =
			values[start] + growth * (index - start) / (peak - start) - values[index];
		if (distance > distance_max) {
			distance_max = distance;
			knee = index;
		}
	}
	return knee;
}

/* Return the last index from @knee to before @peak at which the usage has not left @level. */
static size_t find_last_steady(const float *values, size_t knee, size_t peak, double level)
{
	size_t index = peak - 1;
	while (index > knee && values[index] > level + EDGE_FRACTION * (values[peak] - level))
		index--;
	/* The growth crosses the edge only some time after it began. */
	while (index > knee && values[index - 1] < values[index] && values[index] > level)
		index--;
	return index;
}

static bool is_large_enough(const struct growth_search *search, double level, double peak_bytes)
{
	double bytes_min = search->bytes_min * (level ? 1 : NEW_SERVICE_FACTOR);
	return peak_bytes - level >= MAX(bytes_min, GROWTH_FRACTION_MIN * level);
}

/* Return the incident from the index @start until the usage has reached that of @peak. */
static struct incident create_incident(const struct growth_search *search, size_t start,
				       size_t peak, double before)
{
	const float *values = search->series->values;
	size_t last = start;
	while (values[last] < values[peak] - EDGE_FRACTION * (values[peak] - before))
		last++;
	while (last < peak && values[last + 1] > values[last])
		last++;
	struct incident incident = incident_create(search->set, search->series, start, last + 1);
	incident.unit = FINDING_UNIT_BYTES;
	incident.before = before;
	incident.during = values[peak];
	incident.has_onset = start > search->span_start;
	incident.has_ended = last + 2 < search->span_end;
	return incident;
}

/* Add growth that was already in progress at the start of the span, if it is still held. */
static bool add_unbounded_growth(const struct growth_search *search, size_t peak)
{
	const float *values = search->series->values;
	size_t start = search->span_start;
	struct incident incident = create_incident(search, start, peak, values[start]);
	if (time_range_get_seconds(incident.range) < UNBOUNDED_SECONDS_MIN ||
	    values[search->span_end - 1] < values[peak] - LINEAR_FRACTION * values[peak] ||
	    !is_large_enough(search, values[start], values[peak]))
		return true;
	return array_push(&search->incidents->entries, incident);
}

static bool search_interval(const struct growth_search *search, size_t start, size_t end,
			    unsigned int depth)
{
	if (end <= start + 1 || depth == SEARCH_DEPTH_MAX)
		return true;
	const float *values = search->series->values;
	size_t peak = find_peak(values, start, end), knee = find_knee(values, start, peak);
	size_t history_start = knee - MIN(knee - search->span_start, HISTORY_BUCKETS);
	double level = values[find_peak(values, history_start, knee + 1)];
	size_t baseline_length_min = incident_get_baseline_length_min(search->set);
	if (peak > start && knee == search->span_start) {
		if (!add_unbounded_growth(search, peak))
			return false;
	} else if (peak > start && knee + 1 - history_start >= baseline_length_min &&
		   is_large_enough(search, level, values[peak])) {
		size_t onset = find_last_steady(values, knee, peak, level) + 1;
		struct incident incident = create_incident(search, onset, peak, values[onset - 1]);
		incident.baseline = series_set_get_range(
			search->set, incident_shorten_baseline(search->set, history_start, onset),
			onset);
		if (!array_push(&search->incidents->entries, incident))
			return false;
	}

	size_t trough = peak;
	while (trough < end && values[trough] > (values[knee] + values[peak]) / 2)
		trough++;
	return search_interval(search, start, knee + 1 < end ? knee + 1 : start, depth + 1) &&
	       search_interval(search, MAX(trough, peak + 1), end, depth + 1);
}

static bool compare_with_baseline(const struct growth_search *search)
{
	const struct series_set *set = search->set;
	const float *values = search->series->values;
	double level = values[find_peak(values, 0, set->baseline_bucket_count)];
	size_t start = search->span_start, peak = find_peak(values, start, search->span_end);
	if (!is_large_enough(search, level, values[peak]))
		return true;
	if (peak > start && values[start] <= level)
		start = find_last_steady(values, start, peak, level) + 1;
	struct incident incident = create_incident(search, start, peak, level);
	incident.baseline = series_set_get_range(set, 0, set->baseline_bucket_count);
	return array_push(&search->incidents->entries, incident);
}

bool growth_find_incidents(const struct series_set *set, const struct series *series,
			   double bytes_min, struct incident_list *incidents)
{
	struct growth_search search = { set, series, bytes_min, .incidents = incidents };
	for (size_t start = set->baseline_bucket_count; start < set->buckets.count;
	     start = search.span_end) {
		search.span_start = start;
		search.span_end = series_set_find_gap(set, start);
		if (!(set->baseline_bucket_count
			      ? compare_with_baseline(&search)
			      : search_interval(&search, start, search.span_end, 0)))
			return false;
	}
	return true;
}
