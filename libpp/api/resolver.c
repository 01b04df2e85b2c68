/* Resolves addresses to symbols, and symbol names to addresses. */
#include "libpp/api/resolver.h"

#include <fnmatch.h>
#include <stdio.h>

#include "libpp/query/select.h"
#include "libpp/symbols/line_table.h"
#include "libpp/symbols/worker_request.h"
#include "libsym/kallsyms.h"

struct u64_list {
	ARRAY(uint64_t) entries;
};

static int compare_address_to_range(const void *key, const void *item)
{
	const uint64_t *address = key;
	const struct procfs_mapping *range = item;
	return *address < range->start ? -1 : *address >= range->end;
}

static const struct procfs_mapping *find_range(const struct sysreport_resolver *resolver,
					       uint64_t address)
{
	return resolver->ranges.count
		       ? bsearch(&address, resolver->ranges.items, resolver->ranges.count,
				 sizeof(*resolver->ranges.items), compare_address_to_range)
		       : NULL;
}

/*
 * Build the frame list of @entry, starting at the innermost @line. Returns false when out of
 * memory.
 */
static bool add_frames(struct sysreport_list *list, struct sysreport_place *entry,
		       const struct source_line *line, unsigned int flags)
{
	while (line && line->inlined_into && !(flags & SYSREPORT_INLINES))
		line = line->inlined_into;
	for (const struct sysreport_frame **link = &entry->frame;; line = line->inlined_into) {
		bool is_inlined = line && line->inlined_into;
		bool has_source_line = line && (flags & SYSREPORT_LINES);
		struct sysreport_frame *frame = list_allocate_frames(list, 1);
		if (!frame)
			return false;
		*frame = (struct sysreport_frame){
			.function = is_inlined ? line->name : entry->function,
			.raw_function = is_inlined ? line->raw_name : entry->raw_function,
			.image = entry->image,
			.file = has_source_line ? convert_empty_to_null(line->file) : NULL,
			.line = has_source_line ? line->line : 0,
			.inlined = is_inlined,
		};
		*link = frame;
		link = &frame->caller;
		if (!is_inlined)
			return true;
	}
}

static void set_function_name(struct sysreport_place *entry, const struct symtab *symtab,
			      uint64_t offset)
{
	struct index_symbol symbol;
	if (!symtab->index || !symbol_index_find_function(symtab->index, offset, &symbol) ||
	    !*symbol.name)
		return;
	entry->function = convert_empty_to_null(symbol.demangled_name) ?: symbol.name;
	entry->raw_function = symbol.name;
	entry->offset =
		symtab_get_address(symtab, offset) - symtab_get_address(symtab, symbol.start);
}

/*
 * Return a copy of @indexes bucket-sorted by address, so that a large symbol index is read
 * sequentially. The caller frees it. Returns NULL when out of memory.
 */
static uint64_t *sort_by_address_bucket(const struct sysreport_place *entries,
					const struct u64_list *indexes,
					const struct procfs_mapping *range)
{
	size_t bucket_count = indexes->entries.count / 16 + 1;
	uint64_t bucket_width = (range->end - range->start - 1) / bucket_count + 1;
	autofree size_t *bucket_starts = calloc(bucket_count + 1, sizeof(*bucket_starts));
	uint64_t *order = bucket_starts ? calloc(indexes->entries.count, sizeof(*order)) : NULL;
	if (!order)
		return NULL;
	array_for_each(index, &indexes->entries)
		bucket_starts[(entries[*index].address - range->start) / bucket_width + 1]++;
	for (size_t i = 1; i < bucket_count; i++)
		bucket_starts[i] += bucket_starts[i - 1];
	array_for_each(index, &indexes->entries)
		order[bucket_starts[(entries[*index].address - range->start) / bucket_width]++] =
			*index;
	return order;
}

