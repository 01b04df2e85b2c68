#include "libpp/explain/change_points.h"

#include <math.h>

/* A rise is at least this fraction of the baseline's mean, or the second one if it is tentative. */
#define RISE_FRACTION_MIN 0.25
#define TENTATIVE_FRACTION_MIN 0.02
/* A rise is at least this many standard deviations of the baseline's block means. */
#define RISE_DEVIATIONS_MIN 4
#define INCIDENT_SECONDS_MIN 2.5
/*
 * A workload's own drift can reach this ratio. A smaller rise must last for this long, and must
 * stand out from the longest baseline that is available.
 */
#define DRIFT_RATIO_MAX 2
#define SMALL_RISE_SECONDS_MIN 10
/* An incident ends after this many buckets, or a tenth of its length, that add nothing to it. */
#define RECOVERY_BUCKETS 5
/* The edges of an incident are where the series crosses this fraction of the median rise. */
#define EDGE_FRACTION 0.35
/* With wide buckets, the longest baseline that is tested has this many of them. */
#define TESTED_BUCKETS_MAX 12
/* A rise within another incident needs a baseline that is this many times the minimum. */
#define NESTED_BASELINE_FACTOR 6
/* Similar bursts are sought this far before and after an incident. */
#define ROUTINE_RADIUS_SECONDS 1800
/* A burst is similar if it has this fraction of the incident's rise for a quarter of its length. */
#define PEER_FRACTION_MIN 0.6
#define PEER_LENGTH_DIVISOR 4
#define PEER_BUCKETS_MIN 3
/* A train of bursts is new if the series was quiet for this many of its periods before it. */
#define ROUTINE_QUIET_PERIODS 5

/* A half-open range of bucket indexes. */
struct interval {
	size_t start, end;
};

struct prefix_sums {
	double seconds, values, squares;
};

struct detector {
	const struct series_set *set;
	const struct series *series;
	const struct rise_threshold *threshold;
	struct incident_list *incidents;
	struct prefix_sums *sums; /* Over the buckets before each index, weighted by duration. */
	float *scratch;
	struct interval span; /* The buckets that are being searched. */
	size_t baseline_length_min;
};

struct rise {
	struct interval baseline, interval;
	bool is_tentative;
	bool is_baseline_shortened; /* A longer baseline is available, and is less steady. */
};

static void free_detector(struct detector *detector)
{
	free(detector->sums);
	free(detector->scratch);
}

static size_t get_length(struct interval interval)
{
	return interval.end - interval.start;
}

static double get_seconds(const struct detector *detector, struct interval interval)
{
	return detector->sums[interval.end].seconds - detector->sums[interval.start].seconds;
}

static double get_mean(const struct detector *detector, struct interval interval)
{
	return (detector->sums[interval.end].values - detector->sums[interval.start].values) /
	       get_seconds(detector, interval);
}

static double get_deviation(const struct detector *detector, struct interval interval)
{
	double squares =
		detector->sums[interval.end].squares - detector->sums[interval.start].squares;
	double mean = get_mean(detector, interval);
	return sqrt(MAX(squares / get_seconds(detector, interval) - mean * mean, 0));
}

/*
 * Return the standard deviation of the means of @block_length buckets in @baseline. Unlike a
 * sampling error, it includes the workload's own variation at that time scale.
 */
static double get_block_deviation(const struct detector *detector, struct interval baseline,
				  size_t block_length)
{
	double mean = get_mean(detector, baseline), squares = 0;
	size_t block_count = get_length(baseline) / block_length;
	for (size_t i = 0; i < block_count; i++) {
		size_t end = baseline.end - i * block_length;
		squares += pow(
			get_mean(detector, (struct interval){ end - block_length, end }) - mean, 2);
	}
	return sqrt(squares / MAX(block_count - 1, 1));
}

static int compare_floats(const void *left, const void *right)
{
	return COMPARE(*(const float *)left, *(const float *)right);
}

static double get_median(const struct detector *detector, struct interval interval)
{
	size_t length = get_length(interval);
	memcpy(detector->scratch, detector->series->values + interval.start,
	       length * sizeof(float));
	qsort(detector->scratch, length, sizeof(float), compare_floats);
	return detector->scratch[length / 2];
}

