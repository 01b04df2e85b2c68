/*
 * Source line lookup for callers that make repeated requests for arbitrary addresses. It switches
 * to a table of all lines of the build when that is cheaper than one request per batch.
 *
 * The table is the record of a "linetable" response: a u32 call count, the calls, and the rows in
 * ascending offset order. Each row applies up to the offset of the next. The record is empty if the
 * build is too large.
 */
#ifndef SYMBOLS_LINE_TABLE_H
#define SYMBOLS_LINE_TABLE_H
#include "libpp/symbols/symtab.h"

/* Stored as little-endian u32 values. Strings are offsets into the response's string table. */
struct table_position {
	uint32_t file, line;
	uint32_t call; /* 1-based index of the enclosing inlined call, or 0 */
};

struct table_call {
	uint32_t raw_name, name;
	struct table_position call_site; /* refers only to calls with a lower index */
};

struct table_line {
	uint32_t offset;
	struct table_position position;
};

struct line_table;

/* Like symtab_load_lines(), but also sets *@table, which is owned by @symtab. */
int line_table_load(struct symtab *symtab, const uint64_t *offsets, size_t offset_count,
		    struct line_table **table, struct error *err);

/*
 * Like symtab_get_line(), but the result is valid only until the next call. Its strings have the
 * lifetime of the symbol table.
 */
const struct source_line *line_table_find_line(struct line_table *table, uint64_t offset);

#endif
