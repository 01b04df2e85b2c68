/*
 * Styled text for a terminal: lines that end with '\n', in which a byte below STYLE_END selects the
 * style of the rest of the line. Names cannot contain such bytes, because they are escaped. Widths
 * are in terminal cells, and depend on LC_CTYPE.
 */
#ifndef TOP_DISPLAY_H
#define TOP_DISPLAY_H
#include "libutil/buffer.h"

enum text_style {
	STYLE_NORMAL = 1,
	STYLE_BOLD,
	STYLE_DIM,
	STYLE_TITLE,
	STYLE_SELECTED,
	STYLE_CHART,
	STYLE_ALERT,
	STYLE_END
};

/* Return whether the locale's encoding is UTF-8. Otherwise all output is ASCII. */
bool display_is_unicode(void);

/* Return the width of @text once it is escaped. */
size_t display_get_width(const char *text);

/*
 * Append @text, escaped like escape_text(), and also where the locale has no printable character.
 * Text that is wider than @width_max is truncated, and ends with an ellipsis. Returns the width of
 * the appended text.
 */
size_t display_append_clipped(struct buffer *out, const char *text, size_t width_max);

/*
 * Like display_append_padded(), but omit the middle of a @name that is too wide. Names often differ
 * only in their last part, such as a method, an offset or a container.
 */
void display_append_name(struct buffer *out, const char *name, size_t width);

/* Like display_append_clipped(), but pad the text to @width with spaces. */
void display_append_padded(struct buffer *out, const char *text, size_t width);

/*
 * Return the length in bytes of the first line of @text if it is wrapped at @width, preferably
 * after a space. The result is positive unless @text is empty.
 */
size_t display_find_line_break(const char *text, size_t width);

#endif
