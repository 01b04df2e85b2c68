#include "libpp/fleet/coverage.h"

void coverage_free(struct coverage *coverage)
{
	array_free(&coverage->intervals);
}

bool coverage_add_interval(struct coverage *coverage, int64_t start_ms, int64_t end_ms)
{
	if (end_ms <= start_ms)
		return true;
	size_t count = coverage->intervals.count;
	if (!array_reserve(&coverage->intervals, count + 1))
		return false;

	/* The new interval replaces those from @first to @end, with which it is continuous. */
	struct coverage_interval *items = coverage->intervals.items;
	size_t first = bisect(i, count, (__int128)items[i].end_ms + COVERAGE_GAP_MAX_MS < start_ms);
	size_t end = bisect(i, count, (__int128)items[i].start_ms - COVERAGE_GAP_MAX_MS <= end_ms);
	if (first < end) {
		start_ms = MIN(start_ms, items[first].start_ms);
		end_ms = MAX(end_ms, items[end - 1].end_ms);
	}
	memmove(items + first + 1, items + end, (count - end) * sizeof(*items));
	items[first] = (struct coverage_interval){ start_ms, end_ms };
	coverage->intervals.count = first + 1 + count - end;
	return true;
}

enum coverage_extent coverage_get_extent(const struct coverage *coverage, int64_t start_ms,
					 int64_t end_ms)
{
	const struct coverage_interval *items = coverage->intervals.items;
	size_t next = bisect(i, coverage->intervals.count, items[i].end_ms <= start_ms);
	if (next == coverage->intervals.count)
		return COVERAGE_NONE;
	if (items[next].start_ms <= start_ms)
		return end_ms <= items[next].end_ms ? COVERAGE_COMPLETE : COVERAGE_PARTIAL;
	return items[next].start_ms < end_ms ? COVERAGE_PARTIAL : COVERAGE_NONE;
}

enum coverage_extent coverage_get_bucket_extent(const struct coverage *coverage,
						const struct segment_info *segment, int64_t second)
{
	if (!coverage->intervals.count)
		return COVERAGE_NONE;
	int64_t start_ms = second * 1000;
	if (segment->bucket_seconds <= 1)
		return coverage_get_extent(coverage, start_ms + 500, start_ms + 500);
	return coverage_get_extent(
		coverage, MAX(start_ms, segment->start_ms),
		MIN(start_ms + segment->bucket_seconds * 1000LL, segment->end_ms));
}
