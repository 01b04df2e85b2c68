/*
 * A map from addresses to non-overlapping ranges of JIT code. Few ranges are ever sampled, so a
 * range stores only the offset of its record in the JIT's file; a million ranges use 32 to 50 MB. A
 * zeroed map is empty.
 */
#ifndef CODE_MAP_H
#define CODE_MAP_H
#include <stdint.h>

#include "libutil/array.h"

#define CODE_RECORD_OFFSET_MAX ((1ULL << 48) - 1)

struct __attribute__((packed, aligned(8))) code_range {
	uint64_t start;
	int64_t valid_from_ns;	     /* Before this time, the address may have held other code. */
	uint64_t record_offset : 48; /* File offset of the load record. */
	uint64_t extension_offset : 48; /* File offset of the latest extension record, or 0. */
	uint32_t size;			/* Never 0. */
};

struct code_map {
	ARRAY(struct code_leaf) leaves;
	uint64_t access_clock;
	size_t evicted_count; /* Number of ranges evicted so far. */
};

void code_map_free(struct code_map *map);

/* Return the number of bytes allocated by @map. */
size_t code_map_get_memory_usage(const struct code_map *map);

/*
 * Return the lowest range that overlaps the @size bytes at @start, or NULL. The pointer is valid
 * until @map is modified.
 */
struct code_range *code_map_find_overlap(struct code_map *map, uint64_t start, uint64_t size);

/* Return the range that contains @address, or NULL. Marks the range as recently used. */
struct code_range *code_map_lookup(struct code_map *map, uint64_t address);

/* Remove every range that overlaps the @size bytes at @start. Ranges are never split. */
void code_map_remove(struct code_map *map, uint64_t start, uint64_t size);

/*
 * Insert @range, replacing all ranges that it overlaps. If allocation fails, the overlapped ranges
 * are still removed.
 */
void code_map_put(struct code_map *map, const struct code_range *range);

/* Evict about an eighth of the ranges, the least recently used or inserted ones first. */
void code_map_evict(struct code_map *map);

#endif
