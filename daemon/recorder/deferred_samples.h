/*
 * Defers the first samples of new threads until the threads' durations are known. Per-task timers
 * expire at the same offsets in every thread, so in many short threads of equal duration they
 * repeatedly sample some functions and never sample others. Those samples keep their weight, but an
 * [unsampled] row replaces their stacks.
 */
#ifndef DEFERRED_SAMPLES_H
#define DEFERRED_SAMPLES_H
#include "daemon/recorder/sample_processor.h"

/*
 * Fixed offsets misattribute at most one period per thread to a function, which is about 3% of a
 * thread that runs for this many periods.
 */
#define DEFERRED_PERIODS_MAX 32

struct deferred_thread {
	char comm[COMM_SIZE]; /* only threads of processes with the same name are compared */
	int64_t duration_ns;  /* CPU time until the exit, or so far */
	struct row_list rows;
};

/* The deferred samples of one clock event. A zero-initialized struct is empty. */
struct deferred_samples {
	ARRAY(struct deferred_thread) threads;
	/* hash of a comm and a duration bin -> thread count, including that of earlier releases */
	struct map histogram;
};

/*
 * Add the rows of all of @deferred->threads to the current segment, and remove the threads.
 * @period_ns is the event's period.
 */
void deferred_samples_release_rows(struct deferred_samples *deferred, struct process_table *table,
				   int64_t period_ns);

void deferred_samples_free(struct deferred_samples *deferred);

#endif
