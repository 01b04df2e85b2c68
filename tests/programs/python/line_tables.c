/* Decode the output of line_tables.py, and print the counts of matching and mismatching lines. */
#include <stdio.h>

#include "daemon/runtime/python/cpython_lines.h"

int main(void)
{
	static uint8_t input[16 << 20];
	struct cursor in = cursor_create(input, fread(input, 1, sizeof(input), stdin));
	size_t counts[2] = {};
	while (cursor_get_remaining(&in)) {
		uint32_t minor = cursor_read_u32(&in), first_line = cursor_read_u32(&in);
		uint32_t size = cursor_read_u32(&in), instruction_count = cursor_read_u32(&in);
		struct cpython_lines lines = {};
		cpython_lines_decode(&lines, minor, first_line, cursor_read_slice(&in, size));
		for (uint32_t i = 0; i < instruction_count; i++)
			counts[cpython_lines_find_line(lines.runs.items, lines.runs.count, 2 * i) !=
			       cursor_read_u32(&in)]++;
		array_free(&lines.runs);
	}
	printf("%zu %zu\n", counts[0], counts[1]);
	return in.failed;
}
