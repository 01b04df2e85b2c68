/* Decoder for the three formats of CPython's tables that map bytecode offsets to source lines. */
#ifndef CPYTHON_LINES_H
#define CPYTHON_LINES_H
#include "libutil/array.h"
#include "libutil/cursor.h"

/* The bytecode from @position up to the next run belongs to @line, which is 0 if there is none. */
struct cpython_run {
	uint32_t position, line;
};

struct cpython_lines {
	ARRAY(struct cpython_run) runs;
};

/* Decode @table, in the format of Python 3.@minor, into @lines. Returns false if out of memory. */
bool cpython_lines_decode(struct cpython_lines *lines, unsigned int minor, uint32_t first_line,
			  struct cursor table);

/* Return the source line at the bytecode offset @position, or 0 if it is unknown. */
uint32_t cpython_lines_find_line(const struct cpython_run *runs, size_t run_count,
				 uint32_t position);

#endif
