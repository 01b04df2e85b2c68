/* Internal interface of the text format. */
#ifndef TEXT_H
#define TEXT_H
#include "libpp/formats/cells.h"
#include "libpp/views/table.h"

struct timeline;

struct text_writer {
	const struct report *report;
	const struct report_options *options;
	const struct profile *profile;
	struct table table; /* Unused in VIEW_TREE and VIEW_SESSIONS. */
	ARRAY(struct count_column) count_columns;
	ARRAY(struct group_column) group_columns;
	struct buffer out, scratch;
	FILE *file;
	struct error *err;
};

/* End the line, and flush the output buffer if it is full. Returns 0 or -errno. */
int text_end_line(struct text_writer *writer);

/*
 * Begin and end the column titles. If text_begin_titles() returns false, titles are disabled, and
 * the caller writes none and does not call text_end_titles().
 */
bool text_begin_titles(struct text_writer *writer);
void text_end_titles(struct text_writer *writer);

/* The counts that a table shows after the primary counts of each class. */
enum secondary_counts {
	SECONDARY_NONE,
	SECONDARY_INCLUSIVE,
	SECONDARY_SELF
};

/* The count arrays of one line, and the denominators of their percentages. */
struct count_line {
	const uint64_t *counts, *totals;
	const uint64_t *secondary, *secondary_totals; /* If NULL, these columns are blank. */
	uint64_t *cumulative; /* With -a, the running totals, to which @counts is added. */
};

/* Choose the numeric columns, wide enough for the count array @totals. Returns 0 or -errno. */
int text_plan_count_columns(struct text_writer *writer, enum secondary_counts secondary,
			    const uint64_t *totals);
void text_add_count_titles(struct text_writer *writer);
void text_add_counts(struct text_writer *writer, const struct count_line *line);
/* Append the line that explains the columns of a difference. */
void text_add_difference_legend(struct text_writer *writer);

/* Append a cell with the value of @field in @row. */
void text_add_field(struct text_writer *writer, const struct table_row *row, enum row_field field,
		    int width);

/* Choose the columns for the fields of --by and for an added state. Returns 0 or -errno. */
int text_plan_group_columns(struct text_writer *writer);
/* Widen those columns for @row. Call it for every row before appending any. */
void text_fit_group_columns(struct text_writer *writer, const struct table_row *row);
void text_add_group_titles(struct text_writer *writer);
void text_add_group_fields(struct text_writer *writer, const struct table_row *row);

/* Append a line for the time that was not recorded before the bucket at @index, if there is any. */
void text_add_timeline_gap(struct text_writer *writer, const struct timeline *timeline,
			   size_t index);
/* Append the line of a timeline for @kill. Returns 0 or -errno. */
int text_add_oom_kill(struct text_writer *writer, const struct profile_oom_kill *kill);
/* Append a line for each result of report_get_memory_remainders(). */
void text_add_memory_remainders(struct text_writer *writer);

/* Each of these functions writes one view, after the header. They return 0 or -errno. */
int text_write_groups(struct text_writer *writer);
int text_write_symbols(struct text_writer *writer);
int text_write_tree(struct text_writer *writer);
int text_write_timeline(struct text_writer *writer);
int text_write_usage(struct text_writer *writer);
int text_write_sessions(struct text_writer *writer);

#endif
