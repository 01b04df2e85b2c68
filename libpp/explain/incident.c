#include "libpp/explain/incident.h"

/* The score of a doubling of memory usage, relative to that of one CPU for the same time. */
#define MEMORY_WEIGHT 0.5

double incident_compute_score(const struct incident *incident, struct time_range range)
{
	/* States that are usually the symptom of another service's incident rank lower. */
	static const double state_weights[THREAD_STATE_COUNT] = {
		[STATE_RUNNABLE] = 0.4, [STATE_CPU_QUOTA] = 2, [STATE_DISK] = 1,
		[STATE_RECLAIM] = 2,	[STATE_LOCK] = 1,      [STATE_NETWORK] = 0.5,
		[STATE_PIPE] = 0.2,	[STATE_CHILD] = 0.2,   [STATE_SLEEP] = 0.2,
		[STATE_OTHER] = 0.2,
	};
	double excess = MAX(incident->during - incident->before, 0);
	double seconds = time_range_get_overlap(incident->range, range);
	if (incident->unit == FINDING_UNIT_CPUS)
		return seconds * excess;
	if (incident->unit == FINDING_UNIT_BYTES)
		return seconds * 2 * MEMORY_WEIGHT * excess / MAX(incident->during, 1);
	/* The number of waiting threads reflects the size of a pool more than the severity. */
	return seconds * state_weights[incident->state] * excess / (1 + excess);
}

struct incident incident_create(const struct series_set *set, const struct series *series,
				size_t start, size_t end)
{
	return (struct incident){
		.service = series->service,
		.unit = series->state == STATE_RUNNING ? FINDING_UNIT_CPUS : FINDING_UNIT_THREADS,
		.state = series->state,
		.range = series_set_get_range(set, start, end),
		.resolution_seconds = set->resolution_seconds,
	};
}

size_t incident_shorten_baseline(const struct series_set *set, size_t start, size_t end)
{
	size_t length_max = MAX(BASELINE_SECONDS_MAX / set->resolution_seconds, 2);
	return end - MIN(end - start, length_max);
}
