/*
 * Access to the headers of an ELF file, through libelf. The file is read instead of mapped, so
 * truncation causes errors instead of SIGBUS. Use this only inside a sandbox, or on trusted files.
 */
#ifndef ELF_FILE_H
#define ELF_FILE_H
#include <gelf.h>
#include <stdint.h>

#include "libutil/array.h"

#define ELF_BUILD_ID_SIZE 65 /* in hex, with the terminator; longer ids are truncated */

/* A range of the file, with its link-time address and its file offset. */
struct elf_extent {
	uint64_t address, offset, size;
};

struct elf_file {
	Elf *elf;
	int fd;
	GElf_Ehdr header;
	ARRAY(GElf_Phdr) segments;
};

/*
 * Read the ELF headers of @fd into @file. The caller keeps ownership of @fd, which must stay open
 * until elf_file_close(). Returns 0, or -ENOEXEC if the file is not ELF.
 */
int elf_file_open(struct elf_file *file, int fd);
/* Like elf_file_open(), but read sections directly from @data, the file's @size bytes in memory. */
int elf_file_open_mapped(struct elf_file *file, int fd, const void *data, size_t size);
/* Release @file, which may be zeroed or already closed. */
void elf_file_close(struct elf_file *file);

/* Format the @size @bytes of a build id as hex in @id. */
void elf_format_build_id(const uint8_t *bytes, size_t size, char id[static ELF_BUILD_ID_SIZE]);

/* Set @id to the GNU build id of @file in hex, or to "" if there is none. */
void elf_file_get_build_id(const struct elf_file *file, char id[static ELF_BUILD_ID_SIZE]);

/* Return the first program header of @type, or NULL if there is none. */
const GElf_Phdr *elf_file_find_segment(const struct elf_file *file, uint32_t type);

/*
 * Return the section @name and set @extent, which may be NULL. Returns NULL if the section is
 * missing or has no contents in this file.
 */
Elf_Scn *elf_file_find_section(const struct elf_file *file, const char *name,
			       struct elf_extent *extent);

/*
 * Call @visit for each defined symbol of .dynsym and then, with @include_symtab, of .symtab. Stops
 * and returns true as soon as @visit returns true. The tables stay in memory until @file is closed.
 */
bool elf_file_visit_symbols(const struct elf_file *file, bool include_symtab,
			    bool (*visit)(const char *name, const GElf_Sym *symbol, void *context),
			    void *context);

/*
 * Find the first defined symbol @name and set @symbol, which may be NULL. This is much faster than
 * elf_file_visit_symbols(), and retains no memory. Returns whether the symbol exists.
 */
bool elf_file_find_symbol(const struct elf_file *file, const char *name, bool include_symtab,
			  GElf_Sym *symbol);

/* Read @size bytes at the link-time @address from @fd into @data. Returns 0 or -errno. */
int elf_file_read_at_address(const struct elf_file *file, int fd, uint64_t address, void *data,
			     size_t size);

#endif
