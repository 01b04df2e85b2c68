/* The lines above the table. Each function appends styled text; see display.h. */
#ifndef TOP_HEADER_H
#define TOP_HEADER_H
#include "pp/top/findings.h"

#define HEADLINE_COUNT_MAX 2

/* Append the line with the machine, its load, and the time of @page, which may be NULL. */
void header_append_summary(const struct page *page, const char *status, size_t width,
			   struct buffer *out);

/*
 * Append from 1 to @line_count_max lines about @findings, which may be NULL, and return their
 * number. They name their time unless it is that of @page.
 */
size_t header_append_headlines(const struct findings *findings, const struct page *page,
			       size_t line_count_max, size_t width, struct buffer *out);

/* Append the line that names @scope, the user's @selection and the search @filter. */
void header_append_path(const struct scope *scope, const char *selection, const char *filter,
			size_t width, struct buffer *out);

#endif