/* Return the interval from @start that maximizes the cumulative sum above @level. */
static struct interval extend_interval(const struct detector *detector, size_t start, double level)
{
	struct interval best = { start, start };
	double sum = 0, best_sum = 0;
	for (size_t index = start; index < detector->span.end && sum >= 0; index++) {
		if (index - best.end >= MAX(RECOVERY_BUCKETS, get_length(best) / 10))
			break;
		sum += detector->series->values[index] - level;
		if (sum > best_sum) {
			best_sum = sum;
			best.end = index + 1;
		}
	}
	return best;
}

/* Return the part of @interval that has the maximum sum of @values above @level. */
static struct interval trim_interval(const float *values, struct interval interval, double level)
{
	struct interval best = { interval.start, interval.start };
	double sum = 0, best_sum = 0;
	for (size_t start = interval.start, index = start; index < interval.end; index++) {
		sum += values[index] - level;
		if (sum > best_sum) {
			best_sum = sum;
			best = (struct interval){ start, index + 1 };
		} else if (sum <= 0) {
			sum = 0;
			start = index + 1;
		}
	}
	return best;
}

static double get_rise_min(const struct detector *detector, double mean, bool is_tentative)
{
	if (is_tentative)
		return MAX(TENTATIVE_FRACTION_MIN * mean,
			   detector->threshold->seconds / detector->set->resolution_seconds);
	return MAX(RISE_FRACTION_MIN * mean, detector->threshold->rate);
}

static bool is_large_enough(const struct detector *detector, const struct rise *rise)
{
	if (!get_length(rise->interval))
		return false;
	double mean = get_mean(detector, rise->baseline);
	double excess = get_mean(detector, rise->interval) - mean;
	double seconds = get_seconds(detector, rise->interval);
	if (mean + excess < DRIFT_RATIO_MAX * mean &&
	    (rise->is_baseline_shortened || seconds < SMALL_RISE_SECONDS_MIN))
		return false;
	return excess >= get_rise_min(detector, mean, rise->is_tentative) &&
	       seconds >= INCIDENT_SECONDS_MIN && excess * seconds >= detector->threshold->seconds;
}

static bool exceeds_variation(const struct detector *detector, const struct rise *rise)
{
	size_t block_length = MAX(get_length(rise->baseline) / BASELINE_BUCKETS_MIN, 1);
	block_length = MIN(block_length, get_length(rise->interval));
	double level =
		get_mean(detector, rise->baseline) +
		RISE_DEVIATIONS_MIN * get_block_deviation(detector, rise->baseline, block_length);
	/* The first block must pass too, because a gradual trend is not an incident. */
	const struct interval first_block = { rise->interval.start,
					      rise->interval.start + block_length };
	return get_mean(detector, rise->interval) >= level &&
	       (detector->set->baseline_bucket_count || get_mean(detector, first_block) >= level);
}

/* Return whether a rise over @rise->baseline begins at @start, and set @rise->interval if so. */
static bool test_rise(const struct detector *detector, size_t start, struct rise *rise)
{
	double mean = get_mean(detector, rise->baseline);
	double margin = get_rise_min(detector, mean, rise->is_tentative) / 2;
	rise->interval = extend_interval(
		detector, start, mean + MAX(margin, get_deviation(detector, rise->baseline)));
	/* Testing before the trim avoids computing a median at each bucket of a trend. */
	if (!is_large_enough(detector, rise) || !exceeds_variation(detector, rise))
		return false;
	double edge_level = mean + EDGE_FRACTION * (get_median(detector, rise->interval) - mean);
	rise->interval = trim_interval(detector->series->values, rise->interval, edge_level);
	return rise->interval.start == start && is_large_enough(detector, rise) &&
	       exceeds_variation(detector, rise);
}

/* Like test_rise(), with the longest baseline from @earliest to @start for which it succeeds. */
static bool find_rise(const struct detector *detector, size_t earliest, size_t start,
		      struct rise *rise)
{
	size_t length_max =
		MAX(BASELINE_SECONDS_MAX / detector->set->resolution_seconds, TESTED_BUCKETS_MAX);
	length_max = MIN(length_max, start - earliest);
	for (size_t length = length_max; length >= detector->baseline_length_min; length /= 2) {
		*rise = (struct rise){ .baseline = { start - length, start },
				       .is_baseline_shortened = length < length_max };
		if (test_rise(detector, start, rise))
			return true;
		rise->is_tentative = true;
		if (detector->threshold->accepts_tentative && test_rise(detector, start, rise))
			return true;
	}
	return false;
}

