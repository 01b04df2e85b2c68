#include "libdb/format/wait_run.h"

#include "libutil/array.h"

bool wait_info_is_valid(const struct wait_info *info)
{
	return info->kind < WAIT_KIND_COUNT && info->object < WAIT_OBJECT_COUNT &&
	       info->waker.kind < WAKER_KIND_COUNT;
}

int wait_info_compare(const struct wait_info *a, const struct wait_info *b)
{
	const uint32_t fields[][2] = {
		{ a->task, b->task },
		{ a->stack, b->stack },
		{ a->kind, b->kind },
		{ a->object, b->object },
		{ a->is_truncated, b->is_truncated },
		{ a->waker.kind, b->waker.kind },
		{ a->waker.is_truncated, b->waker.is_truncated },
		{ a->waker.task, b->waker.task },
		{ a->waker.stack, b->waker.stack },
	};
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (fields[i][0] != fields[i][1])
			return COMPARE(fields[i][0], fields[i][1]);
	return 0;
}

/*
 * Return the part of @total that lies in [@start, @end) if it is spread evenly over [0, @length).
 * Both ends are rounded down, so the parts of a partition add up to @total.
 */
static uint64_t compute_share(uint64_t total, uint64_t start, uint64_t end, uint64_t length)
{
	if (!length || end - start == length)
		return total;
	return (unsigned __int128)total * end / length - (unsigned __int128)total * start / length;
}

struct wait_interval wait_run_get_interval(const struct wait_run *run, uint32_t bucket_seconds)
{
	int64_t end_second = run->second + run->bucket_count * bucket_seconds;
	return (struct wait_interval){ run->info, run->second * WAIT_MICROSECONDS_PER_SECOND,
				       end_second * WAIT_MICROSECONDS_PER_SECOND, run->weights };
}

size_t wait_interval_split(const struct wait_interval *interval, uint32_t bucket_seconds,
			   struct wait_run runs[static WAIT_SPLIT_RUNS_MAX])
{
	const struct wait_weights *weights = &interval->weights;
	const int64_t width = bucket_seconds * WAIT_MICROSECONDS_PER_SECOND;
	const int64_t start = interval->start_us, end = interval->end_us;
	size_t run_count = 0;
	int64_t position = start;
	do {
		int64_t bucket = position / width;
		int64_t bucket_count = position % width ? 1 : MAX((end - position) / width, 1);
		int64_t next_position = MIN((bucket + bucket_count) * width, end);
		struct wait_run *run = &runs[run_count++];
		*run = (struct wait_run){
			interval->info, bucket * bucket_seconds, bucket_count, {}
		};
		run->weights.microseconds = compute_share(weights->microseconds, position - start,
							  next_position - start, end - start);
		/* Otherwise, the previous part of a continued sample is in the same bucket. */
		if (position % width == 0)
			run->weights.continued_count = weights->continued_count;
		if (position == start)
			run->weights.started_count = weights->started_count;
		else
			run->weights.continued_count += weights->started_count;
		position = next_position;
	} while (position < end);
	return run_count;
}

/* Return the number of buckets of @run that start before @second. */
static uint64_t count_buckets_before(const struct wait_run *run, uint32_t bucket_seconds,
				     int64_t second)
{
	if (second <= run->second)
		return 0;
	return MIN((uint64_t)(second - run->second - 1) / bucket_seconds + 1, run->bucket_count);
}

bool wait_run_clip(struct wait_run *run, uint32_t bucket_seconds, int64_t since, int64_t until)
{
	uint64_t start = count_buckets_before(run, bucket_seconds, since);
	uint64_t end = count_buckets_before(run, bucket_seconds, until);
	if (start >= end)
		return false;
	struct wait_weights *weights = &run->weights;
	weights->microseconds = compute_share(weights->microseconds, start, end, run->bucket_count);
	if (run->second - bucket_seconds < since) {
		weights->started_count += weights->continued_count;
		weights->continued_count = 0;
	}
	run->second += start * bucket_seconds;
	run->bucket_count = end - start;
	return true;
}
