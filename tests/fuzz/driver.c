/*
 * Runs a harness on deterministic mutations of its seeds. With a directory argument, it writes the
 * seeds to that directory instead.
 */
#include <string.h>
#include <sys/param.h>

#include "tests/fuzz/fuzz.h"

#define MUTATION_COUNT 3000
#define GROWTH_MAX 64

static const char *corpus_directory;
static unsigned int seed_count;
static unsigned short random_state[3] = { 1, 2, 3 };

static size_t generate_random_below(size_t limit)
{
	return nrand48(random_state) % limit;
}

static size_t mutate_input(uint8_t *data, size_t size, size_t capacity)
{
	static const uint8_t boundary_values[] = { 0, 1, 0x7f, 0x80, 0xff, '\n', ' ', '9' };
	size_t offset = generate_random_below(size),
	       length = 1 + generate_random_below(MIN(size - offset, 8));
	switch (generate_random_below(7)) {
	case 0:
		data[offset] ^= 1 << generate_random_below(8);
		return size;
	case 1:
		data[offset] = generate_random_below(256);
		return size;
	case 2:
		memset(data + offset,
		       boundary_values[generate_random_below(sizeof(boundary_values))], length);
		return size;
	case 3:
		memmove(data + generate_random_below(size - length + 1), data + offset, length);
		return size;
	case 4:
		memmove(data + offset, data + offset + length, size - offset - length);
		return size - length;
	case 5:
		length = MIN(length, capacity - size);
		memmove(data + offset + length, data + offset, size - offset);
		return size + length;
	default:
		return generate_random_below(4) ? size : offset;
	}
}

/* Copy @data to an allocation of exactly @size bytes, so that ASan detects a read past the end. */
static void run_harness(const void *data, size_t size)
{
	uint8_t *copy = calloc(size ?: 1, 1);
	fuzz_require(copy);
	LLVMFuzzerTestOneInput(memcpy(copy, data, size), size);
	free(copy);
}

static void handle_seed(const void *seed, size_t seed_size)
{
	seed_count++;
	if (corpus_directory) {
		char path[4096];
		snprintf(path, sizeof(path), "%s/seed-%u", corpus_directory, seed_count);
		FILE *file = fopen(path, "w");
		fuzz_require(file && fwrite(seed, 1, seed_size, file) == seed_size);
		fclose(file);
		return;
	}

	run_harness(seed, seed_size);
	uint8_t *data = malloc(seed_size + GROWTH_MAX);
	fuzz_require(data);
	for (unsigned int i = 0; i < MUTATION_COUNT; i++) {
		size_t size = seed_size;
		memcpy(data, seed, size);
		for (size_t mutation_count = 1 + generate_random_below(4); mutation_count && size;
		     mutation_count--)
			size = mutate_input(data, size, seed_size + GROWTH_MAX);
		run_harness(data, size);
	}
	free(data);
}

int main(int argc, char **argv)
{
	corpus_directory = argc > 1 ? argv[1] : NULL;
	run_harness("", 0);
	fuzz_generate_seeds(handle_seed);
	fuzz_require(seed_count);
	return 0;
}
