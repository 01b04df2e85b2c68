#include "daemon/runtime/lru.h"

void lru_update_entry(struct lru_list *list, struct lru_entry *entry, size_t size)
{
	if (!list->size)
		TAILQ_INIT(&list->entries);
	if (entry->size)
		TAILQ_REMOVE(&list->entries, entry, link);
	if (size)
		TAILQ_INSERT_TAIL(&list->entries, entry, link);
	list->size += size - entry->size;
	entry->size = size;
}

struct lru_entry *lru_evict_entry(struct lru_list *list, size_t limit)
{
	if (list->size <= limit)
		return NULL;
	struct lru_entry *oldest = TAILQ_FIRST(&list->entries);
	lru_update_entry(list, oldest, 0);
	return oldest;
}
