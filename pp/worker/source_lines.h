/*
 * Reads source lines and inlined calls, for selected addresses (source_lines.c) or for all
 * addresses (line_table_builder.c).
 */
#ifndef WORKER_SOURCE_LINES_H
#define WORKER_SOURCE_LINES_H
#include "pp/worker/debug_info.h"
#include "pp/worker/line_program.h"

/* An inlined call. @parent is the enclosing inlined call, or NULL. */
struct inlined_call {
	Dwarf_Die entry;
	const struct inlined_call *parent;
	uint32_t table_index; /* 1-based index in the line table; 0 until added */
};

struct address_query {
	uint64_t address, key;
	const struct inlined_call *call; /* innermost inlined call found so far */
	uint64_t file, line;
	bool has_line;
	/* Assigned to the first compilation unit that contains the address. */
	bool has_unit;
};

struct line_lookup;
typedef void query_visitor(struct line_lookup *lookup, struct address_query *query,
			   const void *context);

struct line_lookup {
	struct debug_info info;
	struct debug_unit unit;
	struct response_builder *response;
	const struct build *build;
	ARRAY(struct address_query) queries;	    /* sorted by address */
	ARRAY(struct address_query *) unit_queries; /* the queries in ->unit */
	/* String offset of the demangled name plus 1, by raw name pointer. */
	struct map demangled_offsets;
	/* If set, it is called for every code range instead of visiting the queries. */
	void (*defer_range)(struct line_lookup *lookup, uint64_t start, uint64_t end,
			    query_visitor *visit, const void *context);
};

/* Initialize @lookup for @target. Returns false if the build has no debug information. */
bool lookup_open(struct line_lookup *lookup, struct elf_target *target,
		 struct response_builder *response);

/* Call @visit for each query in [@start, @end). Returns false if there is none. */
bool lookup_visit_range(struct line_lookup *lookup, uint64_t start, uint64_t end,
			query_visitor *visit, const void *context);

/* Call lookup_visit_range() for each range of @entry that is in the build's code. */
bool lookup_visit_entry(struct line_lookup *lookup, Dwarf_Die *entry, query_visitor *visit,
			const void *context);

/* Visitor that assigns a line. Its context is a struct line_span, valid only during the call. */
query_visitor lookup_assign_line;

/* Assign lines and inlined calls from the loaded ->unit to the queries. */
void lookup_read_unit(struct line_lookup *lookup);

/* Intern the full path of @file in the response, and return its string offset. */
uint64_t lookup_intern_path(struct line_lookup *lookup, const char *file);
/* Intern the demangled form of @raw ("" if not mangled), and return its string offset. */
uint64_t lookup_intern_demangled_name(struct line_lookup *lookup, const char *raw);

/* Return the name of the function inlined by @call; NULL or "" if it has no name. */
const char *lookup_get_call_name(const struct inlined_call *call);

#endif
