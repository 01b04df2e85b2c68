/* The ELF file that contains a runtime, as loaded by one process. */
#ifndef BINARY_H
#define BINARY_H
#include "daemon/runtime/reader.h"

/* The pointers are borrowed, and valid only while the current sample is processed. */
struct binary {
	struct process *process;
	const struct image *image;
	const struct elf_file *file;
	uint64_t bias; /* run-time address minus link-time address */
};

/* Initialize @binary from any @mapping of the file. Returns false if it is currently unreadable. */
static inline bool binary_open(struct binary *binary, struct process *process,
			       struct mapping *mapping)
{
	*binary = (struct binary){ process, mapping->image, image_get_elf(process, mapping), 0 };
	return binary->file && mapping_get_load_bias(process, mapping, &binary->bias);
}

/* Return the run-time address of the exported symbol @name, or 0 if there is none. */
static inline uint64_t binary_find_export(const struct binary *binary, const char *name)
{
	GElf_Sym symbol;
	return elf_file_find_symbol(binary->file, name, false, &symbol)
		       ? binary->bias + symbol.st_value
		       : 0;
}

/* Read @size bytes at the link-time @address from the file. Works after the process exits. */
static inline bool binary_read(const struct binary *binary, uint64_t address, void *data,
			       size_t size)
{
	return elf_file_read_at_address(binary->file, binary->file->fd, address, data, size) == 0;
}

/* Read up to @size bytes of the exported variable @name from the file. */
static inline bool binary_read_export(const struct binary *binary, const char *name, void *data,
				      size_t size)
{
	GElf_Sym symbol;
	return elf_file_find_symbol(binary->file, name, false, &symbol) &&
	       binary_read(binary, symbol.st_value, data, MIN(size, symbol.st_size));
}

#endif
