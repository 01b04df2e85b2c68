#include "libutil/array.h"

#include <stdint.h>

bool array_grow(void *items, size_t *capacity, size_t min_capacity, size_t item_size)
{
	size_t new_capacity = MAX(min_capacity, MAX(*capacity * 2, 8));
	void *old_items;
	memcpy(&old_items, items, sizeof(old_items));
	void *new_items = reallocarray(old_items, new_capacity, item_size);
	if (!new_items)
		return false;
	memcpy(items, &new_items, sizeof(new_items));
	*capacity = new_capacity;
	return true;
}

void array_free(void *array)
{
	ARRAY(void) generic_array;
	memcpy(&generic_array, array, sizeof(generic_array));
	free(generic_array.items);
	memset(array, 0, sizeof(generic_array));
}

int compare_u64(const void *left, const void *right)
{
	return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

bool array_duplicate_items(void *array, size_t item_size)
{
	ARRAY(void) shared, copy = {};
	memcpy(&shared, array, sizeof(shared));
	if (shared.count && (copy.items = malloc(shared.count * item_size))) {
		memcpy(copy.items, shared.items, shared.count * item_size);
		copy.count = copy.capacity = shared.count;
	}
	memcpy(array, &copy, sizeof(copy));
	return copy.count == shared.count;
}
