/*
 * The sorted and filtered rows of a report view, independent of the output format:
 *
 *   VIEW_IMAGES     applications, with their images as children
 *   VIEW_SYMBOLS    functions by application; with -d, their addresses as children
 *   VIEW_CALLGRAPH  functions by application, with their call arcs
 *   VIEW_GROUPS     groups by the fields of --by
 *   VIEW_TIMELINE   time buckets that have samples, with commands or --by groups as children
 *
 * If the measure includes waits, each function and line, and each child in VIEW_IMAGES and in a
 * VIEW_TIMELINE without --by, has one row for each state. All counts are count arrays, which
 * profile_get_counts_length() describes.
 */
#ifndef TABLE_H
#define TABLE_H
#include "libpp/views/ranking.h"
#include "libpp/views/report.h"

/* The limit on rows times columns, and on arcs times columns. It keeps the counts under 1.5 GB. */
#define TABLE_CELLS_MAX (1 << 26)

struct table_row;

/* A call graph arc. It counts each sample that contains the call once, even with recursion. */
struct table_arc {
	const struct table_row *caller, *callee;
	/* The location flags common to all frames of the arc. */
	unsigned int caller_flags, callee_flags;
	/* Occurrences on the current stack, during table_add_calls(). */
	uint32_t stack_occurrences;
	uint64_t counts[]; /* Indexed by column. */
};

struct table_row {
	uint32_t id;
	/* Occurrences on the current stack, during table_add_calls(). */
	uint32_t stack_occurrences;
	/*
	 * Taken from one sample of the row. Only the table's grouping fields apply to all samples.
	 */
	const struct profile_task *task;
	const struct profile_location *location;
	const struct profile_image *application;
	int64_t time;
	enum thread_state state;
	bool has_multiple_states; /* Some counts of the row are not in @state. */

	ARRAY(struct table_row *) children;
	ARRAY(struct table_arc *) callers, callees; /* Sorted by ranking_compare_counts(). */
	/* With report_has_inclusive_counts(): the samples that have the row on their stack. */
	uint64_t *inclusive;
	uint64_t self[];
};

struct table {
	const struct profile *profile;
	const struct report_options *options;
	unsigned int fields, child_fields; /* Bitmasks of enum row_field. */
	uint32_t column_count, counts_length;
	ARRAY(struct table_row *) rows; /* The visible rows, sorted. */
	uint64_t *totals;		/* The denominators of percentages, by column. */
	bool has_dependent;		/* The image of some row differs from its application. */
	bool has_multiple_applications; /* The rows belong to more than one application. */

	struct ranking ranking;
	bool *is_included; /* Whether each function passes -i and -e, by id. */
	ARRAY(struct table_row *) all_rows;
	struct pool keys;
	struct map arcs;
};

/*
 * Build the rows of @report in the zero-initialized @table, which the caller frees even on failure.
 * Returns 0 or -errno.
 */
int table_build(struct table *table, const struct report *report, struct error *err);
void table_free(struct table *table);

/* Append the unescaped value in @row of @field, which is a field of --by, for display. */
void table_append_field_text(const struct table *table, const struct table_row *row,
			     enum row_field field, struct buffer *out);

/*
 * Return whether @offset in @symtab has a machine address. False for interpreted code, and for JIT
 * code that has only line information.
 */
bool table_has_address(const struct symtab *symtab, uint64_t offset);

/*
 * Return the most sampled thread name of each class, or NULL for a class without one, in an array
 * that the caller frees. Returns NULL when out of memory.
 */
const char **table_get_class_thread_names(const struct profile *profile);

/* Internal functions of table_build(), shared by table.c and table_calls.c. */
struct table_row *table_find_or_add_row(struct table *table, const struct profile_task *task,
					const struct profile_location *location,
					enum thread_state state);
int table_add_calls(struct table *table, struct error *err);
int table_set_size_error(const struct table *table, struct error *err);

#endif
