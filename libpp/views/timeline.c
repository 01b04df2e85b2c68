#include "libpp/views/timeline.h"

#include "libutil/error.h"

void timeline_free(struct timeline *timeline)
{
	array_free(&timeline->buckets);
}

static int add_bucket(struct timeline *timeline, struct map *indexes, int64_t time, double seconds)
{
	uint64_t cached = map_get(indexes, time);
	if (cached) {
		timeline->buckets.items[cached - 1].recorded_seconds += seconds;
		return 0;
	}
	if (timeline->buckets.count == TIMELINE_BUCKETS_MAX)
		return -E2BIG;
	bool added = array_push(&timeline->buckets, (struct timeline_bucket){ time, seconds });
	return added && map_put(indexes, time, timeline->buckets.count) ? 0 : -ENOMEM;
}

static int compare_buckets(const void *left, const void *right)
{
	const struct timeline_bucket *a = left, *b = right;
	return COMPARE(a->time, b->time);
}

int timeline_build(struct timeline *timeline, const struct profile *profile, uint32_t diff_index,
		   struct error *err)
{
	cleanup(map_free) struct map indexes = {};
	int64_t bucket_seconds = profile->bucket_seconds;
	int ret = 0;
	array_for_each(span, &profile->sources[diff_index].spans) {
		int64_t time = profile_get_bucket_start(profile, span->start_ms / 1000);
		for (; !ret && time * 1000 < span->end_ms; time += bucket_seconds) {
			int64_t recorded_ms = MIN(span->end_ms, (time + bucket_seconds) * 1000) -
					      MAX(span->start_ms, time * 1000);
			ret = add_bucket(timeline, &indexes, time, recorded_ms / 1e3);
		}
	}
	/* After a clock change, samples can lie outside the recorded spans. */
	array_for_each(sample, &profile->samples)
		if (!ret && sample->diff_index == diff_index)
			ret = add_bucket(timeline, &indexes, sample->time, 0);

	if (ret == -E2BIG)
		return error_set(err, E2BIG, "the timeline has over %d rows; use a longer --step",
				 TIMELINE_BUCKETS_MAX);
	array_sort(&timeline->buckets, compare_buckets);
	return ret < 0 ? error_no_memory(err) : 0;
}
