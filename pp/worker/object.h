/* A memory-mapped ELF file in the sandboxed parser. */
#ifndef WORKER_OBJECT_H
#define WORKER_OBJECT_H
#include "libutil/cursor.h"
#include "libutil/elf_file.h"
#include "pp/worker/confine.h"

struct object {
	int fd;
	struct cursor bytes; /* the entire file, mapped until the process exits */
	struct elf_file file;
	const char *root, *path; /* arguments of confine_open_file() */
	/* Added to an address in this file to get the address in the binary. */
	uint64_t address_bias;
};

/*
 * Map the ELF file @fd, which may be -1, and take ownership of @fd. Returns false and closes @fd if
 * it is not an ELF file.
 */
bool object_open(struct object *object, int fd, const char *root, const char *path);
void object_close(struct object *object);

/* Return the part of @bytes in @extent, or a failed cursor if @extent is out of bounds. */
struct cursor object_get_extent(struct cursor bytes, const struct elf_extent *extent);
/* Return the contents of section @name of @object; empty if the section is absent. */
struct cursor object_get_section(const struct object *object, const char *name);
/* Return the bytes of @object from the link-time @address to the end of its segment. */
struct cursor object_get_bytes_at(const struct object *object, uint64_t address);

/* Return a new cursor that starts @offset bytes after the position of @bytes. */
static inline struct cursor cursor_get_suffix(struct cursor bytes, uint64_t offset)
{
	cursor_read_bytes(&bytes, offset);
	return cursor_read_slice(&bytes, cursor_get_remaining(&bytes));
}

/* Return true if @object has a .debug_info section, compressed or not. */
bool object_has_dwarf(const struct object *object);

#endif
