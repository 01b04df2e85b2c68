/* Escaping of untrusted names for safe display. */
#ifndef ESCAPE_H
#define ESCAPE_H
#include "libutil/buffer.h"

/*
 * Append @text to @out as valid UTF-8 that is safe for a terminal. Each byte of a control
 * character, a bidirectional control, a line separator or an invalid sequence is written as a
 * `\xNN` escape. Returns the number of characters appended. Output formats apply their own quoting
 * to the result.
 */
size_t escape_text(struct buffer *out, const char *text);

#endif
