/* Weighting of samples that were recorded at different rates. */
#ifndef WEIGHTS_H
#define WEIGHTS_H
#include "libdb/format/model.h"
#include "libutil/map.h"

/* Return the weight of one sample of @event: nanoseconds if known, otherwise the period. */
static inline uint64_t event_get_weight(const struct event_info *event)
{
	if (event->period_ns)
		return event->period_ns;
	return event->period ?: 1;
}

/*
 * Multiply *@count by @weight / @unit. The rounding remainder is carried in @remainders to the next
 * call with the same @key, so that the integer counts have the correct sum. Returns false when out
 * of memory.
 */
static inline bool weights_scale_count(struct map *remainders, uint64_t key, uint64_t weight,
				       uint64_t unit, uint64_t *count)
{
	if (weight == unit)
		return true;
	uint64_t remainder = (map_get(remainders, key) ?: unit / 2 + 1) - 1;
	unsigned __int128 scaled = (unsigned __int128)*count * weight + remainder;
	*count = scaled / unit;
	return map_put(remainders, key, scaled % unit + 1);
}

#endif
