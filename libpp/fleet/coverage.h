/*
 * The time that whole-machine recordings cover. A command that was recorded during that time is
 * also in those recordings, so a push omits the command's own samples.
 */
#ifndef COVERAGE_H
#define COVERAGE_H
#include <stdint.h>

#include "libdb/format/store_types.h"

/* The longest interval between two recordings that still counts as continuous. */
#define COVERAGE_GAP_MAX_MS 2000

struct coverage_interval {
	int64_t start_ms, end_ms; /* half-open */
};

/* A zero-initialized coverage is empty. */
struct coverage {
	/* Sorted, and separated by more than COVERAGE_GAP_MAX_MS. */
	ARRAY(struct coverage_interval) intervals;
};

enum coverage_extent {
	COVERAGE_NONE,
	COVERAGE_PARTIAL,
	COVERAGE_COMPLETE,
};

void coverage_free(struct coverage *coverage);

/* Add the recording from @start_ms to @end_ms. Returns false when out of memory. */
[[nodiscard]] bool coverage_add_interval(struct coverage *coverage, int64_t start_ms,
					 int64_t end_ms);

/*
 * Return how much of the time from @start_ms to @end_ms is covered. If that range is empty, the
 * result applies to the millisecond at @start_ms.
 */
enum coverage_extent coverage_get_extent(const struct coverage *coverage, int64_t start_ms,
					 int64_t end_ms);

/*
 * Return how much of the time bucket of @segment that starts at @second is covered. A bucket of one
 * second is covered if its midpoint is.
 */
enum coverage_extent coverage_get_bucket_extent(const struct coverage *coverage,
						const struct segment_info *segment, int64_t second);

#endif
