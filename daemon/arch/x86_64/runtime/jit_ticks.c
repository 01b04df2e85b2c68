/*
 * The TSC frequency is measured, because perf's conversion parameters yield the perf clock and not
 * CLOCK_MONOTONIC. Samples are compared only with recent timestamps, which are interpolated between
 * two readings of both clocks. Older timestamps only need to preserve their order.
 */
#include "daemon/runtime/jit/ticks.h"

#include <x86intrin.h>

#include "libutil/units.h"

struct clock_pair {
	uint64_t ticks;
	int64_t time;
};

static struct clock_pair first, latest;
static double initial_ns_per_tick; /* Used for timestamps before the first reading. */

uint64_t ticks_read_counter(void)
{
	return __rdtsc();
}

/* Use the fastest of several attempts, because an interrupt can occur between the two reads. */
static struct clock_pair read_clock_pair(void)
{
	struct clock_pair best = {};
	uint64_t min_elapsed = UINT64_MAX;
	for (int i = 0; i < 4; i++) {
		uint64_t start_ticks = ticks_read_counter();
		int64_t time = units_get_time_ns(CLOCK_MONOTONIC);
		uint64_t elapsed = ticks_read_counter() - start_ticks;
		if (elapsed < min_elapsed) {
			min_elapsed = elapsed;
			best = (struct clock_pair){ start_ticks + elapsed / 2, time };
		}
	}
	return best;
}

static double get_ns_per_tick(void)
{
	return (double)(latest.time - first.time) / (double)(latest.ticks - first.ticks);
}

int64_t ticks_to_time(uint64_t ticks)
{
	/* The counter is reset by a system suspend. */
	if (!first.ticks || ticks_read_counter() < first.ticks) {
		first = read_clock_pair();
		clock_nanosleep(CLOCK_MONOTONIC, 0, &(struct timespec){ 0, 2 * NSEC_PER_MSEC },
				NULL);
		latest = read_clock_pair();
		initial_ns_per_tick = get_ns_per_tick();
	}
	if (ticks > latest.ticks)
		latest = read_clock_pair();
	if (ticks > latest.ticks)
		return 0;
	double time = ticks < first.ticks
			      ? first.time - (first.ticks - ticks) * initial_ns_per_tick
			      : latest.time - (latest.ticks - ticks) * get_ns_per_tick();
	return time >= 1 ? (int64_t)time : 1;
}
