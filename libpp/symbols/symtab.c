#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libpp/symbols/names.h"
#include "libpp/symbols/symtab.h"
#include "libpp/symbols/symtab_private.h"
#include "libsym/cold_symbol.h"

static int make_offset_symbol(struct symtab *symtab, uint64_t start, uint64_t size,
			      struct symbol *symbol)
{
	const struct image_info *info = &symtab->build.info;
	bool is_kallsyms = info->kind == IMAGE_KERNEL && strcmp(info->path, "/proc/kallsyms") == 0;
	char text[NAME_MAX + 32];
	snprintf(text, sizeof(text), "%.*s+0x%" PRIx64, NAME_MAX,
		 is_kallsyms ? "[kernel]" : basename(info->path), start);
	const char *name = pool_intern_string(&symtab->populator->strings, text);
	if (!name)
		return -ENOMEM;
	*symbol = (struct symbol){ .name = name, .raw_name = name, .start = start, .size = size };
	return 0;
}

/* Represent the entire image as one unnamed function. */
static int make_image_symbol(const struct symtab *symtab, uint64_t start, struct symbol *symbol)
{
	const char *path = symtab->build.info.path;
	*symbol = (struct symbol){ .name = path, .raw_name = path, .start = start };
	return 0;
}

static int find_symbol_in_dynsym(struct symtab *symtab, uint64_t offset, struct symbol *symbol)
{
	const struct dynsym_entry *entry = symtab_get_dynsym_entry(symtab, offset);
	if (!entry || !*entry->name)
		return make_image_symbol(symtab, offset - dynsym_get_position(offset), symbol);
	const char *raw = entry->name;
	size_t length = strlen(raw);
	if (symtab->build.info.kind == IMAGE_KERNEL_DYNSYM &&
	    cold_symbol_get_base_length(raw, length) < length) {
		struct pool *strings = &symtab->populator->strings;
		long base_name_index =
			pool_intern(strings, raw, cold_symbol_get_base_length(raw, length));
		if (base_name_index < 0)
			return -ENOMEM;
		raw = strings->entries.items[base_name_index].data;
	}
	const char *name = names_get_display_name(symtab, raw, NULL);
	if (!name)
		return -ENOMEM;
	*symbol = (struct symbol){ .name = name,
				   .raw_name = raw,
				   .start = offset - dynsym_get_position(offset),
				   .size = entry->flags & DYNSYM_MACHINE_CODE ? entry->size : 0,
				   .has_name = true,
				   .is_inlined = entry->flags & DYNSYM_INLINED };
	return 0;
}

int symtab_find_symbol(struct symtab *symtab, uint64_t offset, struct symbol *symbol)
{
	const struct build *build = &symtab->build;
	if (image_is_dynsym(build->info.kind))
		return find_symbol_in_dynsym(symtab, offset, symbol);
	if (build->info.kind == IMAGE_ANON || build->info.kind == IMAGE_UNKNOWN ||
	    (build->info.kind == IMAGE_KERNEL && !*build->info.key))
		return make_image_symbol(symtab, 0, symbol);

	struct index_symbol found;
	if (!symtab->index || !symbol_index_find_function(symtab->index, offset, &found)) {
		if (symtab->index && symbol_index_is_damaged_at(symtab->index, offset))
			symtab_warn(symtab, "some names are missing: the symbol index is damaged");
		return make_offset_symbol(symtab, offset, 0, symbol);
	}
	if (!*found.name)
		return make_offset_symbol(symtab, found.start, found.size, symbol);
	const char *demangled =
		build->metadata.flags & INDEX_DEMANGLED ? found.demangled_name : NULL;
	const char *name = names_get_display_name(symtab, found.name, demangled);
	if (!name)
		return -ENOMEM;
	*symbol = (struct symbol){ name, found.name, found.start, found.size, .has_name = true };
	symbol->demangled_name = demangled && *demangled ? demangled : NULL;
	return 0;
}

static bool compute_name_ordinals(struct symtab *symtab)
{
	cleanup(map_free) struct map counts_by_name_hash = {};
	size_t symbol_count = symtab->index ? symbol_index_get_symbol_count(symtab->index) : 0;
	for (size_t position = 0; position < symbol_count; position++) {
		struct index_symbol symbol;
		if (!symbol_index_get_symbol(symtab->index, position, &symbol) || !*symbol.name)
			continue;
		uint64_t hash = XXH3_64bits(symbol.name, strlen(symbol.name));
		uint64_t ordinal = map_get(&counts_by_name_hash, hash);
		if (!map_put(&counts_by_name_hash, hash, ordinal + 1) ||
		    (ordinal && !map_put(&symtab->name_ordinals, symbol.start, ordinal)))
			return false;
	}
	return true;
}

long symtab_get_name_ordinal(struct symtab *symtab, uint64_t start)
{
	if (!symtab->has_name_ordinals && !compute_name_ordinals(symtab))
		return -ENOMEM;
	symtab->has_name_ordinals = true;
	return map_get(&symtab->name_ordinals, start);
}

uint64_t symtab_get_address(const struct symtab *symtab, uint64_t offset)
{
	const struct dynsym_entry *entry = symtab_get_dynsym_entry(symtab, offset);
	if (entry && (entry->flags & DYNSYM_MACHINE_CODE))
		return entry->address + dynsym_get_position(offset);
	uint64_t address;
	return build_offset_to_address(&symtab->build, offset, &address) ? address : offset;
}

const struct dynsym_entry *symtab_get_dynsym_entry(const struct symtab *symtab, uint64_t offset)
{
	uint32_t index = dynsym_get_entry_index(offset);
	return index < symtab->dynsym.entries.count ? &symtab->dynsym.entries.items[index] : NULL;
}
