/*
 * An intern pool, which stores each distinct byte string once and indexes them from 0 in insertion
 * order. Items never move, are 8-byte aligned, and are followed by a NUL byte. A zeroed pool is
 * empty.
 */
#ifndef POOL_H
#define POOL_H
#include "libutil/array.h"
#include "libutil/map.h"

struct pool_item {
	const void *data;
	size_t size;
};

struct pool {
	ARRAY(struct pool_item) entries;
	struct map by_hash;
	ARRAY(void *) chunks;
	char *free_start;
	size_t free_size;
	size_t allocated_size; /* the total size of the chunks */
};

void pool_free(struct pool *pool);

/* Return the index of the @size bytes at @data, copying them if they are new, or -ENOMEM. */
long pool_intern(struct pool *pool, const void *data, size_t size);

/* Return the pool's copy of @text, or NULL on failure. Equal strings have equal addresses. */
const char *pool_intern_string(struct pool *pool, const char *text);

#endif
