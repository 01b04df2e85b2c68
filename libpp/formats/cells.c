#include "libpp/formats/cells.h"

#include <locale.h>
#include <threads.h>
#include <wchar.h>

#include "libpp/views/header_memory.h"
#include "libutil/escape.h"
#include "libutil/units.h"

#define PERCENT_LENGTH 7
#define ELLIPSIS "..."

void cells_add_spaces(struct buffer *out, size_t space_count)
{
	uint8_t *destination = buffer_reserve(out, space_count);
	if (destination) {
		memset(destination, ' ', space_count);
		out->size += space_count;
	}
}

/* Pad the text appended since offset @start, which is @length columns wide, to @width. */
static void pad_cell(struct buffer *out, size_t start, size_t length, int width)
{
	if (width > 0)
		cells_add_spaces(out, length < (size_t)width ? width - length : 1);
	if (width >= 0 || length >= (size_t)-width)
		return;
	size_t padding = -width - length, size = out->size - start;
	cells_add_spaces(out, padding);
	if (!out->failed) {
		memmove(out->data + start + padding, out->data + start, size);
		memset(out->data + start, ' ', padding);
	}
}

/* Output is UTF-8 in every locale, so its width does not depend on the user's locale either. */
static locale_t utf8_locale;

static void create_utf8_locale(void)
{
	utf8_locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

/*
 * Return the size of the longest prefix of the @size bytes of escaped @text that occupies at most
 * @max_width terminal columns, and set *@width to its width.
 */
static size_t find_prefix(const uint8_t *text, size_t size, size_t max_width, size_t *width)
{
	static once_flag once = ONCE_FLAG_INIT;
	call_once(&once, create_utf8_locale);
	locale_t previous_locale = uselocale(utf8_locale);
	size_t offset = 0;
	for (*width = 0; offset < size;) {
		size_t length = 1;
		while (offset + length < size && (text[offset + length] & 0xc0) == 0x80)
			length++;
		wchar_t character;
		int character_width = -1;
		if (mbrtowc(&character, (const char *)text + offset, length, &(mbstate_t){}) ==
		    length)
			character_width = wcwidth(character);
		if (character_width < 0)
			character_width = 1;
		if (*width + character_width > max_width)
			break;
		*width += character_width;
		offset += length;
	}
	uselocale(previous_locale);
	return offset;
}

/* Append @text with escape_text(), and return the number of terminal columns that it occupies. */
static size_t add_escaped_text(struct buffer *out, const char *text)
{
	size_t start = out->size, width = escape_text(out, text);
	if (!out->failed && out->size - start != width)
		find_prefix(out->data + start, out->size - start, SIZE_MAX, &width);
	return width;
}

void cells_add_text(struct buffer *out, const char *text, int width)
{
	size_t start = out->size;
	pad_cell(out, start, add_escaped_text(out, text), width);
}

void cells_add_shortened_text(struct buffer *out, const char *text, int width)
{
	size_t start = out->size, length = add_escaped_text(out, text);
	if (width && length >= (size_t)width && !out->failed) {
		out->size = start + find_prefix(out->data + start, out->size - start,
						width - 1 - strlen(ELLIPSIS), &length);
		length += escape_text(out, ELLIPSIS);
	}
	pad_cell(out, start, length, width);
}

void cells_fit_text(int *width, const char *text)
{
	cleanup(buffer_free) struct buffer escaped = {};
	*width = MAX((size_t)*width, add_escaped_text(&escaped, text) + 1);
}

void cells_add_number(struct buffer *out, uint64_t number, int width)
{
	size_t start = out->size, length = 1;
	for (uint64_t rest = number; rest >= 10; rest /= 10)
		length++;
	uint8_t *digits = buffer_reserve(out, length);
	if (!digits)
		return;
	for (size_t i = length; i--; number /= 10)
		digits[i] = '0' + number % 10;
	out->size += length;
	pad_cell(out, start, length, width);
}

void cells_add_size(struct buffer *out, uint64_t bytes, int width)
{
	char text[SIZE_TEXT_SIZE];
	cells_add_text(out, bytes ? units_format_size(bytes, text) : "0", width);
}

void cells_add_size_change(struct buffer *out, int64_t bytes, int width)
{
	char text[SIZE_TEXT_SIZE];
	cells_add_text(out, header_format_size_change(bytes, text), width);
}

void cells_add_bar(struct buffer *out, double fraction)
{
	char bar[WIDTH_BAR] = {};
	if (fraction > 0)
		memset(bar, '#', MAX(1, MIN(fraction, 1) * (WIDTH_BAR - 2) + 0.5));
	cells_add_text(out, bar, WIDTH_BAR);
}

void cells_add_count(struct buffer *out, const struct profile *profile, uint64_t count, int width)
{
	if (profile->measure == MEASURE_MEMORY)
		return cells_add_size(out, count, width);
	if (!measure_has_waits(profile->measure) || !count)
		return cells_add_number(out, count, width);
	/* Stay within WIDTH_SAMPLES, and never round a nonzero time to 0. */
	double seconds = count / MICROSECONDS_PER_SECOND;
	int precision = 3;
	if (seconds < 0.001)
		precision = 6;
	else if (seconds >= 9999.9995)
		precision = 0;
	char text[32];
	snprintf(text, sizeof(text), "%.*f", precision, seconds);
	cells_add_text(out, text, width);
}

const char *cells_get_count_title(const struct profile *profile)
{
	if (profile->measure == MEASURE_MEMORY)
		return "bytes";
	return measure_has_waits(profile->measure) ? "seconds" : "samples";
}

void cells_add_cost(struct buffer *out, double cost, int precision, int width)
{
	char text[64];
	snprintf(text, sizeof(text), "%.*f", cost ? precision : 0, cost);
	cells_add_text(out, text, width);
}

const char *cells_get_rate_title(const struct profile *profile)
{
	return measure_has_waits(profile->measure) ? "threads" : "CPUs";
}

void cells_add_hex(struct buffer *out, uint64_t number, int digits, char fill)
{
	int significant_digits = number ? howmany(64 - __builtin_clzll(number), 4) : 1,
	    length = MAX(significant_digits, digits);
	uint8_t *destination = buffer_reserve(out, length);
	if (!destination)
		return;
	for (int i = 0; i < length; i++, number /= 16)
		destination[length - 1 - i] =
			i < significant_digits ? "0123456789abcdef"[number % 16] : fill;
	out->size += length;
}

void cells_add_percent(struct buffer *out, uint64_t count, uint64_t total, int width)
{
	char text[32] = "      0";
	double percent = count && total ? 100.0 * count / total : 0;
	if (percent >= 99.99995) {
		snprintf(text, sizeof(text), "%7.3f", percent);
	} else if (percent > 0.001) {
		/* Avoid printf(), which would dominate the run time of a large call graph. */
		unsigned int digits = percent * 1e4 + 0.5;
		for (int i = PERCENT_LENGTH - 1; i > 0 || (i == 0 && digits); i--) {
			text[i] = i == 2 ? '.' : '0' + digits % 10;
			digits /= i == 2 ? 1 : 10;
		}
	} else if (percent) {
		snprintf(text, sizeof(text), "%7.1e", percent);
	}
	cells_add_text(out, text, width);
}

void cells_set_style(struct buffer *out, const struct report *report, const char *attributes)
{
	if (report->options->use_color)
		buffer_printf(out, "\033[%sm", attributes);
}

void cells_add_function(struct buffer *out, const struct profile_function *function,
			unsigned int flags)
{
	escape_text(out, function->name);
	if (function->is_inlined || (flags & LOCATION_INLINED))
		escape_text(out, " [inlined]");
	if (flags & LOCATION_TAIL_CALL)
		escape_text(out, " [tail call]");
}

void cells_end_line(struct buffer *out)
{
	while (out->size && out->data[out->size - 1] == ' ')
		out->size--;
	buffer_add_u8(out, '\n');
}
