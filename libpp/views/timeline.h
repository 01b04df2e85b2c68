/* The recorded time buckets of a profile that was loaded with NEED_TIMES. */
#ifndef TIMELINE_H
#define TIMELINE_H
#include "libpp/model/profile.h"

#define TIMELINE_BUCKETS_MAX 1000000

struct timeline_bucket {
	int64_t time;		 /* The start of the bucket, in Unix seconds. */
	double recorded_seconds; /* May be nonzero without samples, if the machine was idle. */
};

/*
 * Buckets sorted by time. A gap between consecutive buckets is an interval that was not recorded.
 */
struct timeline {
	ARRAY(struct timeline_bucket) buckets;
};

/*
 * Build the timeline of source @diff_index in the zero-initialized @timeline, which the caller
 * frees even on failure. Returns 0 or -errno.
 */
int timeline_build(struct timeline *timeline, const struct profile *profile, uint32_t diff_index,
		   struct error *err);
void timeline_free(struct timeline *timeline);

/* Return the start of the bucket after that at @index, or INT64_MAX for the last bucket. */
static inline int64_t timeline_get_bucket_limit(const struct timeline *timeline, size_t index)
{
	return index + 1 < timeline->buckets.count ? timeline->buckets.items[index + 1].time
						   : INT64_MAX;
}

#endif
