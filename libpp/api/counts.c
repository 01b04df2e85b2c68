#include "libpp/api/counts.h"

#include "libpp/formats/records.h"
#include "libpp/model/cost.h"
#include "libpp/model/difference.h"

struct count_values counts_get_values(const struct profile *profile,
				      const struct profile_class *class, const uint64_t *counts)
{
	uint32_t diff_index = profile->source_count - 1;
	uint32_t column = profile_get_column_index(profile, class->id, diff_index);
	uint64_t count = counts[column];
	bool has_waits = measure_has_waits(profile->measure);
	bool has_cpu_time = !has_waits && class->event->info.period_ns;
	return (struct count_values){
		.samples = profile_get_sample_count(profile, counts, column),
		.percent = 100.0 * count / MAX(class->total[diff_index], 1),
		.seconds = has_waits ? count / MICROSECONDS_PER_SECOND : -1,
		.bytes = profile->measure == MEASURE_MEMORY ? (int64_t)count : -1,
		.cpu_seconds = has_cpu_time ? profile_get_seconds(profile, column, count) : -1,
		.cpus = has_cpu_time ? profile_get_rate(profile, column, count) : -1,
	};
}

bool counts_are_zero(const struct profile *profile, const struct profile_class *class,
		     const uint64_t *counts)
{
	uint32_t first = profile_get_column_index(profile, class->id, 0);
	return !counts[first] && !counts[first + profile->source_count - 1];
}

bool counts_allocate_differences(const struct profile *profile, struct sysreport_list *list)
{
	if (profile->source_count == 1)
		return true;
	list->differences = calloc(list->item_count + 1, sizeof(*list->differences));
	return list->differences;
}

const struct sysreport_difference *counts_set_difference(const struct profile *profile,
							 const struct profile_class *class,
							 const uint64_t *counts,
							 const uint64_t *totals,
							 struct sysreport_list *list, size_t index)
{
	if (!list->differences)
		return NULL;
	struct profile_difference difference =
		profile_compute_difference(profile, class->id, counts, totals);
	uint32_t first = profile_get_column_index(profile, class->id, 0);
	list->differences[index] = (struct sysreport_difference){
		.samples_before = profile_get_sample_count(profile, counts, first),
		.bytes_before = profile->measure == MEASURE_MEMORY ? (int64_t)counts[first] : -1,
		.cost_before = difference.before,
		.cost = difference.after,
		.cost_unit = records_get_cost_unit(profile, class->id),
		.change = difference.percent,
		.noise = difference.is_noise,
	};
	return &list->differences[index];
}

int counts_compare_differences(const struct sysreport_difference *a,
			       const struct sysreport_difference *b)
{
	return a ? COMPARE(b->cost - b->cost_before, a->cost - a->cost_before) : 0;
}
