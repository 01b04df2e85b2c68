#include "libpp/explain/series.h"

#include "libpp/model/cost.h"
#include "libpp/views/timeline.h"

/* A series with less time or a lower peak than this cannot contain a finding. */
#define SERIES_SECONDS_MIN 1
#define SERIES_BYTES_MIN (1 << 20)
/* The rate of a bucket is too noisy if less than this fraction of it was recorded. */
#define BUCKET_COVERAGE_MIN 0.5
#define SEGMENT_SECONDS_MIN 10

struct series_builder {
	struct series_set *set;
	struct explain_context *context;
	const struct profile *profile;
	/* Maps a sample's time and diff index to the index of its bucket plus 1. */
	struct map bucket_numbers;
	/* Maps a service of the profile and a state to the index of its series plus 1. */
	struct map series_numbers;
};

static void free_builder(struct series_builder *builder)
{
	map_free(&builder->bucket_numbers);
	map_free(&builder->series_numbers);
}

void series_set_free(struct series_set *set)
{
	array_for_each(series, &set->entries)
		free(series->values);
	array_free(&set->entries);
	array_free(&set->buckets);
	*set = (struct series_set){};
}

static uint64_t make_bucket_key(int64_t time, uint32_t diff_index)
{
	return (uint64_t)time << 1 | diff_index;
}

static uint64_t make_series_key(const struct profile *profile, uint32_t task,
				enum thread_state state)
{
	return (uintptr_t)profile->tasks.items[task]->service * THREAD_STATE_COUNT + state;
}

static bool add_bucket(struct series_builder *builder, uint64_t key, struct series_bucket bucket)
{
	return array_push(&builder->set->buckets, bucket) &&
	       map_put(&builder->bucket_numbers, key, builder->set->buckets.count);
}

static int add_time_buckets(struct series_builder *builder, uint32_t diff_index)
{
	const struct profile *profile = builder->profile;
	const struct profile_source *source = &profile->sources[diff_index];
	cleanup(timeline_free) struct timeline timeline = {};
	int ret = timeline_build(&timeline, profile, diff_index, builder->context->err);
	if (ret < 0 || !source->spans.count)
		return ret;
	const struct time_range extent = {
		source->spans.items[0].start_ms / 1000,
		howmany(source->spans.items[source->spans.count - 1].end_ms, 1000),
	};
	double seconds_min = BUCKET_COVERAGE_MIN *
			     MIN(profile->bucket_seconds, MAX(time_range_get_seconds(extent), 1));
	builder->set->resolution_seconds = profile->bucket_seconds;
	array_for_each(item, &timeline.buckets) {
		const struct time_range range = { item->time,
						  item->time + profile->bucket_seconds };
		const struct series_bucket bucket = { time_range_intersect(range, extent),
						      item->recorded_seconds };
		if (item->recorded_seconds >= seconds_min &&
		    !add_bucket(builder, make_bucket_key(item->time, diff_index), bucket))
			return error_no_memory(builder->context->err);
	}
	return 0;
}

static int add_segment_buckets(struct series_builder *builder, const struct segment_list *segments)
{
	double total_seconds = 0;
	array_for_each(info, &segments->entries) {
		struct series_bucket bucket = { { info->start_ms / 1000, info->end_ms / 1000 },
						(info->end_ms - info->start_ms) / 1e3 };
		if (bucket.recorded_seconds < SEGMENT_SECONDS_MIN)
			continue;
		total_seconds += bucket.recorded_seconds;
		if (!add_bucket(builder, make_bucket_key(info->id, 0), bucket))
			return error_no_memory(builder->context->err);
	}
	builder->set->resolution_seconds =
		roundup((uint32_t)(total_seconds / MAX(builder->set->buckets.count, 1)) ?: 1, 60);
	return 0;
}

/* Return the values of the service of @task in @state, adding them if needed; or NULL. */
static float *find_or_add_values(struct series_builder *builder, uint32_t task,
				 enum thread_state state)
{
	struct series_set *set = builder->set;
	uint64_t key = make_series_key(builder->profile, task, state);
	uint64_t number = map_get(&builder->series_numbers, key);
	if (number)
		return set->entries.items[number - 1].values;
	struct series *series = array_add(&set->entries);
	if (!series || !map_put(&builder->series_numbers, key, set->entries.count))
		return NULL;
	series->service = explain_intern_string(builder->context,
						builder->profile->tasks.items[task]->service);
	series->state = state;
	series->values = calloc(set->buckets.count + 1, sizeof(*series->values));
	return series->values;
}

