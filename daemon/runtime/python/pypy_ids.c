#include "daemon/runtime/python/pypy_ids.h"

#include <string.h>

void pypy_id_history_add(struct pypy_id_history *history, int64_t time, uint32_t id)
{
	if (id <= pypy_id_history_get_limit(history, INT64_MAX))
		return;
	/* Keep the first entry, because the oldest forked children depend on it. */
	if (history->count == PYPY_ID_HISTORY_SIZE) {
		history->count--;
		memmove(&history->entries[1], &history->entries[2],
			(history->count - 1) * sizeof(history->entries[0]));
	}
	history->entries[history->count].time = time;
	history->entries[history->count++].highest_id = id;
}

uint32_t pypy_id_history_get_limit(const struct pypy_id_history *history, int64_t time)
{
	for (size_t i = history->count; i--;)
		if (history->entries[i].time < time)
			return history->entries[i].highest_id;
	return 0;
}
