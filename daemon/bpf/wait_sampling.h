/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The arithmetic that selects and weights waits. Both stages are unbiased: the expected weight of a
 * wait is its duration. The includer defines wait_get_random(), so that tests can run this code.
 */
#ifndef BPF_WAIT_SAMPLING_H
#define BPF_WAIT_SAMPLING_H
#include <linux/types.h>

#define WAIT_WINDOW_NS 1000000000ULL
/* A wait of this duration is exempt from thinning as long as such waits are rare in its stratum. */
#define WAIT_LONG_NS 1000000000ULL
#define WAIT_PROBABILITY_ONE (1U << 24)

static __u32 wait_get_random(void);

/*
 * Puts one sample point at a random position in each period of a running sum. The number of sample
 * points passed is therefore never off by more than one, and no periodic workload can synchronize
 * with them.
 */
struct wait_sampler {
	__u32 until_point; /* from the current position to the next sample point */
	/* From that sample point to the end of its period; 0 before the first use. */
	__u32 after_point;
};

static inline void wait_sampler_draw_point(struct wait_sampler *sampler, __u32 period)
{
	__u32 position = wait_get_random() % period;
	sampler->until_point = sampler->after_point + position;
	sampler->after_point = period - position;
}

/* Add @amount, which is less than @period, and return the number of sample points passed. */
static inline __u32 wait_sampler_advance(struct wait_sampler *sampler, __u32 amount, __u32 period)
{
	if (!sampler->after_point)
		wait_sampler_draw_point(sampler, period);
	__u32 point_count = 0;
	for (; point_count < 2 && amount > sampler->until_point; point_count++) {
		amount -= sampler->until_point;
		wait_sampler_draw_point(sampler, period);
	}
	sampler->until_point -= amount;
	return point_count;
}

/* The first stage, for each thread. Returns the weight of a wait of @duration_ns, or 0. */
static inline __u64 wait_sample_duration(struct wait_sampler *sampler, __u64 duration_ns,
					 __u64 period_ns)
{
	if (duration_ns >= period_ns)
		return duration_ns;
	return wait_sampler_advance(sampler, duration_ns, period_ns) * period_ns;
}

/* The waits of one process that have the same system call and a similar duration. */
struct wait_stratum {
	__u64 window_start_ns;
	__u32 arrival_count, previous_arrival_count; /* in this window and in the one before */
	struct wait_sampler sampler;
};

/* Count an arrival at @now, and return the estimated number of arrivals in a window. */
static inline __u64 wait_stratum_count_arrival(struct wait_stratum *stratum, __u64 now)
{
	__s64 window_age = now - stratum->window_start_ns;
	if (window_age >= (__s64)WAIT_WINDOW_NS) {
		stratum->previous_arrival_count =
			window_age < 2 * (__s64)WAIT_WINDOW_NS ? stratum->arrival_count : 0;
		stratum->arrival_count = 0;
		stratum->window_start_ns = now;
	}
	__u32 arrival_count = ++stratum->arrival_count;
	return arrival_count > stratum->previous_arrival_count ? arrival_count
							       : stratum->previous_arrival_count;
}

/*
 * The second stage. Keeps about @rate samples per second of @stratum, and one in @thinning of
 * those. Returns the new value of @weight_ns, or 0.
 */
static inline __u64 wait_stratum_thin(struct wait_stratum *stratum, __u64 now, __u64 weight_ns,
				      __u64 rate, __u64 thinning)
{
	__u64 arrival_count = wait_stratum_count_arrival(stratum, now);
	if (weight_ns >= WAIT_LONG_NS) {
		rate = rate / thinning ?: 1;
		thinning = 1;
	}
	__u64 divisor = (arrival_count > rate ? arrival_count : rate) * thinning;
	if (divisor == rate)
		return weight_ns;
	__u64 probability = rate * WAIT_PROBABILITY_ONE / divisor ?: 1;
	__u64 point_count =
		wait_sampler_advance(&stratum->sampler, probability, WAIT_PROBABILITY_ONE);
	/* Two steps, so that the product cannot overflow. */
	__u64 factor = (point_count * WAIT_PROBABILITY_ONE << 16) / probability;
	return (weight_ns >> 16) * factor + ((weight_ns & 0xffff) * factor >> 16);
}

#endif
