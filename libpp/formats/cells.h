/*
 * Formatting of the cells of text tables. A positive @width pads on the right, with at least one
 * space; a negative @width pads on the left; 0 does not pad. Widths are in terminal columns, of
 * which a wide character occupies two and a combining character none.
 */
#ifndef CELLS_H
#define CELLS_H
#include "libpp/views/report.h"

#define WIDTH_SAMPLES 9
#define WIDTH_PERCENT 9
#define WIDTH_COST 9
#define WIDTH_DIFFERENCE 10
#define WIDTH_NAME 25
#define WIDTH_STATE 11
#define WIDTH_TIME 27
#define WIDTH_SIZE 11
#define WIDTH_BAR 22

void cells_add_spaces(struct buffer *out, size_t space_count);
/* Append @text, escaped with escape_text(). */
void cells_add_text(struct buffer *out, const char *text, int width);
/* Like cells_add_text(), but end a text that does not fit in a positive @width with `...`. */
void cells_add_shortened_text(struct buffer *out, const char *text, int width);
/* Increase the positive *@width if necessary, so that it holds @text and a space. */
void cells_fit_text(int *width, const char *text);
void cells_add_number(struct buffer *out, uint64_t number, int width);
/* Append @bytes with a unit, such as `1.5 MB`. A change also has a sign. */
void cells_add_size(struct buffer *out, uint64_t bytes, int width);
void cells_add_size_change(struct buffer *out, int64_t bytes, int width);
/* Append a cell of WIDTH_BAR with a bar, whose length is @fraction (0 to 1) of the maximum. */
void cells_add_bar(struct buffer *out, double fraction);
/* Append @count of @profile as samples, seconds or a size, according to its measure. */
void cells_add_count(struct buffer *out, const struct profile *profile, uint64_t count, int width);
/* Return the column title for cells_add_count(). */
const char *cells_get_count_title(const struct profile *profile);
/* Append a number of CPUs, threads or seconds; see report_get_cost_precision(). */
void cells_add_cost(struct buffer *out, double cost, int precision, int width);
/* Return the column title for profile_get_rate(). */
const char *cells_get_rate_title(const struct profile *profile);
/*
 * Append @number in hexadecimal, left-padded with @fill to @digits characters. It avoids printf(),
 * which is too slow for the millions of numbers in a listing.
 */
void cells_add_hex(struct buffer *out, uint64_t number, int digits, char fill);
/* Append @count as a percentage of @total, in OProfile's seven-character format. */
void cells_add_percent(struct buffer *out, uint64_t count, uint64_t total, int width);

/* Append the name of @function, unpadded, with suffixes for @flags (enum location_flag). */
void cells_add_function(struct buffer *out, const struct profile_function *function,
			unsigned int flags);

/* Remove trailing spaces and append a newline. */
void cells_end_line(struct buffer *out);

/* Append an SGR escape sequence with @attributes (`1` bold, `0` reset) if color is enabled. */
void cells_set_style(struct buffer *out, const struct report *report, const char *attributes);

#endif
