#include "pp/top/display.h"

#include <langinfo.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "libutil/cleanup.h"
#include "libutil/escape.h"

#define ESCAPE_WIDTH 4

struct glyph {
	size_t length, width; /* the bytes of the input, and the cells of the output */
	bool needs_escape;
};

bool display_is_unicode(void)
{
	return strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
}

/* A character of width 0 would combine with the preceding column, unless it @has_base. */
static struct glyph read_glyph(const char *text, bool has_base)
{
	if (*text >= ' ' && *text <= '~')
		return (struct glyph){ 1, 1, false };
	wchar_t character = 0;
	size_t length = mbrtowc(&character, text, strnlen(text, 4), &(mbstate_t){});
	int width = length <= 4 && display_is_unicode() ? wcwidth(character) : -1;
	if (width < 0 || (width == 0 && !has_base))
		return (struct glyph){ 1, ESCAPE_WIDTH, true };
	return (struct glyph){ length, width, false };
}

/* Return the length of the longest prefix of @text that fits in @width_max, and set *@width. */
static size_t measure_prefix(const char *text, size_t width_max, size_t *width)
{
	size_t length = 0;
	for (*width = 0; text[length];) {
		struct glyph glyph = read_glyph(text + length, length > 0);
		if (glyph.width > width_max - *width)
			break;
		length += glyph.length;
		*width += glyph.width;
	}
	return length;
}

size_t display_get_width(const char *text)
{
	cleanup(buffer_free) struct buffer escaped = {};
	escape_text(&escaped, text);
	size_t width;
	measure_prefix(buffer_get_text(&escaped), SIZE_MAX, &width);
	return width;
}

size_t display_append_clipped(struct buffer *out, const char *text, size_t width_max)
{
	cleanup(buffer_free) struct buffer escaped = {};
	escape_text(&escaped, text);
	text = buffer_get_text(&escaped);
	out->failed |= escaped.failed;
	size_t width, length = measure_prefix(text, width_max, &width);
	bool has_ellipsis = text[length] && width_max;
	if (has_ellipsis)
		length = measure_prefix(text, width_max - 1, &width);

	for (size_t offset = 0; offset < length;) {
		struct glyph glyph = read_glyph(text + offset, offset > 0);
		if (glyph.needs_escape)
			buffer_printf(out, "\\x%02x", (uint8_t)text[offset]);
		else
			buffer_add(out, text + offset, glyph.length);
		offset += glyph.length;
	}
	if (has_ellipsis)
		buffer_printf(out, "%s", display_is_unicode() ? "…" : "~");
	return width + has_ellipsis;
}

void display_append_padded(struct buffer *out, const char *text, size_t width)
{
	for (size_t column = display_append_clipped(out, text, width); column < width; column++)
		buffer_add_u8(out, ' ');
}

void display_append_name(struct buffer *out, const char *name, size_t width)
{
	cleanup(buffer_free) struct buffer escaped = {};
	size_t name_width = display_append_clipped(&escaped, name, SIZE_MAX);
	const char *text = buffer_get_text(&escaped), *tail = text;
	out->failed |= escaped.failed;
	if (name_width <= width)
		return display_append_padded(out, text, width);

	size_t tail_width = name_width;
	for (struct glyph glyph;
	     *tail && ((glyph = read_glyph(tail, true)).width == 0 || tail_width > width / 2);) {
		tail += glyph.length;
		tail_width -= glyph.width;
	}
	size_t head_width = display_append_clipped(out, text, width - tail_width);
	display_append_padded(out, tail, width - head_width);
}

size_t display_find_line_break(const char *text, size_t width)
{
	size_t prefix_width, length = measure_prefix(text, width, &prefix_width);
	if (!text[length])
		return length;
	for (size_t end = length; end > length / 2; end--)
		if (text[end - 1] == ' ')
			return end;
	return length ?: read_glyph(text, false).length;
}
