/*
 * The content hash in a build key. A build id does not identify a file: BOLT, objcopy and patchelf
 * modify a file without changing its id, and a linker accepts any id. The key therefore includes a
 * hash of everything that determines a symbol name, a source line or an unwind rule: the headers,
 * the code, and the symbol and unwind tables.
 *
 * The recorder computes the hash while it processes samples, so the number of bytes read is limited
 * per section class. A section that exceeds the limit is hashed at regular intervals. Changing any
 * constant or rule in this module invalidates stored keys.
 */
#ifndef BUILD_HASH_H
#define BUILD_HASH_H
#include <stdint.h>

/* build_hash_range() hashes every byte of a range up to this size. */
#define BUILD_HASH_COMPLETE_MAX (16 << 20)

struct build_hash {
	uint64_t high, low;
};

/* Hash the ELF file @fd of @size bytes. Returns 0 or -errno. */
[[nodiscard]] int build_hash_file(int fd, uint64_t size, struct build_hash *hash);

/*
 * Hash @size bytes of @fd at @offset into @hash. For a large range, only 4 MB at each end and 256
 * evenly spaced chunks are read. Returns 0 or -errno.
 */
[[nodiscard]] int build_hash_range(int fd, uint64_t offset, uint64_t size, struct build_hash *hash);

#endif
