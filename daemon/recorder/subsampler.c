#include "daemon/recorder/subsampler.h"

#include <sys/param.h>

#define WEIGHT_MAX 64
/* The recorder is single-threaded, so its ring buffers would overflow at a load near 1. */
#define CPU_LOAD_MAX 0.7
/* The token bucket's capacity, in seconds of usage at the CPU limit. */
#define CREDIT_SECONDS 20

void subsampler_update(struct subsampler *subsampler, int64_t time, int64_t cpu_time,
		       bool has_lost_records)
{
	double elapsed_seconds = (time - subsampler->time) / 1e9,
	       cpu_seconds = (cpu_time - subsampler->cpu_time) / 1e9;
	double max_credit = subsampler->cpu_limit * CREDIT_SECONDS;
	bool is_first_update = !subsampler->time;
	subsampler->time = time;
	subsampler->cpu_time = cpu_time;
	subsampler->credit =
		is_first_update ? max_credit
				: MIN(subsampler->credit + subsampler->cpu_limit * elapsed_seconds -
					      cpu_seconds,
				      max_credit);
	subsampler->credit = MAX(subsampler->credit, -max_credit);
	if (is_first_update || elapsed_seconds <= 0)
		return;

	subsampler->is_over_limit = subsampler->credit < 0;
	double max_load = subsampler->cpu_limit && subsampler->credit < max_credit / 2
				  ? MIN(subsampler->cpu_limit, CPU_LOAD_MAX)
				  : CPU_LOAD_MAX;
	double load = cpu_seconds / elapsed_seconds;
	/*
	 * On a saturated machine, records can be lost at any load. Require two consecutive
	 * overloaded intervals, so that a single stall causes no subsampling.
	 */
	bool is_overloaded = has_lost_records || load > CPU_LOAD_MAX,
	     is_still_overloaded = is_overloaded && subsampler->was_overloaded;
	subsampler->was_overloaded = is_overloaded;
	if (is_still_overloaded || (subsampler->is_over_limit && load > max_load))
		subsampler->weight = MIN(MAX(subsampler->weight, 1) * 2, WEIGHT_MAX);
	else if (!is_overloaded && !subsampler->is_over_limit && 2 * load < max_load)
		subsampler->weight /= 2;
}
