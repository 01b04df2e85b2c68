/*
 * The stored form of off-CPU time. A segment's time is divided into buckets of its bucket_seconds.
 * A wait is split into at most three runs: a partial first bucket, the buckets that it covers
 * entirely, and a partial last bucket. Its size is therefore independent of its length, and equal
 * short waits in one bucket merge into one run.
 */
#ifndef WAIT_RUN_H
#define WAIT_RUN_H
#include <stddef.h>

#include "libdb/format/wait.h"

#define WAIT_MICROSECONDS_PER_SECOND INT64_C(1000000)
/* The upper bound on Unix times in seconds, which ensures that microseconds fit in an int64_t. */
#define WAIT_SECOND_MAX (INT64_C(1) << 40)
#define WAIT_SPLIT_RUNS_MAX 3

/* The quantities that are summed when equal waits are merged. */
struct wait_weights {
	uint64_t microseconds;
	uint64_t started_count;	  /* the samples that begin at the start of the run or interval */
	uint64_t continued_count; /* the samples that began in an earlier bucket */
};

/* Equal waits whose time is spread evenly over consecutive buckets. */
struct wait_run {
	struct wait_info info;
	int64_t second; /* the start of the first bucket, in Unix time */
	uint64_t bucket_count;
	struct wait_weights weights;
};

/* Equal waits whose time is spread evenly over [@start_us, @end_us), which may be empty. */
struct wait_interval {
	struct wait_info info;
	int64_t start_us, end_us; /* Unix time, not negative */
	struct wait_weights weights;
};

static inline bool waker_has_task(const struct waker *waker)
{
	return waker->kind == WAKER_TASK || waker->kind == WAKER_CPU_HOLDER;
}

static inline bool waker_has_stack(const struct waker *waker)
{
	return waker->kind == WAKER_TASK || waker->kind == WAKER_INTERRUPT;
}

/* Return whether the enumerations in @info are in range. */
bool wait_info_is_valid(const struct wait_info *info);

/* Return the order of @a and @b, like strcmp(). The CPU is ignored. */
int wait_info_compare(const struct wait_info *a, const struct wait_info *b);

/* Return the interval that @run covers with its buckets of @bucket_seconds. */
struct wait_interval wait_run_get_interval(const struct wait_run *run, uint32_t bucket_seconds);

/* Split @interval into @runs with buckets of @bucket_seconds, and return their count. */
size_t wait_interval_split(const struct wait_interval *interval, uint32_t bucket_seconds,
			   struct wait_run runs[static WAIT_SPLIT_RUNS_MAX]);

/*
 * Restrict @run to the buckets that start in [@since, @until). Samples that began before @since
 * count as started in the first of them. The results for adjacent ranges add up to the time of
 * @run exactly. Returns false if no bucket remains.
 */
bool wait_run_clip(struct wait_run *run, uint32_t bucket_seconds, int64_t since, int64_t until);

#endif
