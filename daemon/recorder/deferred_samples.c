#include "daemon/recorder/deferred_samples.h"

#include "daemon/ipc/status.h"

#define EQUAL_THREADS_ROW_NAME "[unsampled: short threads of equal duration]"
/* Durations are equal if they are in the same histogram bin or in adjacent ones. */
#define BINS_PER_PERIOD 4
#define ALL_BINS (-1)
/*
 * Threads of equal duration lose their stacks if there are this many, and if they are this fraction
 * of their program's short threads. Unrelated durations reach only the count.
 */
#define EQUAL_THREADS_MIN 8
#define EQUAL_FRACTION_MIN 0.125
#define HISTOGRAM_ENTRIES_MAX 16384

static bool is_short(const struct deferred_thread *thread, int64_t period_ns)
{
	return thread->rows.entries.count && thread->duration_ns < DEFERRED_PERIODS_MAX * period_ns;
}

static int64_t get_bin(const struct deferred_thread *thread, int64_t period_ns)
{
	return thread->duration_ns * BINS_PER_PERIOD / period_ns;
}

static uint64_t make_histogram_key(const struct deferred_thread *thread, int64_t bin)
{
	uint64_t words[COMM_SIZE / sizeof(uint64_t)];
	memcpy(words, thread->comm, sizeof(words));
	return map_mix_hash(map_mix_hash(words[0], words[1]), bin);
}

static void increment_bin(struct map *histogram, const struct deferred_thread *thread, int64_t bin)
{
	uint64_t key = make_histogram_key(thread, bin);
	map_put(histogram, key, map_get(histogram, key) + 1);
}

static bool has_common_duration(const struct map *histogram, const struct deferred_thread *thread,
				int64_t period_ns)
{
	int64_t own_bin = get_bin(thread, period_ns);
	uint64_t equal_count = 0;
	for (int64_t bin = MAX(own_bin - 1, 0); bin <= own_bin + 1; bin++)
		equal_count += map_get(histogram, make_histogram_key(thread, bin));
	uint64_t total_count = map_get(histogram, make_histogram_key(thread, ALL_BINS));
	return equal_count >= EQUAL_THREADS_MIN && equal_count >= EQUAL_FRACTION_MIN * total_count;
}

/* Add @row to the segment. If @is_biased is set, add only its weight. */
static void release_row(struct process_table *table, struct sample_row row, bool is_biased,
			int64_t period_ns)
{
	uint64_t weight = row.value / period_ns, truncated_weight = row.is_truncated * weight;
	if (is_biased) {
		row.leaf_frame = segment_output_intern_dynsym(
			table->output, DYNSYM_UNSAMPLED_IMAGE,
			&(struct dynsym_entry){ .name = EQUAL_THREADS_ROW_NAME });
		row.sample_count = row.caller_node = 0;
		row.is_truncated = false;
	}
	bool is_stored =
		(!is_biased || row.leaf_frame) && writer_add_row(table->output->writer, &row) >= 0;
	if (!is_stored)
		sample_processor_record_loss(table, table->scheduler->now_ns, LOSS_DROPPED, weight);
	/* The sample was counted when it was deferred. */
	if (!is_stored || is_biased) {
		table->status->sample_count -= weight;
		table->status->truncated_count -= truncated_weight;
	}
}

static void remove_threads(struct deferred_samples *deferred)
{
	array_for_each(thread, &deferred->threads)
		array_free(&thread->rows.entries);
	array_free(&deferred->threads);
}

void deferred_samples_release_rows(struct deferred_samples *deferred, struct process_table *table,
				   int64_t period_ns)
{
	if (deferred->histogram.count > HISTOGRAM_ENTRIES_MAX)
		map_free(&deferred->histogram);
	array_for_each(thread, &deferred->threads) {
		if (!is_short(thread, period_ns))
			continue;
		increment_bin(&deferred->histogram, thread, get_bin(thread, period_ns));
		increment_bin(&deferred->histogram, thread, ALL_BINS);
	}
	bool has_biased_thread = false;
	array_for_each(thread, &deferred->threads) {
		bool is_biased = is_short(thread, period_ns) &&
				 has_common_duration(&deferred->histogram, thread, period_ns);
		array_for_each(row, &thread->rows.entries)
			release_row(table, *row, is_biased, period_ns);
		has_biased_thread |= is_biased;
	}
	remove_threads(deferred);
	if (has_biased_thread)
		segment_output_add_diagnostic(
			table->output,
			"short threads of equal duration were all sampled at the same offsets, and "
			"have no stacks: record as root or with a higher --frequency");
}

void deferred_samples_free(struct deferred_samples *deferred)
{
	remove_threads(deferred);
	map_free(&deferred->histogram);
}
