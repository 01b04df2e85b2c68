/*
 * Generation of timer periods that avoid aliasing with periodic workloads.
 *
 * A timer with a fixed period always samples a workload of a related period at the same few phase
 * offsets. A clock event therefore has two timers, whose rates are random fractions of the event's
 * rate and add up to it. Every sample keeps the event's nominal period as its weight, and the total
 * interrupt rate is that of a single timer.
 */
#ifndef CLOCK_PERIODS_H
#define CLOCK_PERIODS_H
#include <stdint.h>

#include "daemon/ipc/event.h"

enum clock_timer_kind {
	/* A CPU's or a cgroup's timers. They restart with new periods at random times. */
	CLOCK_CPU_TIMERS,
	/* A task's timers, which count its CPU time. The kernel cannot change inherited periods. */
	CLOCK_TASK_TIMERS,
};

/* Generate random timer @periods, in nanoseconds, for an event with @nominal_period. */
void clock_periods_generate(uint64_t nominal_period, enum clock_timer_kind kind,
			    uint64_t periods[static CLOCK_TIMER_COUNT]);

/* Return a random delay, in nanoseconds, until CLOCK_CPU_TIMERS with @nominal_period restart. */
int64_t clock_periods_generate_restart_delay(uint64_t nominal_period);

/* Return true with the given @probability. */
bool clock_periods_run_bernoulli_trial(double probability);

#endif
