/* Reads ELF symbol tables. The only user of libbfd. */
#include <bfd.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "pp/worker/object.h"
#include "pp/worker/readers.h"

/*
 * An asymbol has no size field. For ELF files, it is the first member of libbfd's elf_symbol_type,
 * whose header is not installed. This struct mirrors that type; @value is compared with the
 * symbol's value to detect a layout change.
 */
struct sized_symbol {
	asymbol symbol;
	bfd_vma value, size;
	unsigned long name_offset; /* offset in the string table */
};

DEFINE_CLEANUP(bfd *, bfd_close)

static void *open_stream([[maybe_unused]] bfd *file, void *bytes)
{
	return bytes;
}

static file_ptr read_stream([[maybe_unused]] bfd *file, void *stream, void *data, file_ptr size,
			    file_ptr offset)
{
	struct cursor bytes = *(struct cursor *)stream;
	cursor_read_bytes(&bytes, offset);
	size_t length = MIN((size_t)size, cursor_get_remaining(&bytes));
	memcpy(data, bytes.data + bytes.offset, length);
	return length;
}

static int stat_stream([[maybe_unused]] bfd *file, void *stream, struct stat *st)
{
	*st = (struct stat){ .st_size = ((struct cursor *)stream)->size };
	return 0;
}

static void ignore_bfd_error([[maybe_unused]] const char *format, [[maybe_unused]] va_list args)
{
}

/* Return true if @name marks the start or end of a code region and not a function. */
static bool is_boundary_label(const char *name)
{
	static const char *const suffixes[] = { "code_begin", "code_end", "text_start", "text_end",
						"_etext",     "_stext",	  ".etext" };
	size_t length = strlen(name);
	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++)
		if (length >= strlen(suffixes[i]) &&
		    strcmp(name + length - strlen(suffixes[i]), suffixes[i]) == 0)
			return true;
	return name[0] == '.' || name[0] == '$' || strcmp(name, "_text") == 0 ||
	       strncmp(name, "__start_", 8) == 0 || strncmp(name, "__stop_", 7) == 0;
}

/* mold names PLT stubs `NAME$plt`, and the kernel names function padding `__pfx_NAME`. */
static bool is_synthetic_symbol(const char *name)
{
	const char *dollar = strrchr(name, '$');
	return (dollar && strncmp(dollar, "$plt", 4) == 0) || strncmp(name, "__pfx_", 6) == 0;
}

static enum symbol_binding get_binding(const asymbol *symbol)
{
	if (symbol->flags & BSF_LOCAL)
		return BINDING_LOCAL;
	return symbol->flags & BSF_WEAK ? BINDING_WEAK : BINDING_GLOBAL;
}

static bool make_candidate(const asymbol *symbol, struct symbol_candidate *candidate)
{
	const struct sized_symbol *sized = (const void *)symbol;
	const asection *section = bfd_asymbol_section(symbol);
	const char *name = bfd_asymbol_name(symbol);
	if (!(bfd_section_flags(section) & SEC_CODE) || !*name || is_synthetic_symbol(name) ||
	    (symbol->flags & (BSF_SECTION_SYM | BSF_FILE | BSF_OBJECT | BSF_THREAD_LOCAL)) ||
	    symbol->value >= bfd_section_size(section) ||
	    (uint32_t)sized->value != (uint32_t)bfd_asymbol_value(symbol) ||
	    (!sized->size && is_boundary_label(name)))
		return false;
	uint64_t max_size = bfd_section_size(section) - symbol->value;
	*candidate = (struct symbol_candidate){
		.address = sized->value,
		.size = sized->size ? MIN(sized->size, max_size) : max_size,
		.name = name,
		.name_length = strcspn(name + 1, "@") + 1, /* without the symbol's version */
		.kind = sized->size ? CANDIDATE_SIZED : CANDIDATE_LABEL,
		.binding = get_binding(symbol),
		.is_dynamic_label = !sized->size && (symbol->flags & BSF_DYNAMIC),
		.is_untyped = !(symbol->flags & (BSF_FUNCTION | BSF_GNU_INDIRECT_FUNCTION)),
		.is_ifunc_resolver = symbol->flags & BSF_GNU_INDIRECT_FUNCTION,
	};
	return true;
}

/*
 * Return the name of @symbol from the mapped @strings, or an interned copy. libbfd frees its copy
 * when the bfd is closed.
 */
static const char *get_persistent_name(struct candidate_list *candidates, const asymbol *symbol,
				       struct cursor strings)
{
	cursor_read_bytes(&strings, ((const struct sized_symbol *)symbol)->name_offset);
	const char *name = cursor_read_string(&strings);
	return strcmp(name, symbol->name) == 0
		       ? name
		       : check_alloc(pool_intern_string(&candidates->strings, symbol->name));
}

/*
 * libbfd uses over 100 bytes plus the name per symbol, so open a separate bfd for each table to
 * limit peak memory usage.
 */
static enum symbol_table_status read_symbol_table(struct candidate_list *candidates,
						  const struct object *object, bool is_dynamic)
{
	struct cursor bytes = object->bytes;
	cleanup(bfd_close_p) bfd *file =
		bfd_openr_iovec("image", NULL, open_stream, &bytes, read_stream, NULL, stat_stream);
	if (!file || !bfd_check_format(file, bfd_object) ||
	    bfd_get_flavour(file) != bfd_target_elf_flavour)
		return TABLES_DAMAGED;
	long size = is_dynamic ? bfd_get_dynamic_symtab_upper_bound(file)
			       : bfd_get_symtab_upper_bound(file);
	if (size <= 0)
		return bfd_get_error() == bfd_error_invalid_operation ? TABLES_EXPORTS
								      : TABLES_DAMAGED;
	autofree asymbol **symbols = malloc(size);
	if (!symbols)
		return TABLES_DAMAGED;
	long symbol_count = is_dynamic ? bfd_canonicalize_dynamic_symtab(file, symbols)
				       : bfd_canonicalize_symtab(file, symbols);
	enum symbol_table_status result = symbol_count < 0 ? TABLES_DAMAGED : TABLES_EXPORTS;
	struct cursor strings = object_get_section(object, is_dynamic ? ".dynstr" : ".strtab");
	uint32_t unit = 0;
	size_t first_index = candidates->entries.count;
	for (long i = 0; i < symbol_count; i++) {
		unit += (symbols[i]->flags & BSF_FILE) != 0;
		struct symbol_candidate candidate;
		if (!make_candidate(symbols[i], &candidate))
			continue;
		/* libbfd's placeholder for a name offset outside the string table. */
		if (strcmp(candidate.name, "(null)") == 0)
			continue;
		candidate.name = get_persistent_name(candidates, symbols[i], strings);
		candidate.address += object->address_bias;
		candidate.unit = candidate.binding == BINDING_LOCAL ? unit : 0;
		candidates_add_symbol(candidates, &candidate);
		if (!is_dynamic && candidate.binding == BINDING_LOCAL)
			result = TABLES_FULL;
	}
	for (size_t i = first_index; i < candidates->entries.count; i++)
		candidates->entries.items[i].lacks_locals = result != TABLES_FULL;
	return result;
}

enum symbol_table_status read_symbol_tables(struct candidate_list *candidates,
					    const struct object *object)
{
	bfd_init();
	bfd_set_error_handler(ignore_bfd_error);
	enum symbol_table_status dynsym_status = read_symbol_table(candidates, object, true);
	enum symbol_table_status symtab_status = read_symbol_table(candidates, object, false);
	return symtab_status == TABLES_EXPORTS ? dynsym_status : symtab_status;
}
