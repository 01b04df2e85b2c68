/* Parser for perf map files: one `START SIZE NAME` line per code range, without timestamps. */
#include <ctype.h>

#include "daemon/runtime/jit/format.h"

struct perf_map {
	bool is_mid_line; /* The remainder of the current line must be skipped. */
};

static int peek_byte(const struct cursor *line, size_t lookahead)
{
	return lookahead < cursor_get_remaining(line) ? line->data[line->offset + lookahead] : -1;
}

static bool skip_blanks(struct cursor *line)
{
	size_t start_offset = line->offset;
	while (peek_byte(line, 0) == ' ' || peek_byte(line, 0) == '\t')
		line->offset++;
	return line->offset > start_offset;
}

static uint64_t parse_hex(struct cursor *line)
{
	if (peek_byte(line, 0) == '0' && (peek_byte(line, 1) | 0x20) == 'x')
		line->offset += 2;
	size_t start_offset = line->offset;
	uint64_t value = 0;
	for (int c; isxdigit(c = peek_byte(line, 0)) && !(value >> 60); line->offset++)
		value = value << 4 | (c <= '9' ? c - '0' : (c | 0x20) - 'a' + 10);
	if (line->offset == start_offset || (!skip_blanks(line) && cursor_get_remaining(line)))
		cursor_set_failed(line);
	return value;
}

/*
 * Truncate @line to its first line, parse @start and @size, and leave the cursor at the name.
 * Returns false if the line is malformed.
 */
static bool parse_line(struct cursor *line, uint64_t *start, uint64_t *size)
{
	const uint8_t *newline = memchr(line->data, '\n', line->size);
	if (newline)
		line->size = newline - line->data;
	while (line->size && isspace(line->data[line->size - 1]))
		line->size--;
	if (line->size >= 3 && memcmp(line->data, "\xef\xbb\xbf", 3) == 0)
		line->offset = 3;
	skip_blanks(line);
	*start = parse_hex(line);
	*size = parse_hex(line);
	return !line->failed;
}

/*
 * HotSpot, which writes its map only on request, zero-pads both numbers and prefixes them with 0x.
 */
static bool is_hotspot_line(const struct cursor *line)
{
	static const size_t width = sizeof("0x0123456789abcdef");
	return line->size > 2 * width && !memcmp(line->data, "0x", 2) &&
	       !memcmp(line->data + width - 1, " 0x", 3) && line->data[2 * width - 1] == ' ';
}

static int64_t scan_record(struct jit_file *file, struct cursor input, bool is_unsynchronized,
			   struct jit_event *event)
{
	struct perf_map *map = file->state;
	map->is_mid_line |= is_unsynchronized;
	input.size = MIN(input.size, JIT_RECORD_PREFIX_MAX);
	const uint8_t *newline = memchr(input.data, '\n', input.size);
	if (!newline && input.size < JIT_RECORD_PREFIX_MAX)
		return 0;
	if (!map->is_mid_line && parse_line(&input, &event->address, &event->size))
		event->change = JIT_LOAD;
	file->is_snapshot |= event->change == JIT_LOAD && is_hotspot_line(&input);
	map->is_mid_line = !newline;
	return newline ? newline + 1 - input.data : JIT_RECORD_PREFIX_MAX;
}

static bool read_description(const struct jit_file *file, const struct code_range *range,
			     struct jit_description *out)
{
	struct cursor line =
		jit_description_read(out, file, range->record_offset,
				     MIN(file->size - range->record_offset, JIT_RECORD_PREFIX_MAX));
	uint64_t start, size;
	if (!parse_line(&line, &start, &size) || start != range->start || size != range->size)
		return false;
	char *text = (char *)line.data;
	text[line.size] = '\0';
	return jit_description_add_function(out, text + line.offset, size);
}

const struct jit_format perf_map_format = {
	.name = "perf map",
	.state_size = sizeof(struct perf_map),
	.prefix = "/tmp/perf-",
	.suffix = ".map",
	.can_resynchronize = true,
	.scan_record = scan_record,
	.read_description = read_description,
};
