/*
 * An LRU list that limits the total size of a runtime's per-process caches. When the limit is
 * exceeded, the caches of the least recently sampled processes are cleared.
 */
#ifndef LRU_H
#define LRU_H
#include <stddef.h>
#include <sys/queue.h>

/* The cache of one process. Zero-initialize it, and do not move it while @size is nonzero. */
struct lru_entry {
	size_t size;
	TAILQ_ENTRY(lru_entry) link;
};

/* A zero-initialized list is empty. */
struct lru_list {
	size_t size;
	TAILQ_HEAD(, lru_entry) entries; /* the least recently used first */
};

/* Mark @entry as the most recently used and set its @size in bytes. A @size of 0 removes it. */
void lru_update_entry(struct lru_list *list, struct lru_entry *entry, size_t size);

/*
 * If the total size exceeds @limit, remove and return the least recently used entry, whose cache
 * the caller must clear. Otherwise return NULL.
 */
struct lru_entry *lru_evict_entry(struct lru_list *list, size_t limit);

#endif
