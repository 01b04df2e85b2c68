/* Time series of each service, which are cheap to load because they have no call paths. */
#ifndef EXPLAIN_SERIES_H
#define EXPLAIN_SERIES_H
#include "libdb/format/store_types.h"
#include "libpp/explain/query.h"

/* A longer interval between two buckets is a gap in the recording. */
#define SERIES_GAP_SECONDS 5

struct series_bucket {
	struct time_range range;
	double recorded_seconds; /* Not 0. */
};

struct series {
	const char *service; /* Belongs to the explanation, so equal names have equal addresses. */
	enum thread_state state;
	/* For each bucket: CPUs, waiting threads, or the peak usage in bytes. */
	float *values;
};

struct series_set {
	ARRAY(struct series_bucket) buckets; /* Sorted by diff index, and then by time. */
	size_t baseline_bucket_count;	     /* The number of buckets with diff index 0 of 2. */
	uint32_t resolution_seconds;	     /* The typical width of a bucket. */
	ARRAY(struct series) entries;
};

void series_set_free(struct series_set *set);

/*
 * Fill the zero-initialized @set from @profile, which has NEED_TIMES. With MEASURE_MEMORY, the
 * series are the usage. Otherwise there is one for each service and state, except for STATE_IDLE
 * and for those with negligible totals. If @segments is not NULL, @profile separates segments, and
 * each of @segments is a bucket. Returns 0 or -errno.
 */
int series_set_build(struct series_set *set, struct explain_context *context,
		     const struct profile *profile, const struct segment_list *segments);

/* Return the series of @service, which belongs to the explanation, in @state; or NULL. */
const struct series *series_set_find(const struct series_set *set, const char *service,
				     enum thread_state state);

/* Return the end of the buckets that follow the index @start without a gap. */
size_t series_set_find_gap(const struct series_set *set, size_t start);

/* Return the time range of the buckets from the index @start to @end, which are not empty. */
static inline struct time_range series_set_get_range(const struct series_set *set, size_t start,
						     size_t end)
{
	return (struct time_range){ set->buckets.items[start].range.start,
				    set->buckets.items[end - 1].range.end };
}

#endif
