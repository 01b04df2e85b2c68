/*
 * Caches what a runtime reader has read from a build, so that the processes of that build share
 * one search. A cache has a few entries and is consulted when a process is attached, not for each
 * sample. It is not thread-safe.
 */
#ifndef BUILD_CACHE_H
#define BUILD_CACHE_H
#include <stddef.h>

#include "libsym/build_key.h"

struct build_cache_key {
	char build[BUILD_KEY_SIZE]; /* the image's build key */
	/*
	 * For a value that is read from process memory, which the process's owner can forge, the
	 * uid of that owner. 0 for a value that is read from the file alone.
	 */
	uid_t uid;
};

/* Set the first three fields and zero-initialize @entries. */
struct build_cache {
	size_t value_size;
	/* Adding an entry evicts the oldest unreferenced entries that exceed this count. */
	unsigned int unreferenced_limit;
	/* Optional. Frees the memory that an evicted @value owns, but not @value itself. */
	void (*free_value)(void *value);
	struct build_cache_entry *entries; /* the newest first */
};

struct build_cache_key build_cache_make_key(const char *build_key, uid_t uid);

/*
 * Return the value for @key, adding a zero-initialized one if there is none. Returns NULL if out of
 * memory. Unless the value is referenced, it is valid only until the next call for @cache.
 */
[[nodiscard]] void *build_cache_get_value(struct build_cache *cache,
					  const struct build_cache_key *key);

/* Add or remove a reference to @value, which build_cache_get_value() returned. */
void build_cache_ref_value(const void *value);
void build_cache_unref_value(const void *value);

#endif
