/*
 * The live samples of one address space: sampled pages or allocations that have not been released.
 * Lookups by address and by short range take constant time.
 */
#ifndef LIVE_SAMPLES_H
#define LIVE_SAMPLES_H
#include "daemon/recorder/retained_stacks.h"

struct live_sample {
	struct live_sample *next;
	uint64_t address;
	uint64_t weight_bytes;
	int64_t second;	   /* the Unix time of the row that added it */
	int64_t placed_ns; /* when it was added, or last moved */
	struct stack_reference stack;
	uint32_t sample_count; /* above 1 after thinning */
};

/* A zeroed table is empty. */
struct live_samples {
	struct map chunks; /* the high bits of an address -> an unordered list of samples */
	size_t count;
};

/* Iterate over the samples of @table. The body must not add or remove one. */
#define live_samples_for_each(sample, table)                                                       \
	map_for_each(chunk_slot, &(table)->chunks)                                                 \
		for (struct live_sample *sample = chunk_slot->pointer; sample;                     \
		     sample = sample->next)

void live_samples_free(struct live_samples *table);

/*
 * Add @sample, which was allocated with malloc(), and take ownership of it. Returns false when out
 * of memory.
 */
bool live_samples_insert(struct live_samples *table, struct live_sample *sample);

/* Return the sample at @address, or NULL. */
struct live_sample *live_samples_find(const struct live_samples *table, uint64_t address);

/*
 * Remove the samples from @start up to, but excluding, @end. Returns them as a list, whose elements
 * the caller frees.
 */
struct live_sample *live_samples_extract(struct live_samples *table, uint64_t start, uint64_t end);

/*
 * Merge pairs of samples, so that a quarter to a half of them is removed. One sample of each pair,
 * chosen at random by weight, gets the weight of both, so the expected released weight of every
 * stack and time is unchanged. Pairs have the same stack where possible, which keeps the total of
 * that stack exact. *@random_state may have any initial value.
 */
void live_samples_thin(struct live_samples *table, uint64_t *random_state);

#endif
