#include "libpp/explain/recurrence.h"

#include "libpp/model/times.h"

#define DAY_SECONDS 86400
/* The difference between two onsets in the time of day, in addition to their resolution. */
#define ONSET_TOLERANCE_SECONDS 300
#define SIZE_RATIO_MAX 3

/* Sort by series. Within a series, the latest incident that is not tentative comes first. */
static int compare_incidents(const void *left, const void *right)
{
	const struct incident *a = left, *b = right;
	return strcmp(a->service, b->service)		  ?:
	       COMPARE(a->unit, b->unit)		  ?:
	       COMPARE(a->state, b->state)		  ?:
	       COMPARE(a->is_tentative, b->is_tentative) ?:
							    COMPARE(b->range.start, a->range.start);
}

/* Return the size of @incident in a form that does not depend on the resolution. */
static double get_size(const struct incident *incident)
{
	double excess = incident->during - incident->before;
	return incident->unit == FINDING_UNIT_BYTES
		       ? excess
		       : excess * time_range_get_seconds(incident->range);
}

/* Return the middle of the first bucket of @incident, in local time, which cron also uses. */
static int64_t get_local_onset(const struct incident *incident)
{
	int64_t time = incident->range.start + incident->resolution_seconds / 2;
	return time + times_get_utc_offset(time);
}

/* Return the number of days from @other to @incident if it recurs then, and otherwise 0. */
static int64_t get_recurrence_offset(const struct incident *incident, const struct incident *other)
{
	if (!other->has_onset || get_size(other) > SIZE_RATIO_MAX * get_size(incident) ||
	    get_size(incident) > SIZE_RATIO_MAX * get_size(other))
		return 0;
	int64_t distance = get_local_onset(incident) - get_local_onset(other);
	int64_t whole_days = times_round_down(distance + DAY_SECONDS / 2, DAY_SECONDS);
	int64_t tolerance = ONSET_TOLERANCE_SECONDS +
			    (incident->resolution_seconds + other->resolution_seconds) / 2;
	/* Buckets of most of a day have no time of day. */
	if (tolerance > DAY_SECONDS / 8 || llabs(distance - whole_days) > tolerance)
		return 0;
	return whole_days / DAY_SECONDS;
}

void recurrence_merge_incidents(struct incident_list *incidents)
{
	array_sort(&incidents->entries, compare_incidents);
	struct incident *items = incidents->entries.items;
	size_t count = incidents->entries.count, kept_count = 0;
	for (size_t i = 0; i < count; i++) {
		/* A NULL service marks an incident that was merged into another. */
		if (!items[i].service)
			continue;
		struct incident incident = items[i];
		int64_t last_offset = 0;
		for (size_t j = i + 1; incident.has_onset && j < count; j++) {
			if (!items[j].service)
				continue;
			if (!incident_is_same_series(&incident, &items[j]))
				break;
			int64_t offset = get_recurrence_offset(&incident, &items[j]);
			if (!offset || offset == last_offset)
				continue;
			last_offset = offset;
			incident.recurrence_days = MAX(incident.recurrence_days, 1) + 1;
			items[j].service = NULL;
		}
		items[kept_count++] = incident;
	}
	incidents->entries.count = kept_count;
}
