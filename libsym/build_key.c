#include "libsym/build_key.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libsym/build_hash.h"
#include "libutil/cleanup.h"

static void format_content_key(char prefix, struct build_hash hash, uint64_t size,
			       char key[static BUILD_KEY_SIZE])
{
	snprintf(key, BUILD_KEY_SIZE, "%c%016" PRIx64 "%016" PRIx64 "-%" PRIx64, prefix, hash.high,
		 hash.low, size);
}

/* Write `ID-SIZE` to @key, and return its length. */
static int format_id_and_size(const char *build_id, uint64_t size, char key[static BUILD_KEY_SIZE])
{
	return snprintf(key, BUILD_KEY_SIZE, "%.64s-%" PRIx64, build_id, size);
}

void build_key_compute_from_bytes(const void *data, size_t size, char key[static BUILD_KEY_SIZE])
{
	XXH128_hash_t hash = XXH3_128bits(data, size);
	format_content_key('x', (struct build_hash){ hash.high64, hash.low64 }, size, key);
}

static int compute_base_key(int fd, uint64_t size, const char *build_id,
			    char key[static BUILD_KEY_SIZE])
{
	struct build_hash hash;
	int ret = build_hash_file(fd, size, &hash);
	if (ret < 0)
		return ret;
	if (!*build_id) {
		/*
		 * Files up to BUILD_HASH_COMPLETE_MAX have the same hash and prefix as in version
		 * 0.1.
		 */
		format_content_key(size <= BUILD_HASH_COMPLETE_MAX ? 'x' : 'y', hash, size, key);
		return 0;
	}
	int length = format_id_and_size(build_id, size, key);
	snprintf(key + length, BUILD_KEY_SIZE - length, "h%016" PRIx64, hash.low);
	return 0;
}

/* Compute a version 0.1 key. For a file with a build id, it hashes only the string table. */
static int compute_legacy_key(int fd, uint64_t size, const char *build_id,
			      char key[static BUILD_KEY_SIZE])
{
	struct build_hash hash;
	if (!*build_id) {
		int ret = build_hash_range(fd, 0, size, &hash);
		if (ret == 0)
			format_content_key('x', hash, size, key);
		return ret;
	}
	int length = format_id_and_size(build_id, size, key);
	cleanup(elf_file_close) struct elf_file file = {};
	struct elf_extent string_table;
	if (elf_file_open(&file, fd) == 0 &&
	    elf_file_find_section(&file, ".strtab", &string_table) &&
	    build_hash_range(fd, string_table.offset, string_table.size, &hash) == 0)
		snprintf(key + length, BUILD_KEY_SIZE - length, "n%08x", (uint32_t)hash.low);
	return 0;
}

int build_key_compute(int fd, const char *build_id, char key[static BUILD_KEY_SIZE])
{
	struct stat st;
	if (fstat(fd, &st) < 0)
		return -errno;
	int ret = compute_base_key(fd, st.st_size, build_id, key);
	if (ret < 0)
		return ret;
	size_t length = strlen(key);
	if (st.st_uid != 0)
		snprintf(key + length, BUILD_KEY_SIZE - length, "-u%u", st.st_uid);
	return 0;
}

bool build_key_matches(int fd, const char *build_id, const char *key)
{
	struct stat st;
	char actual[BUILD_KEY_SIZE];
	if (fstat(fd, &st) < 0)
		return false;
	/* Comparing the build id and size rejects most files without reading their contents. */
	if (*build_id &&
	    strncmp(key, actual, format_id_and_size(build_id, st.st_size, actual)) != 0)
		return false;
	auto compute_key = strpbrk(key, "hy") ? compute_base_key : compute_legacy_key;
	return compute_key(fd, st.st_size, build_id, actual) == 0 &&
	       build_key_is_same_build(actual, key);
}
