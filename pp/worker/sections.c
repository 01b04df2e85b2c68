#include "pp/worker/sections.h"

#include <libdeflate.h>
#include <stdio.h>
#include <zstd.h>

#include "libutil/cleanup.h"
#include "libutil/error.h"

#define DECOMPRESSED_SIZE_MAX (3ULL << 30)
#define COMPRESS_ZSTD 2 /* ELFCOMPRESS_ZSTD */

static const char *const names[DEBUG_SECTION_COUNT] = {
	[DEBUG_INFO] = "info",	       [DEBUG_ABBREV] = "abbrev",
	[DEBUG_STR] = "str",	       [DEBUG_STR_OFFSETS] = "str_offsets",
	[DEBUG_LINE] = "line",	       [DEBUG_LINE_STR] = "line_str",
	[DEBUG_ADDR] = "addr",	       [DEBUG_RANGES] = "ranges",
	[DEBUG_RNGLISTS] = "rnglists", [DEBUG_CU_INDEX] = "cu_index",
};

DEFINE_CLEANUP(struct libdeflate_decompressor *, libdeflate_free_decompressor)

/* Decompress the section @name. On failure, sets @err and returns an empty cursor. */
static struct cursor decompress_section(struct cursor compressed, uint32_t method, uint64_t size,
					const char *name, struct error *err)
{
	if (compressed.failed || size > DECOMPRESSED_SIZE_MAX) {
		error_format_message(err, EBADMSG, 0, "section %s is damaged or larger than 3 GB",
				     name);
		return cursor_create(NULL, 0);
	}
	/* Add a NUL byte, because libdw assumes that string tables are terminated. */
	void *data = check_alloc(calloc(size + 1, 1));
	const void *source = compressed.data + compressed.offset;
	cleanup(libdeflate_free_decompressor_p) struct libdeflate_decompressor *inflater =
		check_alloc(libdeflate_alloc_decompressor());
	bool is_valid =
		method == COMPRESS_ZSTD
			? ZSTD_decompress(data, size, source, cursor_get_remaining(&compressed)) ==
				  size
			: libdeflate_zlib_decompress(inflater, source,
						     cursor_get_remaining(&compressed), data, size,
						     NULL) == LIBDEFLATE_SUCCESS;
	if (is_valid)
		return cursor_create(data, size);
	free(data);
	error_format_message(err, EBADMSG, 0, "section %s is damaged", name);
	return cursor_create(NULL, 0);
}

static struct cursor read_section(const struct object *object, const char *base_name,
				  const char *suffix, struct error *err)
{
	char name[64];
	struct elf_extent extent;
	snprintf(name, sizeof(name), ".zdebug_%s%s", base_name, suffix);
	if (elf_file_find_section(&object->file, name, &extent)) {
		struct cursor compressed = object_get_extent(object->bytes, &extent);
		cursor_read_bytes(&compressed, strlen("ZLIB"));
		uint64_t size = __builtin_bswap64(cursor_read_u64(&compressed));
		return decompress_section(compressed, ELFCOMPRESS_ZLIB, size, name, err);
	}

	snprintf(name, sizeof(name), ".debug_%s%s", base_name, suffix);
	GElf_Shdr header;
	if (!gelf_getshdr(elf_file_find_section(&object->file, name, &extent), &header))
		return cursor_create(NULL, 0);
	struct cursor contents = object_get_extent(object->bytes, &extent);
	if (!(header.sh_flags & SHF_COMPRESSED))
		return contents;
	size_t word_size = object->file.header.e_ident[EI_CLASS] == ELFCLASS32 ? 4 : 8;
	uint32_t method = cursor_read_unsigned(&contents, word_size);
	uint64_t size = cursor_read_unsigned(&contents, word_size);
	cursor_read_bytes(&contents, word_size); /* skip the alignment */
	return decompress_section(contents, method, size, name, err);
}

/* Read the sections of @object, up to the first one that sets the initially empty @err. */
static struct sections read_sections(const struct object *object, bool is_split, struct error *err)
{
	struct sections sections = { .is_split = is_split };
	for (int i = 0; i < DEBUG_SECTION_COUNT && !*err->message; i++)
		sections.entries[i] = read_section(
			object, names[i], is_split && i != DEBUG_CU_INDEX ? ".dwo" : "", err);
	return sections;
}

bool sections_try_read(const struct object *object, struct sections *sections)
{
	struct error err = {};
	*sections = read_sections(object, false, &err);
	return !*err.message;
}

struct sections sections_read(const struct object *object, bool is_split)
{
	struct error err = {};
	struct sections sections = read_sections(object, is_split, &err);
	if (*err.message)
		confine_exit_with_error("%s", err.message);
	return sections;
}

/* An ELF file with only section headers. The section contents are attached through libelf. */
struct stub_elf {
	Elf64_Ehdr header;
	Elf64_Shdr sections[2 + DEBUG_SECTION_COUNT];
	char names[1 + DEBUG_SECTION_COUNT][32];
};

Dwarf *sections_open_dwarf(const struct sections *sections)
{
	struct stub_elf *stub = check_alloc(calloc(1, sizeof(*stub)));
	stub->header = (Elf64_Ehdr){
		.e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
			     EV_CURRENT },
		.e_type = ET_DYN,
		.e_version = EV_CURRENT,
		.e_shoff = offsetof(struct stub_elf, sections),
		.e_shentsize = sizeof(Elf64_Shdr),
		.e_shnum = ARRAY_SIZE(stub->sections),
		.e_shstrndx = 1,
	};
	Elf64_Shdr table = { .sh_type = SHT_STRTAB,
			     .sh_offset = offsetof(struct stub_elf, names),
			     .sh_size = sizeof(stub->names) };
	stub->sections[1] = table;
	for (int i = 0; i < DEBUG_CU_INDEX; i++) {
		if (!sections->entries[i].size)
			continue;
		snprintf(stub->names[1 + i], sizeof(stub->names[0]), ".debug_%s%s", names[i],
			 sections->is_split ? ".dwo" : "");
		stub->sections[2 + i] = table;
		stub->sections[2 + i].sh_type = SHT_PROGBITS;
		stub->sections[2 + i].sh_name = (1 + i) * sizeof(stub->names[0]);
	}

	Elf *elf = check_alloc(elf_memory((char *)stub, sizeof(*stub)));
	for (int i = 0; i < DEBUG_CU_INDEX; i++) {
		if (!sections->entries[i].size)
			continue;
		Elf_Data *data = check_alloc(elf_getdata(elf_getscn(elf, 2 + i), NULL));
		data->d_buf = (void *)sections->entries[i].data;
		data->d_size = sections->entries[i].size;
	}
	return dwarf_begin_elf(elf, DWARF_C_READ, NULL);
}
