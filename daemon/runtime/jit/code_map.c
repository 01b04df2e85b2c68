/* The map is a two-level B-tree: a sorted array of sorted, non-empty leaves. */
#include "daemon/runtime/jit/code_map.h"

#include "libutil/cleanup.h"

#define LEAF_CAPACITY 128
#define LEAF_BYTES (LEAF_CAPACITY * sizeof(struct code_range))
/* Set in last_access so that sampled leaves are evicted after those that are only recent. */
#define SAMPLED_FLAG (1ULL << 63)

struct code_leaf {
	uint64_t last_address; /* Last address of the leaf's last range. */
	uint64_t last_access;
	struct code_range *ranges;
	size_t range_count;
};

struct range_position {
	size_t leaf, index;
};

static uint64_t get_last_address(const struct code_range *range)
{
	return range->start + range->size - 1;
}

void code_map_free(struct code_map *map)
{
	array_for_each(leaf, &map->leaves)
		free(leaf->ranges);
	array_free(&map->leaves);
}

size_t code_map_get_memory_usage(const struct code_map *map)
{
	return map->leaves.count * (LEAF_BYTES + sizeof(struct code_leaf));
}

/*
 * Return the position of the first range that ends at or after @address. If there is no such range,
 * the leaf index equals the leaf count.
 */
static struct range_position find_position(const struct code_map *map, uint64_t address)
{
	struct range_position position = { 0, 0 };
	position.leaf = bisect(i, map->leaves.count, map->leaves.items[i].last_address < address);
	if (position.leaf == map->leaves.count)
		return position;
	const struct code_leaf *leaf = &map->leaves.items[position.leaf];
	position.index = bisect(i, leaf->range_count, get_last_address(&leaf->ranges[i]) < address);
	return position;
}

static struct code_range *get_overlap_at(struct code_map *map, struct range_position position,
					 uint64_t start, uint64_t size)
{
	if (position.leaf == map->leaves.count || !size)
		return NULL;
	struct code_range *range = &map->leaves.items[position.leaf].ranges[position.index];
	return range->start <= start || range->start - start < size ? range : NULL;
}

struct code_range *code_map_find_overlap(struct code_map *map, uint64_t start, uint64_t size)
{
	return get_overlap_at(map, find_position(map, start), start, size);
}

struct code_range *code_map_lookup(struct code_map *map, uint64_t address)
{
	struct range_position position = find_position(map, address);
	struct code_range *range = get_overlap_at(map, position, address, 1);
	if (range)
		map->leaves.items[position.leaf].last_access = ++map->access_clock | SAMPLED_FLAG;
	return range;
}

static void set_range_count(struct code_leaf *leaf, size_t count)
{
	leaf->range_count = count;
	if (count)
		leaf->last_address = get_last_address(&leaf->ranges[count - 1]);
}

static void remove_leaf(struct code_map *map, struct code_leaf *leaf)
{
	free(leaf->ranges);
	memmove(leaf, leaf + 1, (map->leaves.items + --map->leaves.count - leaf) * sizeof(*leaf));
}

void code_map_remove(struct code_map *map, uint64_t start, uint64_t size)
{
	for (struct range_position position;
	     get_overlap_at(map, position = find_position(map, start), start, size);) {
		struct code_leaf *leaf = &map->leaves.items[position.leaf];
		size_t end = position.index + 1;
		while (end < leaf->range_count && leaf->ranges[end].start - start < size)
			end++;
		memmove(&leaf->ranges[position.index], &leaf->ranges[end],
			(leaf->range_count - end) * sizeof(*leaf->ranges));
		set_range_count(leaf, leaf->range_count - (end - position.index));
		if (!leaf->range_count)
			remove_leaf(map, leaf);
	}
}

static struct code_leaf *insert_leaf(struct code_map *map, size_t index)
{
	autofree struct code_range *ranges = malloc(LEAF_BYTES);
	if (!ranges || !array_add(&map->leaves))
		return NULL;
	struct code_leaf *leaf = &map->leaves.items[index];
	memmove(leaf + 1, leaf, (map->leaves.count - 1 - index) * sizeof(*leaf));
	*leaf = (struct code_leaf){ .ranges = take_ptr(&ranges) };
	return leaf;
}

/*
 * Ensure that a range can be inserted at @position, which is moved if necessary. Returns false if
 * allocation fails.
 */
static bool reserve_slot(struct code_map *map, struct range_position *position)
{
	/*
	 * JITs mostly allocate at ascending addresses, where splitting would leave leaves half
	 * empty.
	 */
	if (position->index == 0 && position->leaf &&
	    map->leaves.items[position->leaf - 1].range_count < LEAF_CAPACITY) {
		position->index = map->leaves.items[--position->leaf].range_count;
		return true;
	}
	if (position->leaf == map->leaves.count)
		return insert_leaf(map, position->leaf);
	if (map->leaves.items[position->leaf].range_count < LEAF_CAPACITY)
		return true;

	struct code_leaf *upper = insert_leaf(map, position->leaf + 1);
	if (!upper)
		return false;
	struct code_leaf *lower = upper - 1;
	memcpy(upper->ranges, lower->ranges + LEAF_CAPACITY / 2, LEAF_BYTES / 2);
	upper->last_access = lower->last_access;
	set_range_count(upper, LEAF_CAPACITY / 2);
	set_range_count(lower, LEAF_CAPACITY / 2);
	if (position->index > LEAF_CAPACITY / 2)
		*position = (struct range_position){ position->leaf + 1,
						     position->index - LEAF_CAPACITY / 2 };
	return true;
}

void code_map_put(struct code_map *map, const struct code_range *range)
{
	if (!range->size || get_last_address(range) < range->start)
		return;
	struct range_position position = find_position(map, range->start);
	if (get_overlap_at(map, position, range->start, range->size)) {
		code_map_remove(map, range->start, range->size);
		position = find_position(map, range->start);
	}
	if (!reserve_slot(map, &position))
		return;
	struct code_leaf *leaf = &map->leaves.items[position.leaf];
	memmove(&leaf->ranges[position.index + 1], &leaf->ranges[position.index],
		(leaf->range_count - position.index) * sizeof(*range));
	leaf->ranges[position.index] = *range;
	set_range_count(leaf, leaf->range_count + 1);
	leaf->last_access = ++map->access_clock | (leaf->last_access & SAMPLED_FLAG);
}

static int compare_last_access(const void *a, const void *b)
{
	return COMPARE(((const struct code_leaf *)a)->last_access,
		       ((const struct code_leaf *)b)->last_access);
}

static int compare_address(const void *a, const void *b)
{
	return COMPARE(((const struct code_leaf *)a)->last_address,
		       ((const struct code_leaf *)b)->last_address);
}

void code_map_evict(struct code_map *map)
{
	if (!map->leaves.count)
		return;
	array_sort(&map->leaves, compare_last_access);
	struct code_leaf *leaves = map->leaves.items;
	size_t count = howmany(map->leaves.count, 8);
	for (size_t i = 0; i < count; i++) {
		map->evicted_count += leaves[i].range_count;
		free(leaves[i].ranges);
	}
	map->leaves.count -= count;
	memmove(leaves, leaves + count, map->leaves.count * sizeof(*leaves));
	/* Age the flag, or leaves that were sampled once, long ago, would displace all new code. */
	for (size_t i = 0; i < map->leaves.count; i++)
		if (i < map->leaves.count / 2)
			leaves[i].last_access &= ~SAMPLED_FLAG;
	array_sort(&map->leaves, compare_address);
}