/* Symbolize the entries of @list at @indexes, whose addresses are all in @range. */
static int resolve_addresses_in_range(struct sysreport_resolver *resolver,
				      const struct procfs_mapping *range,
				      const struct u64_list *indexes, unsigned int flags,
				      struct sysreport_list *list, struct error *err)
{
	struct sysreport_place *entries = list->items;
	size_t count = indexes->entries.count;
	autofree uint64_t *offsets = calloc(count, sizeof(*offsets));
	autofree uint64_t *order = sort_by_address_bucket(entries, indexes, range);
	if (!offsets || !order)
		return error_no_memory(err);
	for (size_t i = 0; i < count; i++)
		offsets[i] = entries[order[i]].address - range->start + range->offset;
	cleanup(resolver_release_symtab) struct borrowed_symtab borrowed = {};
	struct line_table *lines = NULL;
	int ret = resolver_borrow_symtab(resolver, range, &borrowed, err);
	if (ret < 0 ||
	    (flags && (ret = line_table_load(borrowed.symtab, offsets, count, &lines, err)) < 0))
		return ret;

	for (size_t i = 0; i < count; i++) {
		struct sysreport_place *entry = &entries[order[i]];
		entry->image = resolver->pid ? borrowed.symtab->build.info.path : range->path;
		set_function_name(entry, borrowed.symtab, offsets[i]);
		if (!add_frames(list, entry, lines ? line_table_find_line(lines, offsets[i]) : NULL,
				flags))
			return error_no_memory(err);
	}
	return 0;
}

/* The names are copied, because each refresh replaces the list of module and BPF symbols. */
static int resolve_addresses_in_modules(struct sysreport_resolver *resolver,
					const struct u64_list *indexes, struct sysreport_list *list,
					struct error *err)
{
	struct pool *strings = &resolver->populator->strings;
	array_for_each(index, &indexes->entries) {
		struct sysreport_place *entry = (struct sysreport_place *)list->items + *index;
		const struct dynamic_ksym *symbol =
			dynamic_ksyms_find_symbol(&resolver->module_symbols, entry->address);
		if (!symbol)
			continue;
		entry->image = pool_intern_string(strings, symbol->image_name);
		entry->function = entry->raw_function = pool_intern_string(strings, symbol->name);
		entry->offset = entry->address - symbol->start;
		if (!entry->image || !entry->function || !add_frames(list, entry, NULL, 0))
			return error_no_memory(err);
	}
	return 0;
}

/* @are_modules_current is true if the kernel's module symbols were just read. */
static int resolve_addresses(struct sysreport_resolver *resolver, const uint64_t *addresses,
			     size_t count, unsigned int flags, bool are_modules_current,
			     struct sysreport_list **result)
{
	struct error *err = handle_get_error();
	size_t range_count = resolver->ranges.count;
	cleanup(sysreport_list_close) struct sysreport_list *list =
		list_create(&resolver->handle, LIST_ADDRESSES, count);
	/* The last group contains the kernel addresses that are outside all ranges. */
	autofree struct u64_list *groups = calloc(range_count + 1, sizeof(*groups));
	if (!list || !groups)
		return error_no_memory(err);
	int ret = 0;
	for (size_t i = 0; i < count && !ret; i++) {
		((struct sysreport_place *)list->items)[i].address = addresses[i];
		const struct procfs_mapping *range = find_range(resolver, addresses[i]);
		struct u64_list *group =
			&groups[range ? range - resolver->ranges.items : (long)range_count];
		if ((range || (resolver->is_kernel && (int64_t)addresses[i] < 0)) &&
		    !array_push(&group->entries, i))
			ret = error_no_memory(err);
	}
	for (size_t i = 0; i < range_count && !ret; i++)
		if (groups[i].entries.count)
			ret = resolve_addresses_in_range(resolver, &resolver->ranges.items[i],
							 &groups[i], flags, list, err);
	if (!ret && groups[range_count].entries.count) {
		ret = resolver_refresh_ranges(resolver, !are_modules_current, err);
		if (ret == 0)
			ret = resolve_addresses_in_modules(resolver, &groups[range_count], list,
							   err);
	}
	for (size_t i = 0; i <= range_count; i++)
		array_free(&groups[i]);
	if (ret == 0)
		*result = take_ptr(&list);
	return ret;
}

