/* The quantities that a report can measure. */
#ifndef MEASURE_H
#define MEASURE_H

enum profile_measure {
	MEASURE_CPU,	 /* Samples of running code. */
	MEASURE_OFF_CPU, /* The time that threads waited, by the stack that waited. */
	MEASURE_WALL,	 /* Off-CPU time, and the clock event's CPU time as STATE_RUNNING. */
	MEASURE_WAKERS,	 /* Off-CPU time, by the stack that ended each wait. */
	MEASURE_MEMORY,	 /* Bytes that are still held, by the stack that acquired them. */
	MEASURE_COUNT
};

#define MICROSECONDS_PER_SECOND 1e6

/* Return whether @measure includes waits. Its counts are then microseconds of thread time. */
static inline bool measure_has_waits(enum profile_measure measure)
{
	return measure != MEASURE_CPU && measure != MEASURE_MEMORY;
}

/* Return whether the counts of @measure are amounts, which come with separate sample counts. */
static inline bool measure_has_sample_counts(enum profile_measure measure)
{
	return measure != MEASURE_CPU;
}

/* Return whether the stacks of @measure end in code that flat views skip, such as an allocator. */
static inline bool measure_credits_callers(enum profile_measure measure)
{
	return measure != MEASURE_CPU;
}

/* Return the name of @measure. Except for `cpu`, it is also the option that selects the measure. */
static inline const char *measure_get_name(enum profile_measure measure)
{
	static const char *const names[MEASURE_COUNT] = { "cpu", "off-cpu", "wall", "wakers",
							  "memory" };
	return names[measure];
}

#endif
