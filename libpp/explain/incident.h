/* An interval in which one series of one service is elevated. Its cause is not yet known. */
#ifndef EXPLAIN_INCIDENT_H
#define EXPLAIN_INCIDENT_H
#include "libpp/explain/series.h"

/* A baseline has at least this duration, and this many buckets. */
#define BASELINE_SECONDS_MIN 10
#define BASELINE_BUCKETS_MIN 5
/* A baseline is shortened to this duration, or to two buckets if they are longer. */
#define BASELINE_SECONDS_MAX 300
/* An incident is routine if its series has this many similar ones around it. */
#define ROUTINE_PEER_COUNT 3

struct incident {
	/* These fields are as in struct finding. */
	const char *service;
	enum finding_unit unit;
	enum thread_state state;
	struct time_range range, baseline;
	uint32_t resolution_seconds, recurrence_days;
	bool has_onset, has_ended;
	double before, during;

	/* The series was that of this function, because the service's total is steady; or NULL. */
	const char *symbol;
	/* The rise is diluted in wide buckets, and counts only if narrower ones confirm it. */
	bool is_tentative;
	/* If @is_routine, it counts only if its code differs from that of each of @peers. */
	bool is_routine;
	struct time_range peers[ROUTINE_PEER_COUNT]; /* Unused elements are zeroed. */
};

struct incident_list {
	ARRAY(struct incident) entries;
};

static inline enum profile_measure incident_get_measure(const struct incident *incident)
{
	if (incident->unit == FINDING_UNIT_BYTES)
		return MEASURE_MEMORY;
	return incident->unit == FINDING_UNIT_THREADS ? MEASURE_OFF_CPU : MEASURE_CPU;
}

static inline bool incident_is_same_series(const struct incident *a, const struct incident *b)
{
	return a->service == b->service && a->unit == b->unit && a->state == b->state;
}

/* Return the ranking key of @incident, for its part that overlaps @range. */
double incident_compute_score(const struct incident *incident, struct time_range range);

/* Return an incident in @series, from the bucket index @start to @end, without its amounts. */
struct incident incident_create(const struct series_set *set, const struct series *series,
				size_t start, size_t end);

/* Return the number of buckets of @set that a baseline needs. */
static inline size_t incident_get_baseline_length_min(const struct series_set *set)
{
	return MAX(BASELINE_SECONDS_MIN / MAX(set->resolution_seconds, 1), BASELINE_BUCKETS_MIN);
}

/* Return the first bucket index of the part of the baseline from @start to @end that is used. */
size_t incident_shorten_baseline(const struct series_set *set, size_t start, size_t end);

#endif
