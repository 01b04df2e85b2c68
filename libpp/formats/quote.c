#include "libpp/formats/quote.h"

#include <string.h>

#include "libutil/cleanup.h"
#include "libutil/escape.h"

void quote_append_text(struct buffer *out, const char *text, const struct quoting *quoting)
{
	buffer_add_u8(out, '"');
	size_t start = out->size;
	escape_text(out, text);
	buffer_get_text(out);
	if (out->failed)
		return;

	size_t first_special =
		start + strcspn((char *)out->data + start, quoting->special_characters);
	if (first_special < out->size) {
		autofree char *rest = strdup((char *)out->data + first_special);
		out->failed = !rest;
		out->size = first_special;
		for (const char *cursor = rest; cursor && *cursor;) {
			size_t index = strchr(quoting->special_characters, *cursor++) -
				       quoting->special_characters;
			size_t length = strcspn(cursor, quoting->special_characters);
			quote_append_raw(out, quoting->replacements[index]);
			buffer_add(out, cursor, length);
			cursor += length;
		}
	}
	buffer_add_u8(out, '"');
}

void quote_append_c_string(struct buffer *out, const char *text)
{
	static const struct quoting quoting = { "\"\\", { "\\\"", "\\\\" } };
	quote_append_text(out, text, &quoting);
}

void quote_append_script_string(struct buffer *out, const char *text)
{
	static const struct quoting in_script = { "\"\\<", { "\\\"", "\\\\", "\\u003c" } };
	quote_append_text(out, text, &in_script);
}