/*
 * Find the bursts in @search that are similar to @rise. Store up to ROUTINE_PEER_COUNT
 * of them in @peers, keeping the last ones if they precede @rise. Returns their total number, and
 * extends @train to cover their starts.
 */
static size_t find_peers(const struct detector *detector, const struct rise *rise,
			 struct interval search, struct interval *train, struct time_range *peers,
			 size_t peer_count)
{
	double mean = get_mean(detector, rise->baseline);
	double excess = get_mean(detector, rise->interval) - mean;
	size_t length = get_length(rise->interval);
	length = MAX(length / PEER_LENGTH_DIVISOR, MIN(length, PEER_BUCKETS_MIN));
	double level = mean + PEER_FRACTION_MIN * excess;
	for (size_t start = search.start; start + length <= search.end; start++) {
		struct interval window = { start, start + length }, best = window;
		if (get_mean(detector, window) < level)
			continue;
		for (; window.end <= search.end && get_mean(detector, window) > (mean + level) / 2;
		     window.start++, window.end++)
			if (get_mean(detector, window) > get_mean(detector, best))
				best = window;
		if (peer_count < ROUTINE_PEER_COUNT || start < rise->interval.start)
			peers[peer_count % ROUTINE_PEER_COUNT] =
				series_set_get_range(detector->set, best.start, best.end);
		peer_count++;
		*train = (struct interval){ MIN(train->start, best.start),
					    MAX(train->end, best.start) };
		start = window.start;
	}
	return peer_count;
}

/* Return whether bursts like @rise are normal for the series, and set @peers to some of them. */
static bool is_routine(const struct detector *detector, const struct rise *rise,
		       struct time_range peers[static ROUTINE_PEER_COUNT])
{
	size_t radius = ROUTINE_RADIUS_SECONDS / detector->set->resolution_seconds;
	struct interval own = rise->interval, train = { own.start, own.start };
	struct interval before = { own.start - MIN(radius, own.start - detector->span.start),
				   own.start };
	struct interval after = { own.end, MIN(own.end + radius, detector->span.end) };
	size_t peer_count = find_peers(detector, rise, before, &train, peers, 0);
	peer_count = find_peers(detector, rise, after, &train, peers, peer_count);
	return peer_count >= ROUTINE_PEER_COUNT &&
	       (train.start - before.start) * peer_count <
		       ROUTINE_QUIET_PERIODS * get_length(train);
}

/* Return the history before the baseline of @rise if most of it is near the level of @rise. */
static struct interval find_time_before_dip(const struct detector *detector,
					    const struct rise *rise)
{
	size_t radius = ROUTINE_RADIUS_SECONDS / detector->set->resolution_seconds;
	size_t start =
		rise->interval.start - MIN(radius, rise->interval.start - detector->span.start);
	if (start >= rise->baseline.start ||
	    2 * get_median(detector, (struct interval){ start, rise->interval.start }) <
		    get_mean(detector, rise->baseline) + get_median(detector, rise->interval))
		return (struct interval){};
	return (struct interval){ start, rise->baseline.start };
}

static bool add_incident(const struct detector *detector, const struct rise *rise)
{
	const struct series_set *set = detector->set;
	struct interval baseline = rise->baseline;
	struct incident incident =
		incident_create(set, detector->series, rise->interval.start, rise->interval.end);
	if (!set->baseline_bucket_count) {
		baseline.start = incident_shorten_baseline(set, baseline.start, baseline.end);
		struct interval history = find_time_before_dip(detector, rise);
		if (get_length(history))
			incident.peers[0] = series_set_get_range(set, history.start, history.end);
		incident.is_routine =
			get_length(history) || is_routine(detector, rise, incident.peers);
	}
	incident.baseline = series_set_get_range(set, baseline.start, baseline.end);
	incident.before = get_mean(detector, baseline);
	incident.during = get_mean(detector, rise->interval);
	incident.has_onset = rise->interval.start > detector->span.start;
	/* The last bucket of a running recording can be incomplete. */
	incident.has_ended =
		rise->interval.end + (set->resolution_seconds == 1) < detector->span.end;
	incident.is_tentative = rise->is_tentative;
	return array_push(&detector->incidents->entries, incident);
}

