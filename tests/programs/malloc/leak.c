/*
 * Leaks small objects among temporary ones of the same size.
 *
 *	leak COUNT	leak COUNT objects and exit
 *	leak		do the same for each COUNT on stdin, and echo it when that is done
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OBJECT_SIZE 100
#define TEMPORARY_COUNT 4

static void *volatile last_object;

[[gnu::noipa]] static void leak_object(void)
{
	last_object = memset(malloc(OBJECT_SIZE), 1, OBJECT_SIZE);
}

[[gnu::noipa]] static void create_temporary(void **object)
{
	*object = memset(malloc(OBJECT_SIZE), 1, OBJECT_SIZE);
}

[[gnu::noipa]] static void handle_requests(long request_count)
{
	for (long i = 0; i < request_count; i++) {
		void *objects[TEMPORARY_COUNT];
		for (int j = 0; j < TEMPORARY_COUNT; j++)
			create_temporary(&objects[j]);
		leak_object();
		for (int j = 0; j < TEMPORARY_COUNT; j++)
			free(objects[j]);
	}
}

int main(int argc, char **argv)
{
	if (argc > 1) {
		handle_requests(atol(argv[1]));
		return 0;
	}
	for (char line[32]; fgets(line, sizeof(line), stdin); fflush(stdout)) {
		handle_requests(atol(line));
		fputs(line, stdout);
	}
}
