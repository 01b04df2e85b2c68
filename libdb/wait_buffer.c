#include "libdb/wait_buffer.h"

#include <errno.h>

/* A value is rounded to the largest unit that it contains this many times. */
#define MANTISSA_MIN 500

void wait_buffer_free(struct wait_buffer *buffer)
{
	array_free(&buffer->runs);
	map_free(&buffer->run_index_by_hash);
	map_free_pointers(&buffer->open_waits);
	open_wait_changes_free(&buffer->changes);
}

/* Compare all attributes except the CPU. */
static int compare_runs(const struct wait_run *a, const struct wait_run *b)
{
	int order = wait_info_compare(&a->info, &b->info);
	if (order)
		return order;
	return COMPARE(a->second, b->second) ?: COMPARE(a->bucket_count, b->bucket_count);
}

static int compare_runs_and_cpus(const void *left, const void *right)
{
	const struct wait_run *a = left, *b = right;
	return compare_runs(a, b) ?: COMPARE(a->info.cpu, b->info.cpu);
}

/*
 * Return the CPU of @run, or UINT32_MAX if it merges with runs on other CPUs. A sleeping thread
 * uses no CPU, and separate runs would triple the size of an idle machine's waits.
 */
static uint32_t get_cpu_key(const struct wait_buffer *buffer, const struct wait_run *run)
{
	return run->info.kind == WAIT_INTERRUPTIBLE && !buffer->has_copied_runs ? UINT32_MAX
										: run->info.cpu;
}

static uint64_t hash_run(const struct wait_run *run, uint32_t cpu_key)
{
	const struct wait_info *info = &run->info;
	const struct waker *waker = &info->waker;
	uint32_t attributes = info->kind << 24 | info->object << 16 | waker->kind << 8 |
			      info->is_truncated << 1 | waker->is_truncated;
	uint64_t hash = map_mix_hash((uint64_t)info->task << 32 | info->stack,
				     (uint64_t)waker->task << 32 | waker->stack);
	hash = map_mix_hash(hash, (uint64_t)cpu_key << 32 | attributes);
	return map_mix_hash(hash, map_mix_hash(run->second, run->bucket_count));
}

/* Insert @run, or add its weights to an equal run. Returns false when out of memory. */
static bool merge_run(struct wait_buffer *buffer, const struct wait_run *run)
{
	uint32_t cpu_key = get_cpu_key(buffer, run);
	uint64_t hash = hash_run(run, cpu_key);
	uint64_t stored_index = map_get(&buffer->run_index_by_hash, hash);
	struct wait_run *stored = stored_index ? &buffer->runs.items[stored_index - 1] : nullptr;
	if (!stored_index || compare_runs(stored, run) != 0 ||
	    get_cpu_key(buffer, stored) != cpu_key)
		return array_push(&buffer->runs, *run) &&
		       map_put(&buffer->run_index_by_hash, hash, buffer->runs.count);
	struct wait_weights *sum = &stored->weights;
	sum->microseconds += run->weights.microseconds;
	sum->started_count += run->weights.started_count;
	sum->continued_count += run->weights.continued_count;
	/* Weighted reservoir sampling keeps the time of each CPU unbiased. */
	if (map_mix_hash(hash, buffer->merge_count++) % MAX(sum->microseconds, 1) <
	    run->weights.microseconds)
		stored->info.cpu = run->info.cpu;
	return true;
}

static int add_interval(struct wait_buffer *buffer, struct wait_interval interval)
{
	if (!wait_info_is_valid(&interval.info))
		return -EINVAL;
	/* The fields that are not stored must not prevent merging. */
	struct waker *waker = &interval.info.waker;
	if (!waker_has_task(waker))
		waker->task = 0;
	if (!waker_has_stack(waker))
		waker->stack = 0;
	struct wait_run runs[WAIT_SPLIT_RUNS_MAX];
	size_t run_count = wait_interval_split(&interval, buffer->bucket_seconds, runs);
	for (size_t i = 0; i < run_count; i++)
		if (!merge_run(buffer, &runs[i]))
			return -ENOMEM;
	return 0;
}

/* Convert @time_ns to microseconds, or return the segment's start if that is later. */
static int64_t convert_time(const struct wait_buffer *buffer, int64_t time_ns)
{
	return MAX(time_ns / 1000, buffer->start_ms * 1000);
}

int wait_buffer_add_wait(struct wait_buffer *buffer, const struct wait_info *info, int64_t start_ns,
			 int64_t end_ns, uint64_t weight_ns)
{
	if (!weight_ns)
		return 0;
	weight_ns += buffer->remainder_ns;
	buffer->remainder_ns = weight_ns % 1000;
	return add_interval(buffer, (struct wait_interval){
					    .info = *info,
					    .start_us = convert_time(buffer, start_ns),
					    .end_us = convert_time(buffer, MAX(start_ns, end_ns)),
					    .weights = { weight_ns / 1000, .started_count = 1 },
				    });
}

