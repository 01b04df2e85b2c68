#include "pp/top/time_cursor.h"

#include "libpp/model/times.h"

bool recorded_times_add_span(struct recorded_times *coverage, struct recorded_span span)
{
	if (span.range.end <= span.range.start)
		return true;
	coverage->end = MAX(coverage->end, span.range.end);
	if (!coverage->spans.count)
		return array_push(&coverage->spans, span);
	struct recorded_span *last = &coverage->spans.items[coverage->spans.count - 1];
	if (last->range.end < span.range.start ||
	    last->resolution_seconds != span.resolution_seconds)
		return array_push(&coverage->spans, span);
	last->range.end = MAX(last->range.end, span.range.end);
	return true;
}

/* Return the coarsest resolution in @range, or 0 if none of it was recorded. */
static uint32_t get_resolution(const struct recorded_times *coverage, struct time_range range)
{
	uint32_t resolution = 0;
	array_for_each(span, &coverage->spans)
		if (span->range.start < range.end && span->range.end > range.start)
			resolution = MAX(resolution, span->resolution_seconds);
	return resolution;
}

bool recorded_times_overlaps(const struct recorded_times *coverage, struct time_range range)
{
	return get_resolution(coverage, range) != 0;
}

/* Return the start of the first recorded range at or after that of @cursor. */
static int64_t find_recorded_start(const struct time_cursor *cursor,
				   const struct recorded_times *coverage)
{
	if (cursor->follows_end || cursor->start >= coverage->end)
		return coverage->end - cursor->step_seconds;
	struct time_range range = { cursor->start, cursor->start + cursor->step_seconds };
	if (!recorded_times_overlaps(coverage, range))
		array_for_each(span, &coverage->spans)
			if (span->range.start > range.start)
				return span->range.start;
	return range.start;
}

struct time_range time_cursor_get_range(const struct time_cursor *cursor,
					const struct recorded_times *coverage)
{
	if (!coverage->spans.count)
		return (struct time_range){};
	int64_t start = find_recorded_start(cursor, coverage);
	struct time_range range = { start, start + cursor->step_seconds };
	int64_t resolution = MAX(get_resolution(coverage, range), 1);
	return (struct time_range){ times_round_down(range.start, resolution),
				    times_round_down(range.end + resolution - 1, resolution) };
}

static void move_backwards(struct time_cursor *cursor, const struct recorded_times *coverage)
{
	int64_t start = time_cursor_get_range(cursor, coverage).start, end = INT64_MIN;
	array_for_each(span, &coverage->spans)
		if (span->range.start < start)
			end = MAX(end, MIN(span->range.end, start));
	cursor->start = end == INT64_MIN ? start : end - cursor->step_seconds;
	cursor->follows_end = false;
}

static void move_forwards(struct time_cursor *cursor, const struct recorded_times *coverage)
{
	cursor->start = time_cursor_get_range(cursor, coverage).end;
	int64_t end = cursor->start + (coverage->has_daemon ? cursor->step_seconds : 0);
	cursor->follows_end |= end >= coverage->end;
}

void time_cursor_move(struct time_cursor *cursor, const struct recorded_times *coverage,
		      int step_count)
{
	for (int i = 0; coverage->spans.count && i < abs(step_count); i++) {
		if (step_count < 0)
			move_backwards(cursor, coverage);
		else
			move_forwards(cursor, coverage);
	}
}

void time_cursor_change_step(struct time_cursor *cursor, bool is_longer)
{
	static const uint32_t steps[] = { 1, 2, 5, 10, 30, 60, 300, 900, 3600, 6 * 3600, 86400 };
	size_t index = bisect(i, ARRAY_SIZE(steps), steps[i] < cursor->step_seconds + is_longer);
	if (is_longer && index < ARRAY_SIZE(steps))
		cursor->step_seconds = steps[index];
	else if (!is_longer && index > 0)
		cursor->step_seconds = steps[index - 1];
}
