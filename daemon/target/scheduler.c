#include "daemon/target/scheduler.h"

int64_t scheduler_read_clocks(struct scheduler *scheduler)
{
	int64_t realtime_ns;
	do {
		scheduler->now_ns = units_get_time_ns(CLOCK_MONOTONIC);
		realtime_ns = units_get_time_ns(CLOCK_REALTIME);
	} while (units_get_time_ns(CLOCK_MONOTONIC) - scheduler->now_ns > NSEC_PER_MSEC);
	return realtime_ns - scheduler->now_ns;
}
