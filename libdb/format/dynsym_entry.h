/* One entry of a dynamic symbol table (see dynsym.h), and the encoding of the frames in it. */
#ifndef DYNSYM_ENTRY_H
#define DYNSYM_ENTRY_H
#include "libdb/format/frame.h"

#define DYNSYM_POSITION_BITS 22
#define DYNSYM_POSITION_MAX ((1U << DYNSYM_POSITION_BITS) - 1)
#define DYNSYM_ENTRIES_MAX (1U << (FRAME_OFFSET_BITS - DYNSYM_POSITION_BITS))
#define DYNSYM_NAME_MAX 4096	  /* longer names and paths are truncated */
#define DYNSYM_CODE_MAX (1 << 20) /* larger machine code is not stored */
#define DYNSYM_LINES_MAX 65536	  /* longer line tables are not stored */

/* The name of the pseudo-image whose entries are causes of unsampled CPU time, not functions. */
#define DYNSYM_UNSAMPLED_IMAGE "[unsampled]"

/* These values are part of the on-disk format. */
enum dynsym_flag {
	/*
	 * The entry is machine code, and positions are byte offsets. Without this flag, positions
	 * are source line numbers, or 0 if unknown.
	 */
	DYNSYM_MACHINE_CODE = 1,
	DYNSYM_INLINED = 2, /* the function was inlined into its caller */
};

/* Maps the code from @offset up to the next record's offset to @line of @file. */
struct dynsym_line {
	uint32_t offset, line;
	const char *file;
};

struct dynsym_entry {
	const char *name; /* display name, or a mangled C++ or Rust name */
	const char *file; /* source file; NULL or "" if unknown */
	uint32_t first_line;
	uint32_t flags;
	/* The remaining fields apply only with DYNSYM_MACHINE_CODE. */
	uint32_t size;
	uint64_t address;    /* run-time address of @code; 0 if @code is NULL */
	const uint8_t *code; /* @size bytes, or NULL */
	uint32_t line_count;
	const struct dynsym_line *lines; /* sorted by offset */
};

/* Return the frame at @position in the entry whose frame at position 0 is @base_frame. */
static inline uint64_t dynsym_make_frame(uint64_t base_frame, uint64_t position)
{
	return base_frame + (position <= DYNSYM_POSITION_MAX ? position : 0);
}

static inline uint32_t dynsym_get_entry_index(uint64_t frame)
{
	return frame_get_offset(frame) >> DYNSYM_POSITION_BITS;
}

static inline uint32_t dynsym_get_position(uint64_t frame)
{
	return frame & DYNSYM_POSITION_MAX;
}

#endif
