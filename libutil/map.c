#include "libutil/map.h"

#include <stdlib.h>

static bool grow_map(struct map *map)
{
	struct map new_map = { .count = map->count,
			       .capacity = map->capacity ? map->capacity * 2 : 16 };
	new_map.slots = calloc(new_map.capacity, sizeof(*new_map.slots));
	if (!new_map.slots)
		return false;
	map_for_each(slot, map)
		*map_find_slot(&new_map, slot->key) = *slot;
	free(map->slots);
	*map = new_map;
	return true;
}

bool map_put(struct map *map, uint64_t key, uint64_t value)
{
	if (map->count * 10 >= map->capacity * 7 && !grow_map(map))
		return false;
	struct map_slot *slot = map_find_slot(map, key);
	map->count += !slot->value;
	slot->key = key;
	slot->value = value;
	return true;
}

void map_remove(struct map *map, uint64_t key)
{
	if (!map_get(map, key))
		return;

	/*
	 * Backward-shift deletion: move up each entry whose probe sequence crosses the empty slot.
	 */
	size_t mask = map->capacity - 1;
	size_t empty_index = map_find_slot(map, key) - map->slots;
	for (size_t i = (empty_index + 1) & mask; map->slots[i].value; i = (i + 1) & mask) {
		size_t hash_index = map_mix_hash(map->slots[i].key, 0) & mask;
		if (((i - hash_index) & mask) >= ((i - empty_index) & mask)) {
			map->slots[empty_index] = map->slots[i];
			empty_index = i;
		}
	}
	map->slots[empty_index] = (struct map_slot){};
	map->count--;
}

void map_free(struct map *map)
{
	free(map->slots);
	*map = (struct map){};
}

void map_free_pointers(struct map *map)
{
	map_for_each(slot, map)
		free(slot->pointer);
	map_free(map);
}

struct map_slot *map_find_next_slot(const struct map *map, size_t index)
{
	for (; index < map->capacity; index++)
		if (map->slots[index].value)
			return &map->slots[index];
	return NULL;
}
