#include "pp/worker/debug_match.h"

#include <libdeflate.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "pp/worker/call_sites.h"
#include "pp/worker/readers.h"

/* BOLT records its version and command line here, and strip and objcopy keep the note. */
#define BOLT_NOTE ".note.bolt_info"
/* A larger debug file is read entirely only if its layout does not match. */
#define READ_SIZE_MAX (256 << 20)

struct address_range {
	uint64_t start, end;
};

/* The build's functions and variables according to sources other than the debug file. */
struct symbol_comparison {
	ARRAY(struct address_range) unwind_ranges; /* sorted by start address */
	struct map addresses;			   /* symbol addresses, by name hash */
	struct map unconfirmed; /* names that the debug file has only at other addresses */
	uint64_t address_bias;
};

static void comparison_free(struct symbol_comparison *comparison)
{
	array_free(&comparison->unwind_ranges);
	map_free(&comparison->addresses);
	map_free(&comparison->unconfirmed);
}

/* .symtab appends the version of a symbol to its name, and .dynsym does not. */
static uint64_t hash_name(const char *name)
{
	return XXH3_64bits(name, strcspn(name, "@"));
}

static bool is_function(const GElf_Sym *symbol)
{
	int type = GELF_ST_TYPE(symbol->st_info);
	return (type == STT_FUNC || type == STT_GNU_IFUNC) && symbol->st_value;
}

/* prelink moves variables, so they are compared only if there is no address bias. */
static bool is_comparable(const struct symbol_comparison *comparison, const GElf_Sym *symbol)
{
	bool is_variable = GELF_ST_TYPE(symbol->st_info) == STT_OBJECT &&
			   GELF_ST_BIND(symbol->st_info) != STB_LOCAL && symbol->st_size &&
			   symbol->st_value;
	return is_function(symbol) || (is_variable && !comparison->address_bias);
}

static bool add_binary_symbol(const char *name, const GElf_Sym *symbol, void *context)
{
	struct symbol_comparison *comparison = context;
	if (is_comparable(comparison, symbol))
		check_alloc(map_put(&comparison->addresses, hash_name(name), symbol->st_value));
	return false;
}

static int compare_ranges(const void *left, const void *right)
{
	const struct address_range *a = left, *b = right;
	return COMPARE(a->start, b->start);
}

static void read_reference_symbols(struct symbol_comparison *comparison, const struct build *build,
				   const struct object *binary)
{
	cleanup(candidates_free) struct candidate_list candidates = {};
	if (binary) {
		elf_file_visit_symbols(&binary->file, true, add_binary_symbol, comparison);
		read_unwind_data(&candidates, binary);
	} else {
		read_saved_index(&candidates, build);
	}
	array_for_each(candidate, &candidates.entries) {
		struct address_range range = { candidate->address,
					       candidate->address + candidate->size };
		if (!candidate->name_length)
			check_alloc(array_push(&comparison->unwind_ranges, range));
		else if (candidate->address && !strstr(candidate->name, "@plt"))
			check_alloc(map_put(&comparison->addresses, hash_name(candidate->name),
					    range.start));
	}
	array_sort(&comparison->unwind_ranges, compare_ranges);
}

/* Return the unwind range that contains @address and starts before it, or NULL. */
static const struct address_range *find_enclosing_range(const struct symbol_comparison *comparison,
							uint64_t address)
{
	const struct address_range *ranges = comparison->unwind_ranges.items;
	size_t index = bisect(i, comparison->unwind_ranges.count, ranges[i].start < address);
	return index && address < ranges[index - 1].end ? &ranges[index - 1] : NULL;
}

/* In assembly code, functions and unwind ranges can nest, but they never partially overlap. */
static bool crosses_unwind_range(const struct symbol_comparison *comparison, uint64_t start,
				 uint64_t end)
{
	const struct address_range *first = find_enclosing_range(comparison, start);
	const struct address_range *last = find_enclosing_range(comparison, end);
	return (first && first->end < end) || (last && last->start > start);
}

static bool find_conflict(const char *name, const GElf_Sym *symbol, void *context)
{
	struct symbol_comparison *comparison = context;
	if (!is_comparable(comparison, symbol))
		return false;
	uint64_t hash = hash_name(name), address = symbol->st_value + comparison->address_bias;
	uint64_t expected = map_get(&comparison->addresses, hash);
	/*
	 * Static functions and symbol versions can share a name, so one matching address is
	 * sufficient.
	 */
	if (expected == address) {
		map_remove(&comparison->addresses, hash);
		map_remove(&comparison->unconfirmed, hash);
	} else if (expected) {
		check_alloc(map_put(&comparison->unconfirmed, hash, 1));
	}
	return is_function(symbol) &&
	       crosses_unwind_range(comparison, address, address + symbol->st_size);
}

static bool has_same_symbols(const struct build *build, const struct object *binary,
			     const struct object *debug)
{
	cleanup(comparison_free) struct symbol_comparison comparison = {
		.address_bias = debug->address_bias
	};
	read_reference_symbols(&comparison, build, binary);
	return !elf_file_visit_symbols(&debug->file, true, find_conflict, &comparison) &&
	       !comparison.unconfirmed.count;
}

