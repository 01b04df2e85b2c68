/* Tests the table of live samples against an array, and its thinning for bias. */
#include "daemon/recorder/live_samples.h"

#include <math.h>

#include "tests/unit/test.h"

#define SLOT_COUNT 4096
#define SLOT_SIZE (UINT64_C(192) << 10)

static void insert_sample(struct live_samples *table, uint64_t address, uint32_t node,
			  uint64_t weight_bytes)
{
	struct live_sample *sample = malloc(sizeof(*sample));
	*sample = (struct live_sample){ .address = address,
					.weight_bytes = weight_bytes,
					.stack.node = node,
					.sample_count = 1 };
	assert_true(live_samples_insert(table, sample));
}

TEST(extraction_agrees_with_an_array)
{
	struct live_samples table = {};
	bool is_live[SLOT_COUNT] = {};
	size_t live_count = 0;
	unsigned int seed = 1;
	for (int step = 0; step < 50000; step++) {
		uint64_t slot = rand_r(&seed) % SLOT_COUNT;
		assert_int_equal(live_samples_find(&table, slot * SLOT_SIZE) != NULL,
				 is_live[slot]);
		if (rand_r(&seed) % 16) {
			if (!is_live[slot])
				insert_sample(&table, slot * SLOT_SIZE, 1, 1);
			live_count += !is_live[slot];
			is_live[slot] = true;
			continue;
		}
		uint64_t start = slot * SLOT_SIZE + rand_r(&seed) % 2;
		uint64_t end = (slot + rand_r(&seed) % 30) * SLOT_SIZE + rand_r(&seed) % 2;
		if (rand_r(&seed) % 50 == 0)
			end = UINT64_MAX;
		for (struct live_sample *next = live_samples_extract(&table, start, end); next;) {
			autofree struct live_sample *sample = next;
			next = sample->next;
			assert_true(sample->address >= start && sample->address < end);
			assert_true(is_live[sample->address / SLOT_SIZE]);
			is_live[sample->address / SLOT_SIZE] = false;
			live_count--;
		}
		for (uint64_t i = slot; i < SLOT_COUNT && i * SLOT_SIZE < end; i++)
			assert_true(!is_live[i] || i * SLOT_SIZE < start);
		assert_int_equal(table.count, live_count);
	}
	live_samples_free(&table);
}

TEST(thinning_keeps_the_total_of_each_stack)
{
	struct live_samples table = {};
	uint64_t totals[7] = {}, random_state = 0;
	for (uint64_t i = 0; i < 1000; i++) {
		insert_sample(&table, i * SLOT_SIZE, i % ARRAY_SIZE(totals), i + 1);
		totals[i % ARRAY_SIZE(totals)] += i + 1;
	}
	live_samples_thin(&table, &random_state);
	assert_int_equal(table.count, 503);
	uint64_t sample_count = 0;
	live_samples_for_each(sample, &table) {
		totals[sample->stack.node] -= sample->weight_bytes;
		sample_count += sample->sample_count;
	}
	assert_int_equal(sample_count, 1000);
	assert_memory_equal(totals, (uint64_t[ARRAY_SIZE(totals)]){}, sizeof(totals));
	live_samples_free(&table);
}

/* Each pair has the weights 1 and 3 and two distinct stacks. */
TEST(thinning_across_stacks_is_unbiased)
{
	enum {
		PAIR_COUNT = 40000
	};
	struct live_samples table = {};
	uint64_t random_state = 0;
	for (uint32_t i = 0; i < 2 * PAIR_COUNT; i++)
		insert_sample(&table, i * SLOT_SIZE, i, i % 2 ? 3 : 1);
	live_samples_thin(&table, &random_state);
	assert_int_equal(table.count, PAIR_COUNT);
	double light_bytes = 0;
	live_samples_for_each(sample, &table) {
		assert_int_equal(sample->weight_bytes, 4);
		light_bytes += sample->stack.node % 2 ? 0 : (double)sample->weight_bytes;
	}
	assert_true(fabs(light_bytes - PAIR_COUNT) < 5 * 4 * sqrt(PAIR_COUNT * 0.25 * 0.75));
	live_samples_free(&table);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(extraction_agrees_with_an_array),
		cmocka_unit_test(thinning_keeps_the_total_of_each_stack),
		cmocka_unit_test(thinning_across_stacks_is_unbiased),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
