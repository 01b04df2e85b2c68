/*
 * A hash table from 64-bit keys to nonzero 64-bit values, with linear probing. A zeroed map is
 * empty. Lookups are inline because they are on the hot path of sample processing.
 */
#ifndef MAP_H
#define MAP_H
#include <stddef.h>
#include <stdint.h>

struct map_slot {
	uint64_t key;
	union {
		uint64_t value; /* 0 in a free slot */
		void *pointer;
	};
};

struct map {
	struct map_slot *slots;
	size_t count, capacity; /* a power of two */
};

/* Return a 64-bit hash of @a and @b. */
static inline uint64_t map_mix_hash(uint64_t a, uint64_t b)
{
	unsigned __int128 product =
		(unsigned __int128)(a ^ 0x2545f4914f6cdd1dULL) * (b ^ 0x9e3779b97f4a7c15ULL);
	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Return the slot of @key, or the free slot where it would go. The capacity must be nonzero. */
static inline struct map_slot *map_find_slot(const struct map *map, uint64_t key)
{
	size_t mask = map->capacity - 1;
	for (size_t i = map_mix_hash(key, 0) & mask;; i = (i + 1) & mask)
		if (map->slots[i].key == key || !map->slots[i].value)
			return &map->slots[i];
}

/* Return the value of @key, or 0 if it is absent. */
static inline uint64_t map_get(const struct map *map, uint64_t key)
{
	return map->count ? map_find_slot(map, key)->value : 0;
}

static inline void *map_get_pointer(const struct map *map, uint64_t key)
{
	return map->count ? map_find_slot(map, key)->pointer : NULL;
}

/* Return the size of the slot array in bytes. */
static inline size_t map_get_memory_usage(const struct map *map)
{
	return map->capacity * sizeof(*map->slots);
}

/* Set @key to @value, which must not be 0. Returns false when out of memory. */
bool map_put(struct map *map, uint64_t key, uint64_t value);
#define map_put_pointer(map, key, pointer) map_put(map, key, (uintptr_t)(pointer))

/* Remove @key. This moves other slots, so do not call it inside map_for_each(). */
void map_remove(struct map *map, uint64_t key);

/* Free the slots and leave @map empty. map_free_pointers() also calls free() on every value. */
void map_free(struct map *map);
void map_free_pointers(struct map *map);

/* Return the first used slot at or after @index, or NULL if there is none. */
struct map_slot *map_find_next_slot(const struct map *map, size_t index);

#define map_for_each(slot, map)                                                                    \
	for (struct map_slot *slot = map_find_next_slot(map, 0); slot;                             \
	     slot = map_find_next_slot(map, slot - (map)->slots + 1))

#endif
