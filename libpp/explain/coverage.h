/* What an explanation could examine: its baseline, and the notes about what is missing. */
#ifndef EXPLAIN_COVERAGE_H
#define EXPLAIN_COVERAGE_H
#include "libpp/explain/plan.h"
#include "libpp/explain/series.h"

/* Zero-initialize it, and add the epochs in time order. */
struct coverage {
	int64_t recorded_until; /* The end of the last span so far; 0 before the first. */
	uint32_t gap_count;
	double longest_span_seconds;
	bool has_samples;
};

/* Update the explanation for @profile, which is the CPU time or the waits of an epoch. */
void coverage_add_profile(struct coverage *coverage, struct explain_context *context,
			  const struct profile *profile);

/* Update the explanation for the epoch whose series @set were built from @profile. */
void coverage_add_epoch(struct coverage *coverage, struct explain_context *context,
			const struct plan *plan, const struct profile *profile,
			const struct series_set *set);

/* Add the notes that depend on all of the epochs. */
void coverage_finish(const struct coverage *coverage, struct explain_context *context,
		     const struct plan *plan);

#endif