int sysreport_resolver_lookup(struct sysreport_resolver *resolver, const uint64_t *addresses,
			      size_t count, unsigned int flags, struct sysreport_list **results)
{
	const char *null_addresses = count ? NAME_IF_NULL(addresses) : NULL;
	int ret = handle_validate_call(resolver, null_addresses ?: NAME_IF_NULL(results), flags,
				       DETAIL_FLAGS);
	if (ret < 0)
		return ret;
	ret = resolver_refresh_ranges(resolver, false, handle_get_error());
	if (ret < 0)
		return ret;
	return resolve_addresses(resolver, addresses, count, flags, false, results);
}

struct symbol_search {
	struct string_list names; /* contains only the pattern */
	bool is_glob;
	const struct procfs_mapping *range;
	struct symtab *symtab;
	struct u64_list addresses;
	/* The offsets at which the index has the name of an indirect function. */
	struct map indirect_offsets;
	bool has_names; /* The worker has listed the aliases and indirect functions of @symtab. */
	bool has_indirect_match;
};

static void free_search(struct symbol_search *search)
{
	string_list_free(&search->names);
	array_free(&search->addresses);
	map_free(&search->indirect_offsets);
}

static bool matches_pattern(const struct symbol_search *search, const char *name)
{
	return *name &&
	       (select_matches_function_name(&search->names, name, name) ||
		(search->is_glob && fnmatch(search->names.entries.items[0], name, 0) == 0));
}

/*
 * Add the address of @offset to the results if it is the start of a function in the current range.
 */
static int add_function_start(struct symbol_search *search, uint64_t offset)
{
	const struct procfs_mapping *range = search->range;
	struct index_symbol symbol;
	if (offset - range->offset >= range->end - range->start ||
	    !symbol_index_find_function(search->symtab->index, offset, &symbol) ||
	    symbol.start != offset)
		return 0;
	return array_push(&search->addresses.entries, offset - range->offset + range->start)
		       ? 0
		       : -ENOMEM;
}

/* The symbol of an indirect function is at its selector, so the index must not match there. */
static int exclude_indirect_function(struct symbol_search *search, uint64_t offset,
				     const char *name)
{
	search->has_indirect_match |= matches_pattern(search, name);
	struct index_symbol symbol;
	if (!symbol_index_find_function(search->symtab->index, offset, &symbol) ||
	    strcmp(symbol.name, name) != 0)
		return 0;
	search->has_indirect_match |= matches_pattern(search, symbol.demangled_name);
	return map_put(&search->indirect_offsets, offset, 1) ? 0 : -ENOMEM;
}

static int handle_names_response(struct worker_response *response, void *context)
{
	struct symbol_search *search = context;
	search->has_names = true;
	cursor_read_bytes(&response->record, 1);
	int ret = 0;
	while (cursor_get_remaining(&response->record) && !ret) {
		uint64_t offset = cursor_read_uleb(&response->record);
		const char *name = worker_response_read_string(response);
		if (cursor_read_u8(&response->record))
			ret = exclude_indirect_function(search, offset, name);
		else if (matches_pattern(search, name))
			ret = add_function_start(search, offset);
	}
	return ret;
}

static int search_index(struct symbol_search *search)
{
	const struct symbol_index *index = search->symtab->index;
	int ret = 0;
	for (size_t i = 0; i < symbol_index_get_symbol_count(index) && !ret; i++) {
		struct index_symbol symbol;
		if (symbol_index_get_symbol(index, i, &symbol) &&
		    (matches_pattern(search, symbol.name) ||
		     matches_pattern(search, symbol.demangled_name)) &&
		    !map_get(&search->indirect_offsets, symbol.start))
			ret = add_function_start(search, symbol.start);
	}
	return ret;
}

