/* Format-specific quoting, applied after escape_text(). */
#ifndef QUOTE_H
#define QUOTE_H
#include "libutil/buffer.h"

struct quoting {
	const char *special_characters; /* The characters to replace. */
	const char *replacements[4];	/* The replacement for each of those characters. */
};

/* Append @text to @out, escaped and enclosed in double quotes. */
void quote_append_text(struct buffer *out, const char *text, const struct quoting *quoting);

/* Like quote_append_text(), with a backslash before each double quote and backslash. */
void quote_append_c_string(struct buffer *out, const char *text);

/*
 * Like quote_append_c_string(), and escape `<`, so that @text can neither close an HTML script
 * element nor open a comment in it.
 */
void quote_append_script_string(struct buffer *out, const char *text);

/* Append the trusted string @syntax to @out without escaping. */
static inline void quote_append_raw(struct buffer *out, const char *syntax)
{
	buffer_add(out, syntax, __builtin_strlen(syntax));
}

#endif
