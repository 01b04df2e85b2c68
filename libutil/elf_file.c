#include "libutil/elf_file.h"

#include <errno.h>
#include <stdio.h>

#include "libutil/cleanup.h"
#include "libutil/file.h"

#define SEGMENTS_MAX 4096
#define NOTES_SIZE_MAX (1 << 20)
#define SYMBOLS_SIZE_MAX (256 << 20)
#define CHUNK_SIZE (48 << 10) /* a multiple of both the 32-bit and the 64-bit symbol size */

static int read_headers(struct elf_file *file, int fd, Elf *elf)
{
	struct elf_file opened = { .elf = elf, .fd = fd };
	size_t segment_count;
	bool is_valid = opened.elf && gelf_getehdr(opened.elf, &opened.header) &&
			elf_getphdrnum(opened.elf, &segment_count) == 0 &&
			segment_count <= SEGMENTS_MAX;
	for (size_t i = 0; is_valid && i < segment_count; i++) {
		GElf_Phdr segment;
		is_valid = gelf_getphdr(opened.elf, i, &segment) &&
			   array_push(&opened.segments, segment);
	}
	if (!is_valid) {
		elf_file_close(&opened);
		return -ENOEXEC;
	}
	*file = opened;
	return 0;
}

int elf_file_open(struct elf_file *file, int fd)
{
	elf_version(EV_CURRENT);
	return read_headers(file, fd, elf_begin(fd, ELF_C_READ, NULL));
}

int elf_file_open_mapped(struct elf_file *file, int fd, const void *data, size_t size)
{
	elf_version(EV_CURRENT);
	return read_headers(file, fd, elf_memory((char *)data, size));
}

void elf_file_close(struct elf_file *file)
{
	elf_end(file->elf);
	file->elf = NULL;
	array_free(&file->segments);
}

void elf_format_build_id(const uint8_t *bytes, size_t size, char id[static ELF_BUILD_ID_SIZE])
{
	*id = 0;
	for (size_t i = 0; i < MIN(size, ELF_BUILD_ID_SIZE / 2); i++)
		snprintf(id + 2 * i, 3, "%02x", bytes[i]);
}

static bool find_build_id_note(Elf_Data *notes, char id[static ELF_BUILD_ID_SIZE])
{
	GElf_Nhdr note;
	size_t name_offset, desc_offset;
	for (size_t offset = 0;
	     (offset = gelf_getnote(notes, offset, &note, &name_offset, &desc_offset));) {
		const unsigned char *bytes = notes->d_buf;
		if (note.n_type != NT_GNU_BUILD_ID || note.n_namesz != sizeof(ELF_NOTE_GNU) ||
		    memcmp(bytes + name_offset, ELF_NOTE_GNU, sizeof(ELF_NOTE_GNU)) != 0)
			continue;
		elf_format_build_id(bytes + desc_offset, note.n_descsz, id);
		return true;
	}
	return false;
}

void elf_file_get_build_id(const struct elf_file *file, char id[static ELF_BUILD_ID_SIZE])
{
	id[0] = 0;
	array_for_each(segment, &file->segments) {
		if (segment->p_type != PT_NOTE || segment->p_filesz > NOTES_SIZE_MAX)
			continue;
		Elf_Data *notes =
			elf_getdata_rawchunk(file->elf, segment->p_offset, segment->p_filesz,
					     segment->p_align == 8 ? ELF_T_NHDR8 : ELF_T_NHDR);
		if (notes && find_build_id_note(notes, id))
			return;
	}

	/* Kernel modules have no segments, and a debug file's segments may have stale offsets. */
	struct elf_extent extent;
	Elf_Scn *section = elf_file_find_section(file, ".note.gnu.build-id", &extent);
	Elf_Data *notes =
		section && extent.size <= NOTES_SIZE_MAX ? elf_getdata(section, NULL) : NULL;
	if (notes)
		find_build_id_note(notes, id);
}

const GElf_Phdr *elf_file_find_segment(const struct elf_file *file, uint32_t type)
{
	array_for_each(segment, &file->segments)
		if (segment->p_type == type)
			return segment;
	return NULL;
}

Elf_Scn *elf_file_find_section(const struct elf_file *file, const char *name,
			       struct elf_extent *extent)
{
	size_t names_index;
	if (elf_getshdrstrndx(file->elf, &names_index) < 0)
		return NULL;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		GElf_Shdr header;
		if (!gelf_getshdr(section, &header) || header.sh_type == SHT_NOBITS)
			continue;
		const char *section_name = elf_strptr(file->elf, names_index, header.sh_name);
		if (!section_name || strcmp(section_name, name) != 0)
			continue;
		if (extent)
			*extent = (struct elf_extent){ header.sh_addr, header.sh_offset,
						       header.sh_size };
		return section;
	}
	return NULL;
}

struct symbol_table {
	Elf_Scn *section;
	GElf_Shdr symbols, names;
};

