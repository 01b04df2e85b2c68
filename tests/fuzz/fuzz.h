/*
 * The interface of a fuzz harness. `make check` links each harness with driver.c, which runs its
 * seeds and a fixed series of mutations. With -fsanitize=fuzzer, libFuzzer runs it instead.
 */
#ifndef FUZZ_H
#define FUZZ_H
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Parse the @size bytes at @data, and check invariants with fuzz_require(). Returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Call @add for each well-formed seed input. */
void fuzz_generate_seeds(void (*add)(const void *data, size_t size));

#define fuzz_require(condition)                                                                    \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition);    \
			abort();                                                                   \
		}                                                                                  \
	} while (0)

#endif
