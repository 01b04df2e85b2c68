#include "libutil/elf_go.h"

#include <endian.h>

#include "libutil/file.h"

#define SEARCH_SIZE_MAX (256 << 20)
#define SEARCH_CHUNK_SIZE (2048 * sizeof(Elf64_Rela))
/*
 * Pointer indexes of the text address: after the header's first 8 bytes, and in runtime.moduledata.
 */
#define HEADER_TEXT_INDEX 2
#define MODULE_TEXT_INDEX 22

/*
 * Return the offset in @extent of the first @size-byte entry whose first word, masked with @mask,
 * equals @expected. Returns -1 if there is none.
 */
static int64_t find_entry(const struct elf_file *file, const struct elf_extent *extent, size_t size,
			  uint64_t expected, uint64_t mask)
{
	uint64_t chunk[SEARCH_CHUNK_SIZE / 8];
	for (uint64_t offset = 0; offset < MIN(extent->size, SEARCH_SIZE_MAX);
	     offset += sizeof(chunk)) {
		size_t read_size = MIN(extent->size - offset, sizeof(chunk));
		if (file_read_at(file->fd, chunk, read_size, extent->offset + offset) < 0)
			break;
		for (size_t i = 0; i + size <= read_size; i += size)
			if ((le64toh(chunk[i / 8]) & mask) == expected)
				return offset + i;
	}
	return -1;
}

/* Read the pointer at @address. In a PIE, some linkers store the value only in its relocation. */
static uint64_t read_pointer(const struct elf_file *file, uint64_t address, size_t size)
{
	uint64_t value = 0;
	struct elf_extent relocations;
	if (elf_file_read_at_address(file, file->fd, address, &value, size) < 0 || value ||
	    !elf_file_find_section(file, ".rela.dyn", &relocations))
		return le64toh(value);
	Elf64_Rela relocation;
	int64_t offset = find_entry(file, &relocations, sizeof(relocation), address, UINT64_MAX);
	if (offset < 0 || file_read_at(file->fd, &relocation, sizeof(relocation),
				       relocations.offset + offset) < 0)
		return 0;
	return le64toh(relocation.r_info) == R_X86_64_RELATIVE ? le64toh(relocation.r_addend) : 0;
}

static bool find_table_section(const struct elf_file *file, struct elf_extent *table)
{
	return elf_file_find_section(file, ".gopclntab", table) ||
	       elf_file_find_section(file, ".data.rel.ro.gopclntab", table);
}

bool elf_go_is_go_program(const struct elf_file *file)
{
	return find_table_section(file, NULL) || elf_file_find_section(file, ".go.buildinfo", NULL);
}

/* Before Go 1.26, an external linker merges the table of a PIE into another section. */
static bool find_merged_table(const struct elf_file *file, struct elf_extent *table)
{
	if (!elf_go_is_go_program(file) || !elf_file_find_section(file, ".data.rel.ro", table))
		return false;
	/* Match the header: any magic, two zero bytes, instruction size 1, and the pointer size. */
	int64_t offset = find_entry(file, table, 8, 0x00010000fffffff0, 0xf3fffffffffffff0);
	*table = (struct elf_extent){ table->address + offset, table->offset + offset,
				      table->size - offset };
	return offset >= 0;
}

bool elf_go_find_table(const struct elf_file *file, struct elf_go *go)
{
	struct elf_extent table, module;
	if (!find_table_section(file, &table) && !find_merged_table(file, &table))
		return false;
	size_t size = file->header.e_ident[EI_CLASS] == ELFCLASS32 ? 4 : 8;
	*go = (struct elf_go){ .table = table };
	/* From Go 1.26 on the header has no text address, and .text may start with C code. */
	if (!elf_file_find_section(file, ".go.module", &module))
		go->text_start =
			read_pointer(file, table.address + 8 + HEADER_TEXT_INDEX * size, size);
	else if (read_pointer(file, module.address, size) == table.address)
		go->text_start =
			read_pointer(file, module.address + MODULE_TEXT_INDEX * size, size);
	return true;
}
