/* Build keys: the names under which a store saves the symbols of one build of an ELF file. */
#ifndef BUILD_KEY_H
#define BUILD_KEY_H
#include <sys/types.h>

#include "libutil/elf_file.h"

#define BUILD_KEY_SIZE 112

/*
 * Compute the key of the file @fd, whose build id is @build_id. The key is `ID-SIZEhHASH` in
 * hexadecimal, or `xHASH-SIZE` or `yHASH-SIZE` if @build_id is "". build_hash.h defines HASH. Any
 * user can forge a build id, so `-uUID` is appended unless root owns the file; one user's file then
 * cannot supply the symbols of another's. Returns 0 or -errno.
 */
int build_key_compute(int fd, const char *build_id, char key[static BUILD_KEY_SIZE]);

/* Return whether the file @fd has the key @key, ignoring the owner. Accepts keys of version 0.1. */
bool build_key_matches(int fd, const char *build_id, const char *key);

/*
 * Compute the key of a root-owned file without a build id whose contents are @data. @size must be
 * below 8 MB.
 */
void build_key_compute_from_bytes(const void *data, size_t size, char key[static BUILD_KEY_SIZE]);

/* Return the length of @key without its `-uUID` suffix. */
size_t build_key_get_base_length(const char *key);

/* Return the uid encoded in @key, or 0 for root. A file name extension may follow the key. */
uid_t build_key_get_owner(const char *key);

/* Return whether the keys @a and @b identify the same build, ignoring their owners. */
bool build_key_is_same_build(const char *a, const char *b);

/* Return whether @key is safe to use in a file name. */
static inline bool build_key_is_valid(const char *key)
{
	size_t length = strspn(key, "0123456789abcdefghijklmnopqrstuvwxyz-");
	return length && length < BUILD_KEY_SIZE && !key[length] && key[0] != '-';
}

#endif
