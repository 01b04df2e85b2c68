/*
 * Decompresses the DWARF sections of a file, and creates a libdw handle for a set of sections.
 * libdw does not open the files directly, because it would decompress unused sections, and because
 * versions before 0.191 support neither zstd nor DWARF packages.
 */
#ifndef WORKER_SECTIONS_H
#define WORKER_SECTIONS_H
#include <elfutils/libdw.h>

#include "pp/worker/object.h"

enum debug_section {
	DEBUG_INFO,
	DEBUG_ABBREV,
	DEBUG_STR,
	DEBUG_STR_OFFSETS,
	DEBUG_LINE,
	DEBUG_LINE_STR,
	DEBUG_ADDR,
	DEBUG_RANGES,
	DEBUG_RNGLISTS,
	DEBUG_CU_INDEX,
	DEBUG_SECTION_COUNT
};

struct sections {
	/* Empty if absent. Valid until the process exits. */
	struct cursor entries[DEBUG_SECTION_COUNT];
	bool is_split; /* the section names end in .dwo */
};

/* Read the sections of @object. Exits with an error if one cannot be decompressed. */
struct sections sections_read(const struct object *object, bool is_split);
/* Like sections_read() for sections that are not split, but returns false instead of exiting. */
bool sections_try_read(const struct object *object, struct sections *sections);

/* Return a libdw handle for @sections, or NULL if libdw rejects them. */
Dwarf *sections_open_dwarf(const struct sections *sections);

#endif