int wait_buffer_add_run(struct wait_buffer *buffer, const struct wait_run *run,
			uint32_t bucket_seconds)
{
	buffer->has_copied_runs = true;
	return add_interval(buffer, wait_run_get_interval(run, bucket_seconds));
}

long wait_buffer_open_wait(struct wait_buffer *buffer, const struct wait_info *info,
			   int64_t start_ns)
{
	autofree struct open_wait *wait = malloc(sizeof(*wait));
	if (!wait)
		return -ENOMEM;
	*wait = (struct open_wait){ *info, buffer->next_id,
				    convert_time(buffer, start_ns) - buffer->start_ms * 1000 };
	wait->info.waker = (struct waker){ .kind = WAKER_PENDING };
	if (!wait_info_is_valid(&wait->info))
		return -EINVAL;
	if (!map_put_pointer(&buffer->open_waits, wait->id, wait))
		return -ENOMEM;
	wait = nullptr;
	return buffer->next_id++;
}

int wait_buffer_close_wait(struct wait_buffer *buffer, long handle, int64_t end_ns,
			   const struct waker *waker)
{
	struct open_wait *wait = map_get_pointer(&buffer->open_waits, handle);
	if (!wait)
		return -ENOENT;
	if (wait->id < buffer->first_unstored_id &&
	    !array_push(&buffer->changes.closed_ids, wait->id))
		return -ENOMEM;
	struct wait_interval interval = { .info = wait->info,
					  .start_us = buffer->start_ms * 1000 + wait->offset_us,
					  .end_us = end_ns / 1000 };
	map_remove(&buffer->open_waits, handle);
	free(wait);
	if (interval.end_us <= interval.start_us)
		return 0;
	interval.info.waker = waker ? *waker : (struct waker){ .kind = WAKER_UNKNOWN };
	interval.weights =
		(struct wait_weights){ interval.end_us - interval.start_us, .started_count = 1 };
	return add_interval(buffer, interval);
}

size_t wait_buffer_get_record_count(const struct wait_buffer *buffer)
{
	return buffer->runs.count + buffer->changes.closed_ids.count +
	       (buffer->next_id - buffer->first_unstored_id);
}

size_t wait_buffer_get_memory_usage(const struct wait_buffer *buffer)
{
	return map_get_memory_usage(&buffer->open_waits) +
	       buffer->open_waits.count * sizeof(struct open_wait);
}

/*
 * Round @microseconds to about three digits. The error is carried over to the next value with the
 * same unit, so the sum is unbiased. A multiple of the unit is never changed.
 */
static uint64_t round_value(struct wait_buffer *buffer, uint64_t microseconds)
{
	uint64_t unit = 1;
	size_t exponent = 0;
	for (; exponent < WAIT_EXPONENT_COUNT - 1 && microseconds >= unit * 10 * MANTISSA_MIN;
	     exponent++)
		unit *= 10;
	uint64_t exact = microseconds + buffer->remainders_us[exponent];
	uint64_t rounded = (exact + unit / 2) / unit * unit;
	buffer->remainders_us[exponent] = exact - rounded;
	return rounded;
}

bool wait_buffer_encode_block(struct wait_buffer *buffer, const struct segment_info *segment,
			      struct block *block)
{
	struct open_wait_changes *changes = &buffer->changes;
	for (; buffer->first_unstored_id < buffer->next_id; buffer->first_unstored_id++) {
		const struct open_wait *wait =
			map_get_pointer(&buffer->open_waits, buffer->first_unstored_id);
		if (wait && !array_push(&changes->opened, *wait))
			return false;
	}
	array_sort(&changes->closed_ids, compare_u64);
	map_free(&buffer->run_index_by_hash);
	array_sort(&buffer->runs, compare_runs_and_cpus);
	if (!buffer->has_copied_runs)
		array_for_each(run, &buffer->runs)
			run->weights.microseconds = round_value(buffer, run->weights.microseconds);
	wait_codec_encode_block(changes, buffer->runs.items, buffer->runs.count, segment, block);
	open_wait_changes_free(changes);
	array_free(&buffer->runs);
	return true;
}

bool wait_buffer_encode_copy(const struct wait_buffer *buffer, const struct segment_info *segment,
			     struct block *block)
{
	struct wait_buffer copy = *buffer;
	copy.run_index_by_hash = (struct map){};
	bool is_complete = array_unshare(&copy.runs);
	is_complete &= array_unshare(&copy.changes.opened);
	is_complete &= array_unshare(&copy.changes.closed_ids);
	is_complete = is_complete && wait_buffer_encode_block(&copy, segment, block);
	copy.open_waits = (struct map){};
	wait_buffer_free(&copy);
	return is_complete;
}
