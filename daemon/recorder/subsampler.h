/*
 * Limits the recorder's CPU usage. Over the limit, the recorder first disables fast polling for new
 * processes. It then unwinds only a random one in 2, 4, and so on up to 64 samples, and multiplies
 * their weight by that factor, so totals and percentages remain unbiased.
 */
#ifndef SUBSAMPLER_H
#define SUBSAMPLER_H
#include <stdint.h>

struct subsampler {
	/* In CPUs, averaged over a minute. If it is 0, only overload causes subsampling. */
	double cpu_limit;

	uint32_t weight; /* weight of each unwound sample; 0 means 1 */
	bool is_over_limit, was_overloaded;
	double credit; /* token bucket level, in CPU seconds */
	int64_t time, cpu_time;
	uint64_t random_state;
};

/*
 * Adjust the weight for the recorder's @cpu_time at @time, both in ns. @has_lost_records is true if
 * a ring buffer overflowed since the previous call. Call it about once per second.
 */
void subsampler_update(struct subsampler *subsampler, int64_t time, int64_t cpu_time,
		       bool has_lost_records);

/* Return the weight of the next sample, or 0 if the sample must be skipped. */
static inline uint32_t subsampler_draw_weight(struct subsampler *subsampler)
{
	if (subsampler->weight <= 1)
		return 1;
	subsampler->random_state =
		subsampler->random_state * 6364136223846793005ULL + 1442695040888963407ULL;
	return (subsampler->random_state >> 40) % subsampler->weight ? 0 : subsampler->weight;
}

#endif