static void warn_about_indirect_match(struct sysreport_resolver *resolver,
				      const struct symbol_search *search)
{
	char message[1024];
	snprintf(message, sizeof(message),
		 "%.600s: %.200s matches an indirect function (IFUNC), which has no address of its "
		 "own",
		 search->symtab->build.info.path, search->names.entries.items[0]);
	if (!strstr(buffer_get_text(&resolver->handle.warnings), message))
		handle_add_warning(message, resolver);
}

static int search_range(struct sysreport_resolver *resolver, struct symbol_search *search,
			struct error *err)
{
	static const struct request_type names = { "names", .needs_dwarf = false };
	cleanup(resolver_release_symtab) struct borrowed_symtab borrowed = {};
	int ret = resolver_borrow_symtab(resolver, search->range, &borrowed, err);
	if (ret < 0 || !borrowed.symtab->index)
		return ret;
	search->symtab = borrowed.symtab;
	search->has_names = search->has_indirect_match = false;
	map_free(&search->indirect_offsets);
	if (!resolver->is_kernel)
		ret = worker_request_keys(borrowed.symtab, &names, &(uint64_t){}, 1,
					  handle_names_response, search);
	if (!ret && (search->has_names || resolver->is_kernel))
		ret = search_index(search);
	if (search->has_indirect_match && !search->is_glob)
		warn_about_indirect_match(resolver, search);
	return ret < 0 ? error_no_memory(err) : 0;
}

/* kallsyms lists the kernel's symbol aliases and the functions of modules. */
static int search_kallsyms(struct sysreport_resolver *resolver, struct symbol_search *search)
{
	const struct procfs_mapping *range = resolver->ranges.items;
	struct cursor text = cursor_create(resolver->text.data, resolver->text.size);
	cleanup(buffer_free) struct buffer name = {};
	int ret = 0;
	for (struct kallsyms_line line; !ret && kallsyms_read_line(&text, &line);) {
		name.size = 0;
		buffer_add(&name, line.name, line.name_length);
		if (!kallsyms_is_code(&line) || !matches_pattern(search, buffer_get_text(&name)))
			continue;
		if (line.module_length)
			ret = array_push(&search->addresses.entries, line.address) ? 0 : -ENOMEM;
		else if (search->symtab)
			ret = add_function_start(search, line.address - range->start);
	}
	return name.failed ? -ENOMEM : ret;
}

int sysreport_resolver_find(struct sysreport_resolver *resolver, const char *pattern,
			    unsigned int flags, struct sysreport_list **results)
{
	struct error *err = handle_get_error();
	int ret = handle_validate_call(resolver, NAME_IF_NULL(pattern) ?: NAME_IF_NULL(results),
				       flags, DETAIL_FLAGS);
	if (ret < 0 || (ret = resolver_refresh_ranges(resolver, true, err)) < 0)
		return ret;
	cleanup(free_search) struct symbol_search search = { .is_glob = strpbrk(pattern, "*?[") };
	if (!string_list_add(&search.names, pattern))
		return error_no_memory(err);
	array_for_each(range, &resolver->ranges) {
		search.range = range;
		if ((ret = search_range(resolver, &search, err)) < 0)
			return ret;
	}
	if (resolver->is_kernel && search_kallsyms(resolver, &search) < 0)
		return error_no_memory(err);

	array_sort(&search.addresses.entries, compare_u64);
	uint64_t *addresses = search.addresses.entries.items;
	size_t count = 0;
	array_for_each(address, &search.addresses.entries)
		if (!count || *address != addresses[count - 1])
			addresses[count++] = *address;
	return resolve_addresses(resolver, addresses, count, flags, true, results);
}

const char *sysreport_resolver_warnings(struct sysreport_resolver *resolver)
{
	return resolver ? buffer_get_text(&resolver->handle.warnings) : "";
}
