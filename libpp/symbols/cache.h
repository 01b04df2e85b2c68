/*
 * Cache of data derived from a build, in files named KEY.SUFFIX. The files are in the store's
 * symbol directory if the caller owns it and can write to it, and otherwise in
 * $XDG_CACHE_HOME/sysprofd.
 */
#ifndef SYMBOLS_CACHE_H
#define SYMBOLS_CACHE_H
#include "libpp/symbols/symtab_private.h"
#include "libsym/key_cache.h"

/*
 * Suffix of a vmlinux index. It is separate from the kallsyms index, whose regions the daemon
 * requires.
 */
#define VMLINUX_SUFFIX ".vmlinux"

enum cache_location {
	CACHE_STORE,
	CACHE_USER,
	CACHE_LOCATION_COUNT
};

/* Open a cache file for reading. @suffix includes the dot. Returns a descriptor or -errno. */
int cache_open_file(const struct symtab *symtab, enum cache_location location, const char *suffix);

/*
 * Save @data to the first writable cache, starting at @first_location. Errors are ignored, because
 * a cache miss only affects speed. Only symbol indexes are synced to disk, so all other files must
 * contain a checksum.
 */
void cache_save_file(const struct symtab *symtab, enum cache_location first_location,
		     const char *suffix, const void *data, size_t size);

/* Return true if either cache maps @file_version to the key of @symtab's build (key_cache.h). */
bool cache_has_file_version(const struct symtab *symtab, uint64_t file_version);
/* Wrappers of key_cache_find_key() and key_cache_add_key() for the user's cache. */
bool cache_find_key(uint64_t file_version, char key[static BUILD_KEY_SIZE]);
void cache_add_key(uint64_t file_version, const char *key);

/* A type of small cache entry. A build has at most one entry of each type. */
struct cache_entry_type {
	const char *suffix;
	/* CACHE_USER if the entry must not be read from a store, which may be untrusted. */
	enum cache_location first_location;
};

/* Save @value as the entry of @type. It is valid while @stat_hash is unchanged. */
void cache_save_entry(const struct symtab *symtab, const struct cache_entry_type *type,
		      uint64_t stat_hash, const void *value, size_t size);
/*
 * Read the entry of @type into the empty buffer @value. Returns false if there is no entry for
 * @stat_hash.
 */
bool cache_find_entry(const struct symtab *symtab, const struct cache_entry_type *type,
		      uint64_t stat_hash, struct buffer *value);

#endif
