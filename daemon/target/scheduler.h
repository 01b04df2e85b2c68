/*
 * The recorder's poll cycles. The ring buffers are drained once per cycle, within 0.25 s of a
 * sample.
 */
#ifndef SCHEDULER_H
#define SCHEDULER_H
#include <stdint.h>
#include <sys/param.h>

#include "libutil/units.h"

struct scheduler {
	uint64_t poll_cycle;
	int64_t now_ns;		    /* CLOCK_MONOTONIC; all records of this cycle are older */
	int64_t realtime_offset_ns; /* CLOCK_REALTIME minus CLOCK_MONOTONIC */
	bool fast_poll_requested;   /* shortens the interval before the next cycle */
	int64_t fast_poll_until_ns; /* shortens every interval until this time */
};

/* Set @scheduler->now_ns, and return CLOCK_REALTIME minus CLOCK_MONOTONIC in ns. */
int64_t scheduler_read_clocks(struct scheduler *scheduler);

/* Convert @time, in ns on CLOCK_MONOTONIC, to seconds since the Unix epoch. */
static inline int64_t scheduler_to_unix_seconds(const struct scheduler *scheduler, int64_t time)
{
	return (time + scheduler->realtime_offset_ns) / NSEC_PER_SEC;
}

/* Shorten the interval before the next cycle, and every interval before @until_ns. */
static inline void scheduler_request_fast_poll(struct scheduler *scheduler, int64_t until_ns)
{
	scheduler->fast_poll_requested = true;
	scheduler->fast_poll_until_ns = MAX(scheduler->fast_poll_until_ns, until_ns);
}

#endif
