/* Encodes the waits of one segment as rows of `waits`. */
#ifndef ENCODE_WAITS_H
#define ENCODE_WAITS_H
#include "libpp/fleet/encode.h"
#include "libpp/query/wait_loader.h"

/*
 * Sort @waits by time, and merge those that a row does not distinguish. The waits of all threads of
 * a program with the same functions on their stacks become one.
 */
void encode_merge_waits(struct resolved_wait_list *waits);

struct encode_wait_row {
	struct encode_row_header header;
	const struct encode_stacks *stacks;
	const struct resolved_wait *waits;
	size_t wait_count;
	const char *no_waits_reason; /* NULL if the row has all waits of its time */
};

/*
 * Set *@digest to a hash of the content of @row, without its version and labels. It does not depend
 * on the order of the waits. Returns false when out of memory.
 */
bool encode_compute_wait_digest(const struct encode_wait_row *row, uint64_t *digest);

void encode_wait_row(const struct encode_wait_row *row, uint64_t digest, struct buffer *out);

#endif
