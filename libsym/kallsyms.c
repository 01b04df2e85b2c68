#include "libsym/kallsyms.h"

#include <ctype.h>

/* Return the next whitespace-delimited token before @end, set *@length, and advance *@position. */
static const char *read_token(const char **position, const char *end, size_t *length)
{
	while (*position < end && (unsigned char)**position <= ' ')
		++*position;
	const char *token = *position;
	while (*position < end && (unsigned char)**position > ' ')
		++*position;
	*length = *position - token;
	return token;
}

static bool parse_line(const char *position, const char *end, struct kallsyms_line *line)
{
	size_t length;
	const char *token = read_token(&position, end, &length);
	if (length == 0 || length > 16)
		return false;
	line->address = 0;
	for (size_t i = 0; i < length; i++) {
		if (!isxdigit((unsigned char)token[i]))
			return false;
		line->address = line->address << 4 | ((token[i] & 15) + (token[i] > '9' ? 9 : 0));
	}

	token = read_token(&position, end, &length);
	if (length != 1)
		return false;
	line->type = *token;
	line->name = read_token(&position, end, &line->name_length);

	token = read_token(&position, end, &length);
	bool has_brackets = length > 2 && token[0] == '[' && token[length - 1] == ']';
	line->module = token + has_brackets;
	line->module_length = has_brackets ? length - 2 : 0;
	return line->name_length && (has_brackets || !length);
}

bool kallsyms_read_line(struct cursor *text, struct kallsyms_line *line)
{
	while (cursor_get_remaining(text)) {
		const char *start = (const char *)text->data + text->offset;
		const char *newline = memchr(start, '\n', cursor_get_remaining(text));
		size_t length =
			newline ? (size_t)(newline - start) + 1 : cursor_get_remaining(text);
		cursor_read_bytes(text, length);
		if (parse_line(start, start + length, line))
			return true;
	}
	return false;
}