static bool has_same_bytes(struct cursor a, struct cursor b)
{
	return a.size == b.size && (!a.size || memcmp(a.data, b.data, a.size) == 0);
}

/*
 * Return true if the section @name with @header in a binary must be unchanged in @debug. patchelf
 * and prelink rewrite the dynamic linker's tables, and prelink also resizes data sections.
 */
static bool is_fixed_section(const GElf_Shdr *header, const char *name, const struct object *debug)
{
	if (header->sh_flags & SHF_EXECINSTR)
		return true;
	return (header->sh_flags & SHF_ALLOC) && !debug->address_bias &&
	       (header->sh_type == SHT_PROGBITS || header->sh_type == SHT_NOBITS) &&
	       strcmp(name, ".interp") != 0;
}

/* Read the header of @section in @object. Returns the section's name, or NULL if it is invalid. */
static const char *read_section_header(const struct object *object, Elf_Scn *section,
				       GElf_Shdr *header)
{
	size_t names_index;
	if (elf_getshdrstrndx(object->file.elf, &names_index) < 0 || !gelf_getshdr(section, header))
		return NULL;
	return elf_strptr(object->file.elf, names_index, header->sh_name);
}

/*
 * Return true if @debug has sections named @name, but none with the address and size in @expected.
 * A debug file keeps the headers of the sections whose contents it omits.
 */
static bool has_other_section_header(const struct object *debug, const char *name,
				     const GElf_Shdr *expected)
{
	bool has_name = false;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(debug->file.elf, section));) {
		GElf_Shdr header;
		const char *section_name = read_section_header(debug, section, &header);
		if (!section_name || strcmp(section_name, name) != 0)
			continue;
		if (header.sh_addr + debug->address_bias == expected->sh_addr &&
		    header.sh_size == expected->sh_size)
			return false;
		has_name = true;
	}
	return has_name;
}

/*
 * Compare the section headers of @binary and @debug, and also the code if @debug is an unstripped
 * copy.
 */
static bool has_same_sections(const struct object *binary, const struct object *debug)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(binary->file.elf, section));) {
		GElf_Shdr header;
		const char *name = read_section_header(binary, section, &header);
		if (!name || !is_fixed_section(&header, name, debug))
			continue;
		if (has_other_section_header(debug, name, &header))
			return false;
		if ((header.sh_flags & SHF_EXECINSTR) && !debug->address_bias &&
		    elf_file_find_section(&debug->file, name, NULL) &&
		    !has_same_bytes(object_get_section(binary, name),
				    object_get_section(debug, name)))
			return false;
	}
	return true;
}

static bool matches_debug_link(const struct build *build, const struct object *debug)
{
	return *build->metadata.debuglink &&
	       libdeflate_crc32(0, debug->bytes.data, debug->bytes.size) ==
		       build->metadata.debuglink_crc;
}

/* Return true if a packaging tool may have modified @debug after its CRC was recorded. */
static bool was_postprocessed(const struct object *debug)
{
	static const char *const added_sections[] = { ".gnu_debugaltlink", ".debug_sup",
						      ".gdb_index", ".debug_names",
						      ".zdebug_info" };
	if (debug->address_bias)
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(added_sections); i++)
		if (elf_file_find_section(&debug->file, added_sections[i], NULL))
			return true;
	GElf_Shdr header;
	return gelf_getshdr(elf_file_find_section(&debug->file, ".debug_info", NULL), &header) &&
	       (header.sh_flags & SHF_COMPRESSED);
}

static bool has_code(const struct object *debug)
{
	return elf_file_find_section(&debug->file, ".text", NULL);
}

/*
 * Two builds can differ only in the order of equally sized functions, which the layout does not
 * show. The code bytes and the debug link's CRC always detect that.
 */
static bool requires_crc(const struct build *build, const struct object *binary,
			 const struct object *debug)
{
	if (!*build->metadata.debuglink)
		return false;
	if (elf_file_find_section(&debug->file, BOLT_NOTE, NULL))
		return !has_code(debug) || !binary;
	return !has_code(debug) && debug->bytes.size <= READ_SIZE_MAX && !was_postprocessed(debug);
}

static bool has_same_layout(const struct build *build, const struct object *binary,
			    const struct object *debug)
{
	if (binary && (!has_same_bytes(object_get_section(binary, BOLT_NOTE),
				       object_get_section(debug, BOLT_NOTE)) ||
		       !has_same_sections(binary, debug)))
		return false;
	return has_same_symbols(build, binary, debug);
}

bool debug_match_verify_file(const struct build *build, const struct object *binary,
			     const struct object *debug)
{
	char id[ELF_BUILD_ID_SIZE];
	elf_file_get_build_id(&debug->file, id);
	if (!*id || !*build->info.build_id)
		return matches_debug_link(build, debug);
	if (strcmp(id, build->info.build_id) != 0)
		return false;
	if (requires_crc(build, binary, debug) || !has_same_layout(build, binary, debug))
		return matches_debug_link(build, debug);
	if (!binary || has_code(debug) || debug->bytes.size > READ_SIZE_MAX)
		return true;
	return matches_debug_link(build, debug) || !call_sites_have_conflict(binary, debug);
}
