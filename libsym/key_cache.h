/*
 * A cache of the build keys of large files, because computing a key reads all of a file's code. An
 * entry is an empty file `KEY.fFILE_VERSION` next to the build's symbol index, and is deleted with
 * it.
 */
#ifndef KEY_CACHE_H
#define KEY_CACHE_H
#include <sys/stat.h>

#include "libsym/build_key.h"

/*
 * Return a hash of the inode number, size and timestamps in @st, which changes with the file's
 * contents. Returns 0 if the file is small enough to hash directly, or if its timestamps cannot
 * reliably reveal a change.
 */
uint64_t key_cache_get_file_version(const struct stat *st);

/* Copy the cached key for @file_version in @directory_fd to @key. Returns false on a cache miss. */
bool key_cache_find_key(int directory_fd, uint64_t file_version, char key[static BUILD_KEY_SIZE]);

/* Return whether @key is cached for @file_version, without listing @directory_fd. */
bool key_cache_contains(int directory_fd, uint64_t file_version, const char *key);

/*
 * Cache @key for @file_version, unless that is 0. Errors only cause cache misses, and are ignored.
 */
void key_cache_add_key(int directory_fd, uint64_t file_version, const char *key);

/* Like build_key_compute(), but use and update the cache in @directory_fd. */
[[nodiscard]] int key_cache_compute_key(int directory_fd, int fd, const char *build_id,
					char key[static BUILD_KEY_SIZE]);

#endif
