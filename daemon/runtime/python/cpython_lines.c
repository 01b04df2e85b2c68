#include "daemon/runtime/python/cpython_lines.h"

/* Entry kinds since 3.11. Kinds below ONE_LINE do not change the line. */
enum {
	ONE_LINE = 10,
	NO_COLUMNS = 13,
	LONG_FORM = 14,
	NO_LOCATION = 15
};

#define ENTRY_START 0x80
#define NO_LINE_3_10 (-128)

static bool add_run(struct cpython_lines *lines, uint32_t position, uint32_t line)
{
	if (lines->runs.count && lines->runs.items[lines->runs.count - 1].position == position)
		lines->runs.count--;
	if (lines->runs.count && lines->runs.items[lines->runs.count - 1].line == line)
		return true;
	return array_push(&lines->runs, (struct cpython_run){ position, line });
}

/* The table has (position delta, line delta) pairs, each of which starts a run. */
static bool decode_table_3_9(struct cpython_lines *lines, uint32_t line, struct cursor *table)
{
	uint32_t position = 0;
	while (add_run(lines, position, line)) {
		if (cursor_get_remaining(table) < 2)
			return true;
		position += cursor_read_u8(table);
		line += (int8_t)cursor_read_u8(table);
	}
	return false;
}

/* The table has (length, line delta) pairs. */
static bool decode_table_3_10(struct cpython_lines *lines, uint32_t line, struct cursor *table)
{
	uint32_t position = 0;
	while (cursor_get_remaining(table) >= 2) {
		uint8_t length = cursor_read_u8(table);
		int8_t delta = (int8_t)cursor_read_u8(table);
		line += delta == NO_LINE_3_10 ? 0 : delta;
		if (!add_run(lines, position, delta == NO_LINE_3_10 ? 0 : line))
			return false;
		position += length;
	}
	return add_run(lines, position, 0);
}

/* Read a varint with 6 bits per byte and the sign in bit 0. Negative results wrap around. */
static uint32_t read_line_delta(struct cursor *table)
{
	uint32_t value = 0;
	for (unsigned int shift = 0; shift < 32; shift += 6) {
		uint8_t byte = cursor_read_u8(table);
		value |= (byte & 0x3fU) << shift;
		if (!(byte & 0x40))
			break;
	}
	return value & 1 ? -(value >> 1) : value >> 1;
}

static bool decode_table_3_11(struct cpython_lines *lines, uint32_t line, struct cursor *table)
{
	uint32_t position = 0;
	while (cursor_get_remaining(table)) {
		uint8_t byte = cursor_read_u8(table), kind = byte >> 3 & 0xf;
		if (!(byte & ENTRY_START))
			continue; /* skip column data */
		if (kind == NO_COLUMNS || kind == LONG_FORM)
			line += read_line_delta(table);
		else if (kind >= ONE_LINE && kind < NO_COLUMNS)
			line += kind - ONE_LINE;
		if (!add_run(lines, position, kind == NO_LOCATION ? 0 : line))
			return false;
		position += 2 * ((byte & 7) + 1);
	}
	return add_run(lines, position, 0);
}

bool cpython_lines_decode(struct cpython_lines *lines, unsigned int minor, uint32_t first_line,
			  struct cursor table)
{
	if (minor >= 11)
		return decode_table_3_11(lines, first_line, &table);
	return (minor == 10 ? decode_table_3_10 : decode_table_3_9)(lines, first_line, &table);
}

uint32_t cpython_lines_find_line(const struct cpython_run *runs, size_t run_count,
				 uint32_t position)
{
	size_t end = bisect(i, run_count, runs[i].position <= position);
	return end ? runs[end - 1].line : 0;
}