/* Return the first index that the baseline of a rise at @start can have, or @start if none. */
static size_t get_earliest_baseline(const struct detector *detector, const struct rise *outer,
				    const struct rise *last, size_t start)
{
	if (start < last->interval.end) {
		size_t length_min = NESTED_BASELINE_FACTOR * detector->baseline_length_min;
		return start >= last->interval.start + length_min ? last->interval.start : start;
	}
	return start < outer->interval.end ? last->interval.end
					   : MAX(last->interval.end, outer->interval.end);
}

static bool search_span(const struct detector *detector)
{
	/* @last is the latest rise. @outer is the one that ends last, and may contain @last. */
	struct rise last = { .interval = { detector->span.start, detector->span.start } };
	struct rise outer = last, rise;
	for (size_t start = detector->span.start; start < detector->span.end; start++) {
		size_t earliest = get_earliest_baseline(detector, &outer, &last, start);
		bool is_found = find_rise(detector, earliest, start, &rise);
		/* Shortly after an incident, the steady time is the one before that incident. */
		if (!is_found && get_length(last.baseline) && start > last.interval.end &&
		    start - last.interval.end < detector->baseline_length_min) {
			rise = (struct rise){ .baseline = last.baseline };
			is_found = test_rise(detector, start, &rise);
		}
		if (!is_found)
			continue;
		if (!add_incident(detector, &rise))
			return false;
		/* A tentative rise or the end of a dip must not hide a later incident. */
		if (get_length(find_time_before_dip(detector, &rise)))
			rise = (struct rise){ .interval = { start, start } };
		else if (rise.is_tentative)
			rise.interval.end = start;
		last = rise;
		outer = rise.interval.end > outer.interval.end ? rise : outer;
	}
	return true;
}

static bool compare_with_baseline(const struct detector *detector)
{
	struct rise rise = { .baseline = { 0, detector->set->baseline_bucket_count } };
	for (size_t start = detector->span.start; start < detector->span.end; start++) {
		if (!test_rise(detector, start, &rise))
			continue;
		if (!add_incident(detector, &rise))
			return false;
		start = rise.interval.end;
	}
	return true;
}

bool change_points_find_incidents(const struct series_set *set, const struct series *series,
				  const struct rise_threshold *threshold,
				  struct incident_list *incidents)
{
	size_t bucket_count = set->buckets.count;
	cleanup(free_detector) struct detector detector = {
		set,
		series,
		threshold,
		incidents,
		.sums = calloc(bucket_count + 1, sizeof(*detector.sums)),
		.scratch = calloc(bucket_count + 1, sizeof(*detector.scratch)),
		.baseline_length_min = incident_get_baseline_length_min(set),
	};
	if (!detector.sums || !detector.scratch)
		return false;
	for (size_t i = 0; i < bucket_count; i++) {
		double seconds = set->buckets.items[i].recorded_seconds, value = series->values[i];
		detector.sums[i + 1] = (struct prefix_sums){
			detector.sums[i].seconds + seconds,
			detector.sums[i].values + seconds * value,
			detector.sums[i].squares + seconds * value * value,
		};
	}
	for (size_t start = set->baseline_bucket_count; start < bucket_count;
	     start = detector.span.end) {
		detector.span = (struct interval){ start, series_set_find_gap(set, start) };
		if (!(set->baseline_bucket_count ? compare_with_baseline(&detector)
						 : search_span(&detector)))
			return false;
	}
	return true;
}

int64_t change_points_find_end(const struct series_set *set, const struct series *series,
			       const struct incident *incident)
{
	double level = incident->before + EDGE_FRACTION * (incident->during - incident->before);
	struct interval interval =
		trim_interval(series->values, (struct interval){ 0, set->buckets.count }, level);
	return get_length(interval) ? set->buckets.items[interval.end - 1].range.end
				    : incident->range.end;
}
