/* The position in the recorded history. All times are in Unix seconds. */
#ifndef TOP_TIME_CURSOR_H
#define TOP_TIME_CURSOR_H
#include "libpp/explain/finding.h"

#define STEP_SECONDS_DEFAULT 10

struct recorded_span {
	struct time_range range;
	uint32_t resolution_seconds;
};

/* The recorded times. The zero-initialized value is empty. */
struct recorded_times {
	ARRAY(struct recorded_span) spans; /* sorted by their start */
	int64_t end;			   /* the highest end of any span */
	bool has_daemon;
};

struct time_cursor {
	bool follows_end; /* The range ends with the latest samples, and @start is ignored. */
	int64_t start;
	uint32_t step_seconds; /* the length of the range */
};

/* Add @span, which must not start before any other. Returns false when out of memory. */
[[nodiscard]] bool recorded_times_add_span(struct recorded_times *coverage,
					   struct recorded_span span);

/* Return whether any part of @range was recorded. */
bool recorded_times_overlaps(const struct recorded_times *coverage, struct time_range range);

/*
 * Return the range to show for @cursor, widened to the resolution of its samples. If nothing was
 * recorded in the cursor's range, the result is the next recorded range, or else the last one. It
 * is empty if @coverage is.
 */
struct time_range time_cursor_get_range(const struct time_cursor *cursor,
					const struct recorded_times *coverage);

/*
 * Move @cursor by @step_count steps, backwards if that is negative. Gaps are skipped. The cursor
 * stops at the start of @coverage, and follows its end once it gets there.
 */
void time_cursor_move(struct time_cursor *cursor, const struct recorded_times *coverage,
		      int step_count);

/* Select the next longer or shorter round step. Unless the cursor follows the end, its start stays.
 */
void time_cursor_change_step(struct time_cursor *cursor, bool is_longer);

#endif
