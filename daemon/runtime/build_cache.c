#include "daemon/runtime/build_cache.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct build_cache_entry {
	struct build_cache_entry *next;
	struct build_cache_key key;
	unsigned int refcount;
	alignas(max_align_t) char value[];
};

struct build_cache_key build_cache_make_key(const char *build_key, uid_t uid)
{
	struct build_cache_key key = { .uid = uid };
	snprintf(key.build, sizeof(key.build), "%s", build_key);
	return key;
}

/* Evict the oldest unreferenced entries, so that one more entry does not exceed the limit. */
static void evict_entries(struct build_cache *cache)
{
	unsigned int unreferenced_count = 0;
	for (struct build_cache_entry **link = &cache->entries; *link;) {
		struct build_cache_entry *entry = *link;
		if (entry->refcount || ++unreferenced_count < cache->unreferenced_limit) {
			link = &entry->next;
			continue;
		}
		*link = entry->next;
		if (cache->free_value)
			cache->free_value(entry->value);
		free(entry);
	}
}

void *build_cache_get_value(struct build_cache *cache, const struct build_cache_key *key)
{
	for (struct build_cache_entry *entry = cache->entries; entry; entry = entry->next)
		if (entry->key.uid == key->uid && strcmp(entry->key.build, key->build) == 0)
			return entry->value;

	struct build_cache_entry *entry = calloc(1, sizeof(*entry) + cache->value_size);
	if (!entry)
		return NULL;
	evict_entries(cache);
	entry->key = *key;
	entry->next = cache->entries;
	cache->entries = entry;
	return entry->value;
}

static struct build_cache_entry *get_entry(const void *value)
{
	return (void *)((char *)value - offsetof(struct build_cache_entry, value));
}

void build_cache_ref_value(const void *value)
{
	get_entry(value)->refcount++;
}

void build_cache_unref_value(const void *value)
{
	get_entry(value)->refcount--;
}
