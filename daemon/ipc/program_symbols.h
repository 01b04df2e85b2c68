/*
 * The functions of the daemon's own BPF programs. They are loaded before the sideband events exist,
 * so without this list a sample in one would make the recorder read /proc/kallsyms, which is slow.
 */
#ifndef PROGRAM_SYMBOLS_H
#define PROGRAM_SYMBOLS_H
#include <stdint.h>

#include "libutil/array.h"

struct program_symbol {
	uint64_t start, size;
	char name[96]; /* as in kallsyms */
};

struct program_symbols {
	ARRAY(struct program_symbol) entries;
};

#endif
