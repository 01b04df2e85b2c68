/*
 * Handles the "lines" request (libpp/symbols/lines.c). Only compilation units that contain a
 * requested address are read, each of them once.
 */
#include "pp/worker/source_lines.h"

#include <dwarf.h>

#include "pp/worker/demangle.h"

#define NESTING_MAX 1024

static int compare_queries(const void *left, const void *right)
{
	const struct address_query *a = left, *b = right;
	return COMPARE(a->address, b->address);
}

bool lookup_visit_range(struct line_lookup *lookup, uint64_t start, uint64_t end,
			query_visitor *visit, const void *context)
{
	struct address_query *queries = lookup->queries.items;
	size_t count = lookup->queries.count, first = bisect(i, count, queries[i].address < start);
	if (first == count || queries[first].address >= end)
		return false;
	for (; first < count && queries[first].address < end; first++)
		visit(lookup, &queries[first], context);
	return true;
}

/*
 * Visit [@start, @end) unless @base_address is outside the code. That excludes discarded functions,
 * which linkers relocate to address 0 or 1.
 */
static bool visit_code_range(struct line_lookup *lookup, uint64_t base_address, uint64_t start,
			     uint64_t end, query_visitor *visit, const void *context)
{
	uint64_t offset;
	if (base_address <= 1 || start >= end ||
	    !build_address_to_offset(lookup->build, base_address + lookup->info.address_bias,
				     &offset))
		return false;
	if (lookup->defer_range)
		lookup->defer_range(lookup, start, end, visit, context);
	return lookup->defer_range || lookup_visit_range(lookup, start, end, visit, context);
}

bool lookup_visit_entry(struct line_lookup *lookup, Dwarf_Die *entry, query_visitor *visit,
			const void *context)
{
	bool has_match = false;
	for (struct debug_range range = {}; debug_unit_read_range(&lookup->unit, entry, &range);)
		has_match |= visit_code_range(lookup, range.start, range.start, range.end, visit,
					      context);
	return has_match;
}

void lookup_assign_line(struct line_lookup *, struct address_query *query, const void *context)
{
	const struct line_span *span = context;
	query->file = span->file;
	query->line = span->line;
	query->has_line = true;
}

static void handle_span(const struct line_span *span, void *lookup)
{
	visit_code_range(lookup, span->sequence_start, span->start, span->end, lookup_assign_line,
			 span);
}

static void assign_unit(struct line_lookup *lookup, struct address_query *query,
			[[maybe_unused]] const void *context)
{
	if (!query->has_unit)
		check_alloc(array_push(&lookup->unit_queries, query));
	query->has_unit = true;
}

static void clear_call(struct line_lookup *, struct address_query *query,
		       [[maybe_unused]] const void *context)
{
	query->call = NULL;
}

static void assign_call(struct line_lookup *, struct address_query *query, const void *call)
{
	query->call = call;
}

/*
 * Assign the inlined calls below the DIE @parent. @has_queries is true if the enclosing function
 * contains a requested address.
 */
static void visit_children(struct line_lookup *lookup, Dwarf_Die *parent,
			   const struct inlined_call *parent_call, bool has_queries, int depth)
{
	Dwarf_Die entry;
	if (depth > NESTING_MAX || dwarf_child(parent, &entry) != 0)
		return;
	do {
		switch (dwarf_tag(&entry)) {
		case DW_TAG_subprogram:
			/*
			 * Always descend: the code of nested functions and lambdas is outside their
			 * parent's ranges.
			 */
			visit_children(lookup, &entry, NULL,
				       lookup_visit_entry(lookup, &entry, clear_call, NULL),
				       depth + 1);
			break;
		case DW_TAG_inlined_subroutine:
			if (has_queries) {
				struct inlined_call *call = check_alloc(malloc(sizeof(*call)));
				*call = (struct inlined_call){ .entry = entry,
							       .parent = parent_call };
				if (lookup_visit_entry(lookup, &entry, assign_call, call))
					visit_children(lookup, &entry, call, true, depth + 1);
				else
					free(call);
			}
			break;
		case DW_TAG_lexical_block:
		case DW_TAG_try_block:
		case DW_TAG_catch_block:
		case DW_TAG_namespace:
		case DW_TAG_module:
		case DW_TAG_class_type:
		case DW_TAG_structure_type:
		case DW_TAG_union_type:
			visit_children(lookup, &entry, parent_call, has_queries, depth + 1);
			break;
		}
	} while (dwarf_siblingof(&entry, &entry) == 0);
}

uint64_t lookup_intern_path(struct line_lookup *lookup, const char *file)
{
	const char *directory =
		debug_get_string_attribute(&lookup->unit.skeleton_die, DW_AT_comp_dir);
	cleanup(buffer_free) struct buffer path = {};
	/* libdw has already prepended the directory for files directly in it. */
	size_t length = directory ? strlen(directory) : 0;
	if (file && file[0] != '/' && length &&
	    (strncmp(file, directory, length) != 0 || file[length] != '/'))
		buffer_printf(&path, "%s/", directory);
	buffer_printf(&path, "%s", file ?: "");
	return response_intern_string(lookup->response, buffer_get_text(&path));
}

static void write_source_position(struct line_lookup *lookup, const char *file, uint64_t line)
{
	buffer_add_uleb(&lookup->response->record, lookup_intern_path(lookup, file));
	buffer_add_uleb(&lookup->response->record, line);
}

