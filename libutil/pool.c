#include "libutil/pool.h"

#include <errno.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#define CHUNK_SIZE_MIN 1024
#define CHUNK_SIZE_MAX 65536

void pool_free(struct pool *pool)
{
	array_for_each(chunk, &pool->chunks)
		free(*chunk);
	array_free(&pool->chunks);
	array_free(&pool->entries);
	map_free(&pool->by_hash);
	*pool = (struct pool){};
}

static void *copy_item(struct pool *pool, const void *data, size_t size)
{
	size_t padded_size = roundup(size + 1, 8);
	if (padded_size > pool->free_size) {
		size_t chunk_size = MAX(padded_size,
					MIN(pool->allocated_size + CHUNK_SIZE_MIN, CHUNK_SIZE_MAX));
		char *chunk = malloc(chunk_size);
		if (!chunk || !array_push(&pool->chunks, chunk)) {
			free(chunk);
			return NULL;
		}
		pool->free_start = chunk;
		pool->free_size = chunk_size;
		pool->allocated_size += chunk_size;
	}
	char *copy = memcpy(pool->free_start, data, size);
	copy[size] = 0;
	pool->free_start += padded_size;
	pool->free_size -= padded_size;
	return copy;
}

long pool_intern(struct pool *pool, const void *data, size_t size)
{
	if (!size)
		data = "";

	/* On a hash collision, try the following keys in sequence. */
	uint64_t key = XXH3_64bits(data, size);
	for (uint64_t item_number; (item_number = map_get(&pool->by_hash, key)); key++) {
		const struct pool_item *item = &pool->entries.items[item_number - 1];
		if (item->size == size && memcmp(item->data, data, size) == 0)
			return item_number - 1;
	}

	struct pool_item item = { copy_item(pool, data, size), size };
	if (!item.data || !array_reserve(&pool->entries, pool->entries.count + 1) ||
	    !map_put(&pool->by_hash, key, pool->entries.count + 1))
		return -ENOMEM;
	pool->entries.items[pool->entries.count] = item;
	return pool->entries.count++;
}

const char *pool_intern_string(struct pool *pool, const char *text)
{
	long index = pool_intern(pool, text, strlen(text));
	return index < 0 ? NULL : pool->entries.items[index].data;
}
