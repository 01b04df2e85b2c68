/*
 * Interprets the DWARF line number program of a compilation unit.
 *
 * libdw is not used for this, because dwarf_getsrclines() and dwarf_next_lines() merge all
 * sequences of a unit into one table sorted by address, and no function returns the sequence of a
 * row. The linker relocates the sequences of discarded functions to address 0, so their rows
 * interleave with those of live code at low addresses and give it wrong lines. This interpreter
 * reports the start address of each row's sequence, so that the caller can skip discarded
 * sequences. File names are still read with libdw.
 */
#ifndef WORKER_LINE_PROGRAM_H
#define WORKER_LINE_PROGRAM_H
#include "libutil/cursor.h"

struct line_span {
	uint64_t sequence_start; /* start address of the enclosing sequence */
	uint64_t start, end;
	uint64_t file, line;
};

/*
 * Run the line program at the start of @bytes, and call @callback for each address range. Stops at
 * the end of the program or at malformed data.
 */
void line_program_run(struct cursor bytes,
		      void (*callback)(const struct line_span *span, void *context), void *context);

#endif