const char *lookup_get_call_name(const struct inlined_call *call)
{
	Dwarf_Die entry = call->entry;
	const char *name = debug_get_string_attribute(&entry, DW_AT_linkage_name);
	if (!name)
		name = debug_get_string_attribute(&entry, DW_AT_MIPS_linkage_name);
	if (!name)
		name = debug_get_string_attribute(&entry, DW_AT_name);
	return name;
}

uint64_t lookup_intern_demangled_name(struct line_lookup *lookup, const char *raw)
{
	uint64_t cached = map_get(&lookup->demangled_offsets, (uintptr_t)raw);
	if (!cached) {
		cleanup(buffer_free) struct buffer text = {};
		demangle_name(raw, DIALECT_NONE, &text);
		cached = response_intern_string(lookup->response, buffer_get_text(&text)) + 1;
		check_alloc(map_put(&lookup->demangled_offsets, (uintptr_t)raw, cached));
	}
	return cached - 1;
}

static void write_names(struct line_lookup *lookup, const char *raw)
{
	response_add_string(lookup->response, raw);
	buffer_add_uleb(&lookup->response->record, lookup_intern_demangled_name(lookup, raw));
}

static void write_frames(struct line_lookup *lookup, const struct address_query *query)
{
	if (!query->has_line && !query->call)
		return;
	Dwarf_Files *files = NULL;
	dwarf_getsrcfiles(&lookup->unit.skeleton_die, &files, NULL);
	const char *file = query->has_line ? dwarf_filesrc(files, query->file, NULL, NULL) : NULL;
	uint64_t line = query->line;
	for (const struct inlined_call *call = query->call; call; call = call->parent) {
		/* Attribute the code of an unnamed inlined call to the enclosing function. */
		Dwarf_Die entry = call->entry;
		const char *name = lookup_get_call_name(call);
		if (name && *name) {
			write_source_position(lookup, file, line);
			write_names(lookup, name);
		}
		file = dwarf_hasattr(&entry, DW_AT_call_file)
			       ? dwarf_filesrc(files,
					       debug_get_number_attribute(&entry, DW_AT_call_file),
					       NULL, NULL)
			       : NULL;
		line = debug_get_number_attribute(&entry, DW_AT_call_line);
	}
	write_source_position(lookup, file, line);
	write_names(lookup, "");
}

void lookup_read_unit(struct line_lookup *lookup)
{
	Dwarf_Die cu_die = lookup->unit.skeleton_die;
	if (dwarf_hasattr(&cu_die, DW_AT_stmt_list))
		line_program_run(
			cursor_get_suffix(lookup->info.sections.entries[DEBUG_LINE],
					  debug_get_number_attribute(&cu_die, DW_AT_stmt_list)),
			handle_span, lookup);
	visit_children(lookup, &lookup->unit.full_die, NULL, false, 0);
}

static void resolve_units(struct line_lookup *lookup)
{
	Dwarf_CU *cu = NULL;
	for (Dwarf_Die cu_die;
	     dwarf_get_units(lookup->info.dwarf, cu, &cu, NULL, NULL, &cu_die, NULL) == 0;) {
		lookup->unit = (struct debug_unit){ .skeleton_die = cu_die };
		lookup->unit_queries.count = 0;
		if (!cu_die.addr || !lookup_visit_entry(lookup, &cu_die, assign_unit, NULL) ||
		    !lookup->unit_queries.count)
			continue;
		debug_unit_load(&lookup->info, &lookup->unit);
		array_for_each(query, &lookup->unit_queries)
			**query = (struct address_query){ (*query)->address, (*query)->key,
							  .has_unit = true };
		lookup_read_unit(lookup);
		array_for_each(query, &lookup->unit_queries) {
			write_frames(lookup, *query);
			response_finish_record(lookup->response, (*query)->key);
		}
	}
}

bool lookup_open(struct line_lookup *lookup, struct elf_target *target,
		 struct response_builder *response)
{
	*lookup = (struct line_lookup){ .response = response, .build = &target->build };
	bool has_dwarf = debug_info_open(&lookup->info, target, response);
	/*
	 * The offsets in a kallsyms index are valid for the vmlinux, but its addresses are specific
	 * to one boot. Use the link-time address instead.
	 */
	GElf_Sym start;
	if (has_dwarf && target->build.info.kind == IMAGE_KERNEL && target->build.regions.count &&
	    elf_file_find_symbol(&target->binary.file, "_stext", true, &start))
		target->build.regions.items[0].address = start.st_value;
	return has_dwarf;
}

void handle_lines_request(struct elf_target *target, const uint64_t *keys, size_t key_count,
			  struct response_builder *response)
{
	struct line_lookup lookup;
	bool has_dwarf = lookup_open(&lookup, target, response);
	for (size_t i = 0; i < key_count; i++) {
		uint64_t address;
		if (has_dwarf && build_offset_to_address(&target->build, keys[i], &address))
			check_alloc(array_push(
				&lookup.queries,
				(struct address_query){ address - lookup.info.address_bias,
							.key = keys[i] }));
		else
			response_finish_record(response, keys[i]);
	}
	if (!has_dwarf)
		return;
	array_sort(&lookup.queries, compare_queries);
	resolve_units(&lookup);
	array_for_each(query, &lookup.queries)
		if (!query->has_unit)
			response_finish_record(response, query->key);
}