static bool find_symbol_table(Elf *elf, uint32_t type, struct symbol_table *table)
{
	for (table->section = NULL; (table->section = elf_nextscn(elf, table->section));)
		if (gelf_getshdr(table->section, &table->symbols) &&
		    table->symbols.sh_type == type &&
		    gelf_getshdr(elf_getscn(elf, table->symbols.sh_link), &table->names) &&
		    MAX(table->symbols.sh_size, table->names.sh_size) <= SYMBOLS_SIZE_MAX)
			return true;
	return false;
}

static bool visit_table_symbols(Elf *elf, uint32_t type,
				bool (*visit)(const char *, const GElf_Sym *, void *),
				void *context)
{
	struct symbol_table table;
	Elf_Data *data =
		find_symbol_table(elf, type, &table) ? elf_getdata(table.section, NULL) : NULL;
	GElf_Sym symbol;
	for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
		const char *name = elf_strptr(elf, table.symbols.sh_link, symbol.st_name);
		if (name && symbol.st_shndx != SHN_UNDEF && visit(name, &symbol, context))
			return true;
	}
	return false;
}

bool elf_file_visit_symbols(const struct elf_file *file, bool include_symtab,
			    bool (*visit)(const char *name, const GElf_Sym *symbol, void *context),
			    void *context)
{
	return visit_table_symbols(file->elf, SHT_DYNSYM, visit, context) ||
	       (include_symtab && visit_table_symbols(file->elf, SHT_SYMTAB, visit, context));
}

/* The offsets at which a name occurs in a string table, either whole or as a suffix. */
struct name_offsets {
	uint32_t offsets[64];
	size_t count;
};

static void find_name_offsets(int fd, const GElf_Shdr *names, const char *name, char *chunk,
			      struct name_offsets *matches)
{
	size_t length = strlen(name) + 1;
	for (uint64_t offset = 0; offset < names->sh_size && length < CHUNK_SIZE;
	     offset += CHUNK_SIZE - length + 1) {
		size_t size = MIN(CHUNK_SIZE, names->sh_size - offset);
		if (file_read_at(fd, chunk, size, names->sh_offset + offset) < 0)
			return;
		for (char *match = chunk;
		     matches->count < ARRAY_SIZE(matches->offsets) &&
		     (match = memmem(match, chunk + size - match, name, length));
		     match += length)
			matches->offsets[matches->count++] = offset + (match - chunk);
	}
}

static GElf_Sym decode_symbol(const void *chunk, size_t index, bool is_64_bit)
{
	if (is_64_bit)
		return ((const Elf64_Sym *)chunk)[index];
	const Elf32_Sym *symbol32 = (const Elf32_Sym *)chunk + index;
	return (GElf_Sym){ symbol32->st_name,  symbol32->st_info,  symbol32->st_other,
			   symbol32->st_shndx, symbol32->st_value, symbol32->st_size };
}

/* Search the string table first: most files lack @name, and then no symbol needs to be read. */
static bool find_symbol_in_table(const struct elf_file *file, uint32_t type, const char *name,
				 GElf_Sym *result)
{
	struct symbol_table table;
	struct name_offsets matches = {};
	autofree char *chunk = malloc(CHUNK_SIZE);
	if (!chunk || !find_symbol_table(file->elf, type, &table))
		return false;
	find_name_offsets(file->fd, &table.names, name, chunk, &matches);

	bool is_64_bit = file->header.e_ident[EI_CLASS] == ELFCLASS64;
	for (uint64_t offset = 0; matches.count && offset < table.symbols.sh_size;
	     offset += CHUNK_SIZE) {
		size_t size = MIN(CHUNK_SIZE, table.symbols.sh_size - offset);
		if (file_read_at(file->fd, chunk, size, table.symbols.sh_offset + offset) < 0)
			return false;
		for (size_t i = 0; i < size / (is_64_bit ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym));
		     i++) {
			*result = decode_symbol(chunk, i, is_64_bit);
			for (size_t match_index = 0; match_index < matches.count; match_index++)
				if (result->st_name == matches.offsets[match_index] &&
				    result->st_shndx != SHN_UNDEF)
					return true;
		}
	}
	return false;
}

bool elf_file_find_symbol(const struct elf_file *file, const char *name, bool include_symtab,
			  GElf_Sym *symbol)
{
	GElf_Sym match;
	if (!find_symbol_in_table(file, SHT_DYNSYM, name, &match) &&
	    !(include_symtab && find_symbol_in_table(file, SHT_SYMTAB, name, &match)))
		return false;
	if (symbol)
		*symbol = match;
	return true;
}

int elf_file_read_at_address(const struct elf_file *file, int fd, uint64_t address, void *data,
			     size_t size)
{
	array_for_each(segment, &file->segments) {
		uint64_t segment_offset = address - segment->p_vaddr;
		if (segment->p_type == PT_LOAD && segment_offset < segment->p_filesz &&
		    size <= segment->p_filesz - segment_offset)
			return file_read_at(fd, data, size, segment->p_offset + segment_offset);
	}
	return -EFAULT;
}
