/* The count columns of a source listing. Each function appends to the ->out of its listing. */
#ifndef ANNOTATE_SOURCE_COLUMNS_H
#define ANNOTATE_SOURCE_COLUMNS_H
#include "libpp/annotate/listing.h"

/* Append the self counts, both counts with --inclusive, or the change in a difference. */
void source_columns_write_counts(struct listing *listing, const struct source_counts *counts);

/* Append the columns and the colon that start a line. @counts may be NULL. */
void source_columns_write_margin(struct listing *listing, const struct source_counts *counts);

/* Append a comment with the inclusive counts of a line, if the margin omits a part of them. */
void source_columns_write_line_comment(struct listing *listing, const struct source_counts *counts);

/* Append a comment with the total @counts of the function @name, if its columns are not all 0. */
void source_columns_write_function_comment(struct listing *listing, const char *name,
					   const struct source_counts *counts);

#endif
