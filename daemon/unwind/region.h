/*
 * A byte range of a file, read in blocks on demand, or a byte range in memory. The file is not
 * memory-mapped, so truncating it causes read errors rather than SIGBUS.
 */
#ifndef REGION_H
#define REGION_H
#include "libutil/elf_file.h"

#define REGION_SIZE_MAX (256 << 20)

struct region {
	struct elf_extent extent;
	const uint8_t *memory; /* the borrowed contents; NULL for a file */
	int fd;		       /* borrowed; the owner updates it before each use */
	uint8_t **blocks;
	size_t memory_usage;
	bool is_out_of_memory; /* an allocation failed, so the file may still be valid */
};

/* A buffer for reads that span several blocks. */
struct region_scratch {
	ARRAY(uint8_t) bytes;
};

/*
 * Return the @size bytes at @offset, valid until the next use of @scratch. Returns NULL if they
 * cannot be read.
 */
const uint8_t *region_read_bytes(struct region *region, uint64_t offset, size_t size,
				 struct region_scratch *scratch);

void region_free(struct region *region);

#endif
