#include "libpp/symbols/line_table.h"

#include "libpp/symbols/names.h"
#include "libpp/symbols/worker_request.h"
#include "libutil/error.h"

/*
 * Thresholds for building the full table. This many addresses cover most compilation units, and
 * each batch decompresses the debug sections again.
 */
#define FULL_TABLE_ADDRESS_THRESHOLD 5000
#define FULL_TABLE_BATCH_THRESHOLD 3
#define DEPTH_MAX 1024

struct line_table {
	struct symtab *symtab;
	unsigned int batch_count;
	bool was_requested; /* the full table has been requested */
	bool is_loaded;	    /* if false, lookups use symtab_get_line() */
	struct cursor calls, rows, strings;
	struct source_line chain[DEPTH_MAX + 1];
};

static int parse_table(struct worker_response *response, void *context)
{
	struct line_table *table = context;
	struct cursor *in = &response->record;
	table->calls =
		cursor_read_slice(in, (uint64_t)cursor_read_u32(in) * sizeof(struct table_call));
	table->rows = cursor_read_slice(in, cursor_get_remaining(in));
	table->strings = response->strings;
	table->is_loaded =
		!in->failed && table->strings.size && !table->strings.data[table->strings.size - 1];
	return 0;
}

static int request_table(struct line_table *table, bool cached_only)
{
	struct request_type type = { "linetable", .needs_dwarf = true, cached_only,
				     .is_persistent = true };
	return worker_request_keys(table->symtab, &type, &(uint64_t){}, 1, parse_table, table);
}

int line_table_load(struct symtab *symtab, const uint64_t *offsets, size_t offset_count,
		    struct line_table **result, struct error *err)
{
	if (!symtab->line_table)
		symtab->line_table =
			symtab_take_ownership(symtab, calloc(1, sizeof(struct line_table)));
	struct line_table *table = *result = symtab->line_table;
	if (!table)
		return error_no_memory(err);
	table->symtab = symtab;
	if (table->is_loaded)
		return 0;

	bool is_first_batch = !table->batch_count++;
	bool has_dwarf = (symtab->build.metadata.flags & INDEX_HAS_DWARF) ||
			 symtab_stat_build_files(symtab, true).has_debug;
	bool should_request = has_dwarf && !table->was_requested &&
			      (offset_count >= FULL_TABLE_ADDRESS_THRESHOLD ||
			       table->batch_count >= FULL_TABLE_BATCH_THRESHOLD);
	table->was_requested |= should_request;
	if ((is_first_batch || should_request) && request_table(table, !should_request) < 0)
		return error_no_memory(err);
	return table->is_loaded || !has_dwarf
		       ? 0
		       : symtab_load_lines(symtab, offsets, offset_count, err);
}

static const char *read_string(const struct line_table *table, struct cursor *in)
{
	uint32_t offset = cursor_read_u32(in);
	return offset < table->strings.size ? (const char *)table->strings.data + offset : "";
}

static struct cursor seek_to_item(struct cursor items, size_t index, size_t size)
{
	cursor_read_bytes(&items, index * size);
	return items;
}

static uint32_t get_row_offset(const struct line_table *table, size_t index)
{
	struct cursor row = seek_to_item(table->rows, index, sizeof(struct table_line));
	return cursor_read_u32(&row);
}

const struct source_line *line_table_find_line(struct line_table *table, uint64_t offset)
{
	if (!table->is_loaded)
		return symtab_get_line(table->symtab, offset);
	size_t upper_bound = bisect(i, table->rows.size / sizeof(struct table_line),
				    get_row_offset(table, i) <= offset);
	if (!upper_bound)
		return NULL;

	struct cursor in = seek_to_item(table->rows, upper_bound - 1, sizeof(struct table_line));
	cursor_read_bytes(&in, sizeof(uint32_t));
	for (struct source_line *line = table->chain; line <= table->chain + DEPTH_MAX; line++) {
		*line = (struct source_line){ .file = read_string(table, &in) };
		line->line = cursor_read_u32(&in);
		uint32_t call = cursor_read_u32(&in);
		if (!call)
			return in.failed ? NULL : table->chain;
		in = seek_to_item(table->calls, call - 1, sizeof(struct table_call));
		line->raw_name = read_string(table, &in);
		line->name = names_get_display_name(table->symtab, line->raw_name,
						    read_string(table, &in))
				     ?: line->raw_name;
		line->inlined_into = line + 1;
	}
	return NULL;
}
