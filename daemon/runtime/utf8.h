/* UTF-8 encoding. Runtimes store names as code points or UTF-16, but the store uses UTF-8. */
#ifndef UTF8_H
#define UTF8_H
#include "libutil/buffer.h"

/* Append @code_point to @out, or U+FFFD if it is a surrogate or out of range. */
static inline void utf8_append_code_point(struct buffer *out, uint32_t code_point)
{
	static const uint8_t lead_bytes[] = { 0, 0xc0, 0xe0, 0xf0 };
	if (code_point > 0x10ffff || (code_point >= 0xd800 && code_point <= 0xdfff))
		code_point = 0xfffd;
	unsigned int continuation_count =
		(code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
	buffer_add_u8(out, lead_bytes[continuation_count] | code_point >> 6 * continuation_count);
	while (continuation_count--)
		buffer_add_u8(out, 0x80 | (code_point >> 6 * continuation_count & 0x3f));
}

#endif
