/* Dynamic arrays. A zeroed array is empty. Growing an array invalidates pointers to its items. */
#ifndef ARRAY_H
#define ARRAY_H
#include <stdlib.h>
#include <string.h>
#include <sys/param.h> /* MIN and MAX */

#define ARRAY_SIZE(fixed) (sizeof(fixed) / sizeof((fixed)[0]))

#define ARRAY(type)                                                                                \
	struct {                                                                                   \
		type *items;                                                                       \
		size_t count, capacity;                                                            \
	}

bool array_grow(void *items, size_t *capacity, size_t min_capacity, size_t item_size);

/* Ensure a capacity of at least @min_capacity items. Returns false when out of memory. */
#define array_reserve(a, min_capacity)                                                             \
	((min_capacity) <= (a)->capacity ||                                                        \
	 array_grow(&(a)->items, &(a)->capacity, min_capacity, sizeof(*(a)->items)))

/* Append a zeroed item and return its address; NULL when out of memory. */
#define array_add(a)                                                                               \
	((typeof(*(a)->items) *)(array_reserve(a, (a)->count + 1)                                  \
					 ? memset(&(a)->items[(a)->count++], 0,                    \
						  sizeof(*(a)->items))                             \
					 : NULL))

/* Append a value. Returns false when out of memory. */
#define array_push(a, ...)                                                                         \
	(array_reserve(a, (a)->count + 1)                                                          \
		 ? ((a)->items[(a)->count] = (__VA_ARGS__), (a)->count++, true)                    \
		 : false)

bool array_duplicate_items(void *array, size_t item_size);

/*
 * Give @a, which is a shallow copy of an array, its own copy of the items. Returns false and
 * leaves @a empty when out of memory.
 */
#define array_unshare(a) array_duplicate_items(a, sizeof(*(a)->items))

#define array_for_each(item, a)                                                                    \
	for (typeof(*(a)->items) *item = (a)->items; item && item < (a)->items + (a)->count; item++)

#define array_sort(a, compare)                                                                     \
	((a)->count > 1 ? qsort((a)->items, (a)->count, sizeof(*(a)->items), compare) : (void)0)

/*
 * Binary search: return the number of indexes @i below @item_count for which the expression
 * @predicate is true. Those indexes must precede all others. With `items[i].start <= address`, the
 * result minus 1 is the index of the last item that starts at or below the address.
 */
#define bisect(i, item_count, predicate)                                                           \
	({                                                                                         \
		size_t bisect_low = 0;                                                             \
		for (size_t bisect_high = (item_count); bisect_low < bisect_high;) {               \
			const size_t i = bisect_low + (bisect_high - bisect_low) / 2;              \
			if (predicate)                                                             \
				bisect_low = i + 1;                                                \
			else                                                                       \
				bisect_high = i;                                                   \
		}                                                                                  \
		bisect_low;                                                                        \
	})

/* Free the items of the ARRAY at @array and leave it empty. Serves as a cleanup function. */
void array_free(void *array);

/* Three-way comparison: -1, 0 or 1 if @a is less than, equal to or greater than @b. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* The array_sort() comparison function for an ARRAY(uint64_t). */
int compare_u64(const void *left, const void *right);

#endif
