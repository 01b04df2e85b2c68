/* Loading of a profile from stores. */
#ifndef LOAD_H
#define LOAD_H
#include "libpp/model/profile.h"
#include "libpp/query/load_inputs.h"
#include "libpp/query/load_options.h"
#include "libpp/query/spec.h"

/*
 * Retention can delete a segment while it is being read. The load is then retried, up to this many
 * attempts.
 */
#define LOAD_ATTEMPT_COUNT_MAX 100
/* The widest time bucket. */
#define LOAD_STEP_SECONDS_MAX (3650 * 86400LL)

/*
 * Set the time buckets of @profile for the range from @start to @end, of which @recorded_seconds
 * were recorded. The bucket width is a multiple of @resolution.
 */
void load_choose_time_buckets(struct profile *profile, const struct load_options *options,
			      int64_t start, int64_t end, int64_t recorded_seconds,
			      uint32_t resolution);

/*
 * Load and finish the profile that @specs selects; the caller destroys *@profile. Returns 0 or
 * -errno. If a specification selects no samples, the result is -ENODATA and @err suggests the
 * closest match.
 */
int load_profile(const struct specs *specs, const struct load_options *options,
		 struct profile **profile, struct error *err);

/*
 * Set the ->memory_metric of @profile from `event:`, or else from @ends_with_malloc, which says for
 * each source whether its recording ends with malloc samples. Returns 0 or -EINVAL.
 */
int load_choose_memory_metric(struct profile *profile, const struct specs *specs,
			      const bool ends_with_malloc[static 2], struct error *err);

/*
 * After a load with @options has failed with -ENODATA and @err, set ->usage_only and call @load,
 * if the measure is MEASURE_MEMORY. Returns 0 or -errno. With 0 or -ENODATA, @err keeps the message
 * of the first load, which says why there are no samples.
 */
int load_retry_usage_only(struct load_options *options, int (*load)(void *context), void *context,
			  struct error *err);

#endif
