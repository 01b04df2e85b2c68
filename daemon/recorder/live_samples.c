#include "daemon/recorder/live_samples.h"

#define CHUNK_SHIFT 21

struct sample_list {
	ARRAY(struct live_sample *) entries;
};

void live_samples_free(struct live_samples *table)
{
	map_for_each(slot, &table->chunks) {
		for (struct live_sample *sample = slot->pointer, *next; sample; sample = next) {
			next = sample->next;
			free(sample);
		}
	}
	map_free(&table->chunks);
	table->count = 0;
}

bool live_samples_insert(struct live_samples *table, struct live_sample *sample)
{
	uint64_t chunk = sample->address >> CHUNK_SHIFT;
	sample->next = map_get_pointer(&table->chunks, chunk);
	if (!map_put_pointer(&table->chunks, chunk, sample)) {
		free(sample);
		return false;
	}
	table->count++;
	return true;
}

struct live_sample *live_samples_find(const struct live_samples *table, uint64_t address)
{
	struct live_sample *sample = map_get_pointer(&table->chunks, address >> CHUNK_SHIFT);
	while (sample && sample->address != address)
		sample = sample->next;
	return sample;
}

/* Move the samples of @chunk that lie in [@start, @end) to the list *@extracted. */
static void extract_from_chunk(struct live_samples *table, uint64_t chunk, uint64_t start,
			       uint64_t end, struct live_sample **extracted)
{
	struct live_sample *head = map_get_pointer(&table->chunks, chunk);
	if (!head)
		return;
	for (struct live_sample **link = &head, *sample; (sample = *link);) {
		if (sample->address < start || sample->address >= end) {
			link = &sample->next;
			continue;
		}
		*link = sample->next;
		sample->next = *extracted;
		*extracted = sample;
		table->count--;
	}
	if (head)
		map_find_slot(&table->chunks, chunk)->pointer = head;
	else
		map_remove(&table->chunks, chunk);
}

struct live_sample *live_samples_extract(struct live_samples *table, uint64_t start, uint64_t end)
{
	struct live_sample *extracted = NULL;
	if (start >= end || !table->count)
		return NULL;
	uint64_t first_chunk = start >> CHUNK_SHIFT, last_chunk = (end - 1) >> CHUNK_SHIFT;
	if (last_chunk - first_chunk < table->chunks.capacity) {
		for (uint64_t chunk = first_chunk; chunk <= last_chunk; chunk++)
			extract_from_chunk(table, chunk, start, end, &extracted);
		return extracted;
	}
	/* A removal moves other slots, so the chunks are listed first. */
	cleanup(array_free) ARRAY(uint64_t) chunks = {};
	map_for_each(slot, &table->chunks)
		if (slot->key >= first_chunk && slot->key <= last_chunk &&
		    !array_push(&chunks, slot->key))
			break;
	array_for_each(chunk, &chunks)
		extract_from_chunk(table, *chunk, start, end, &extracted);
	return extracted;
}

/* Neighbours in this order tend to be released together, and to lie in the same time ranges. */
static int compare_samples(const void *left, const void *right)
{
	const struct live_sample *a = *(struct live_sample *const *)left;
	const struct live_sample *b = *(struct live_sample *const *)right;
	uint64_t a_key = stack_reference_get_key(a->stack);
	uint64_t b_key = stack_reference_get_key(b->stack);
	if (a_key != b_key)
		return COMPARE(a_key, b_key);
	return a->second != b->second ? COMPARE(a->second, b->second)
				      : COMPARE(a->address, b->address);
}

static void merge_pair(struct live_samples *table, struct live_sample *a, struct live_sample *b,
		       uint64_t *random_state)
{
	uint64_t weight_bytes = a->weight_bytes + b->weight_bytes;
	uint64_t random = map_mix_hash(map_mix_hash(++*random_state, 0), 0);
	bool keeps_first = ((unsigned __int128)random * weight_bytes >> 64) < a->weight_bytes;
	struct live_sample *kept = keeps_first ? a : b, *removed = keeps_first ? b : a;
	kept->weight_bytes = weight_bytes;
	kept->sample_count += removed->sample_count;
	free(live_samples_extract(table, removed->address, removed->address + 1));
}

void live_samples_thin(struct live_samples *table, uint64_t *random_state)
{
	cleanup(array_free) struct sample_list list = {};
	live_samples_for_each(sample, table) {
		if (!array_push(&list.entries, sample))
			return;
	}
	struct live_sample **samples = list.entries.items;
	size_t count = list.entries.count, unpaired_count = 0;
	array_sort(&list.entries, compare_samples);

	for (size_t i = 0; i < count; i++) {
		if (i + 1 < count && stack_reference_get_key(samples[i]->stack) ==
					     stack_reference_get_key(samples[i + 1]->stack)) {
			merge_pair(table, samples[i], samples[i + 1], random_state);
			i++;
		} else {
			samples[unpaired_count++] = samples[i];
		}
	}
	if (unpaired_count <= count / 2)
		return;
	for (size_t i = 0; i + 1 < unpaired_count; i += 2)
		merge_pair(table, samples[i], samples[i + 1], random_state);
}