static bool add_rates(struct series_builder *builder)
{
	const struct profile *profile = builder->profile;
	int class = query_find_class(profile);
	if (class < 0)
		return true;
	double seconds_per_count =
		profile_get_seconds(profile, profile_get_column_index(profile, class, 0), 1);
	cleanup(map_free) struct map totals = {};
	array_for_each(sample, &profile->samples) {
		uint64_t key = make_series_key(profile, sample->task, sample->state);
		if (sample->class == class && sample->count && sample->state != STATE_IDLE &&
		    !map_put(&totals, key, map_get(&totals, key) + sample->count))
			return false;
	}
	array_for_each(sample, &profile->samples) {
		uint64_t total =
			map_get(&totals, make_series_key(profile, sample->task, sample->state));
		uint64_t number = map_get(&builder->bucket_numbers,
					  make_bucket_key(sample->time, sample->diff_index));
		if (sample->class != class || !number ||
		    total * seconds_per_count < SERIES_SECONDS_MIN)
			continue;
		float *values = find_or_add_values(builder, sample->task, sample->state);
		if (!values)
			return false;
		values[number - 1] += sample->count * seconds_per_count /
				      builder->set->buckets.items[number - 1].recorded_seconds;
	}
	return true;
}

/* The usage of one service. */
struct service_usage {
	struct usage_summary summary;
	uint32_t task;
	float *values; /* NULL if the usage is negligible. */
};

struct usage_totals {
	ARRAY(struct service_usage) services;
	struct map numbers; /* Maps a series key to an index in @services plus 1. */
};

static void free_usage_totals(struct usage_totals *totals)
{
	array_free(&totals->services);
	map_free(&totals->numbers);
}

static bool apply_usage_change(const struct profile *profile, struct usage_totals *totals,
			       const struct usage_change *change)
{
	uint64_t key = make_series_key(profile, change->task, STATE_RUNNING);
	if (!map_get(&totals->numbers, key) &&
	    (!array_push(&totals->services, (struct service_usage){ .task = change->task }) ||
	     !map_put(&totals->numbers, key, totals->services.count)))
		return false;
	usage_summary_apply(&totals->services.items[map_get(&totals->numbers, key) - 1].summary,
			    change);
	return true;
}

/* Add the usage of source @diff_index to its buckets, which are those from @start to @end. */
static bool add_usage(struct series_builder *builder, uint32_t diff_index, size_t start, size_t end)
{
	const struct profile *profile = builder->profile;
	auto changes = &profile->sources[diff_index].usage_changes;
	cleanup(free_usage_totals) struct usage_totals totals = {};
	array_for_each(change, changes)
		if (!apply_usage_change(profile, &totals, change))
			return false;
	array_for_each(service, &totals.services) {
		if (service->summary.peak_bytes >= SERIES_BYTES_MIN &&
		    !(service->values = find_or_add_values(builder, service->task, STATE_RUNNING)))
			return false;
		service->summary = (struct usage_summary){};
	}
	for (size_t index = start, next = 0; index < end; index++) {
		int64_t bucket_end = builder->set->buckets.items[index].range.end;
		for (; next < changes->count && changes->items[next].second < bucket_end; next++)
			if (!apply_usage_change(profile, &totals, &changes->items[next]))
				return false;
		array_for_each(service, &totals.services) {
			if (service->values)
				service->values[index] = service->summary.peak_bytes;
			usage_summary_restart(&service->summary);
		}
	}
	return true;
}

static bool add_values(struct series_builder *builder)
{
	const struct series_set *set = builder->set;
	if (builder->profile->measure != MEASURE_MEMORY)
		return add_rates(builder);
	uint32_t last_index = builder->profile->source_count - 1;
	return (!last_index || add_usage(builder, 0, 0, set->baseline_bucket_count)) &&
	       add_usage(builder, last_index, set->baseline_bucket_count, set->buckets.count);
}

int series_set_build(struct series_set *set, struct explain_context *context,
		     const struct profile *profile, const struct segment_list *segments)
{
	cleanup(free_builder) struct series_builder builder = { set, context, .profile = profile };
	for (uint32_t diff_index = 0; diff_index < profile->source_count; diff_index++) {
		set->baseline_bucket_count = set->buckets.count;
		int ret = segments ? add_segment_buckets(&builder, segments)
				   : add_time_buckets(&builder, diff_index);
		if (ret < 0)
			return ret;
	}
	return add_values(&builder) ? 0 : error_no_memory(context->err);
}

const struct series *series_set_find(const struct series_set *set, const char *service,
				     enum thread_state state)
{
	array_for_each(series, &set->entries)
		if (series->service == service && series->state == state)
			return series;
	return NULL;
}

size_t series_set_find_gap(const struct series_set *set, size_t start)
{
	const struct series_bucket *buckets = set->buckets.items;
	size_t end = start + 1;
	while (end < set->buckets.count &&
	       buckets[end].range.start - buckets[end - 1].range.end <= SERIES_GAP_SECONDS)
		end++;
	return end;
}
