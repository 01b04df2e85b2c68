/*
 * growth buffers|objects: for each line of input, handle that many requests, and print "done".
 *
 * With `buffers`, a request frees 40 MB and keeps 2 MB. With `objects`, it allocates a few small
 * objects, and keeps one of them. The other programs in this directory have the same interface.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TEMPORARY_COUNT 8

static void *volatile last_block;

[[gnu::always_inline]] static inline void *allocate_block(size_t size)
{
	last_block = memset(malloc(size), 1, size);
	return last_block;
}

[[gnu::noipa]] static void use_scratch(void)
{
	free(allocate_block(40 << 20));
}

[[gnu::noipa]] static void fill_cache(void)
{
	for (int i = 0; i < 512; i++)
		allocate_block(4080);
}

[[gnu::noipa]] static void parse_request(void **fields)
{
	for (int i = 0; i < TEMPORARY_COUNT; i++)
		fields[i] = allocate_block(16 + rand() % 400);
}

[[gnu::noipa]] static void remember_session(void)
{
	allocate_block(200);
}

static void handle_small_request(void)
{
	void *fields[TEMPORARY_COUNT];
	parse_request(fields);
	remember_session();
	for (int i = 0; i < TEMPORARY_COUNT; i++)
		free(fields[i]);
}

int main(int argc, char **argv)
{
	int has_buffers = argc > 1 && strcmp(argv[1], "buffers") == 0;
	for (char line[32]; fgets(line, sizeof(line), stdin); puts("done"), fflush(stdout)) {
		for (long count = strtol(line, NULL, 10); count > 0; count--) {
			if (has_buffers) {
				use_scratch();
				fill_cache();
			} else {
				handle_small_request();
			}
		}
	}
	return 0;
}
