#include "libutil/escape.h"

#include <string.h>

/* Return the length of the multibyte character at @cursor, or 0 if it is invalid or unsafe. */
static size_t get_safe_multibyte_length(const uint8_t *cursor)
{
	static const uint32_t min_code_points[] = { [2] = 0xa0, [3] = 0x800, [4] = 0x10000 };
	size_t length = 0;
	if (*cursor >= 0xf8)
		return 0;
	if (*cursor >= 0xf0)
		length = 4;
	else if (*cursor >= 0xe0)
		length = 3;
	else if (*cursor >= 0xc0)
		length = 2;
	uint32_t code_point = *cursor & (0x7f >> length);
	for (size_t i = 1; i < length; i++) {
		if ((cursor[i] & 0xc0) != 0x80)
			return 0;
		code_point = code_point << 6 | (cursor[i] & 0x3f);
	}
	bool is_invalid = code_point < min_code_points[length] || code_point > 0x10ffff ||
			  (code_point >= 0xd800 && code_point <= 0xdfff) || code_point == 0xfffe ||
			  code_point == 0xffff;
	bool affects_layout = (code_point >= 0x2028 && code_point <= 0x202e) ||
			      (code_point >= 0x2066 && code_point <= 0x2069);
	return is_invalid || affects_layout ? 0 : length;
}

/*
 * Return the length of the printable ASCII prefix of the string from @start to @end. It checks
 * eight bytes at a time because C++ template names are long.
 */
static size_t get_printable_ascii_length(const uint8_t *start, const uint8_t *end)
{
	const uint64_t ones = UINT64_MAX / 0xff;
	const uint8_t *cursor = start;
	for (uint64_t word; end - cursor >= 8; cursor += 8) {
		memcpy(&word, cursor, 8);
		/* This sets the high bit of any byte that is less than ' ' or greater than '~'. */
		if ((word | (word - ones * ' ') | (word + ones)) & ones * 0x80)
			break;
	}
	while (*cursor >= ' ' && *cursor <= '~')
		cursor++;
	return cursor - start;
}

size_t escape_text(struct buffer *out, const char *text)
{
	size_t character_count = 0;
	for (const uint8_t *cursor = (const uint8_t *)text, *end = cursor + strlen(text);
	     *cursor;) {
		size_t length = get_printable_ascii_length(cursor, end);
		character_count += length;
		if (!length && (length = get_safe_multibyte_length(cursor)))
			character_count++;
		buffer_add(out, cursor, length);
		cursor += length;
		if (!length) {
			buffer_printf(out, "\\x%02x", *cursor++);
			character_count += 4;
		}
	}
	return character_count;
}
