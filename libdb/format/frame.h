/*
 * A frame is a code location packed into 64 bits: an image index within one segment, two flags, and
 * an offset.
 *
 * For an ELF file or the vdso, the offset is a file offset. For the kernel it is relative to
 * _stext, and for an anonymous region to the region's start. For a dynamic symbol table it encodes
 * an entry index and a position (see dynsym_entry.h). A native caller frame holds its return
 * address minus 1, which is inside the call instruction.
 */
#ifndef FRAME_H
#define FRAME_H
#include <stdint.h>

#define FRAME_OFFSET_BITS 44
#define FRAME_OFFSET_MASK ((1ULL << FRAME_OFFSET_BITS) - 1)
/*
 * A non-leaf frame with an exact PC: it was suspended by an interrupt, fault, system call or
 * signal.
 */
#define FRAME_INTERRUPTED (1ULL << 44)
/*
 * An interpreter-internal native frame that executes the managed frame above it. Reports hide these
 * frames by default.
 */
#define FRAME_INTERPRETER_INTERNAL (1ULL << 45)
#define FRAME_FLAGS (FRAME_INTERRUPTED | FRAME_INTERPRETER_INTERNAL)
#define FRAME_IMAGE_SHIFT 46
#define FRAME_IMAGES_MAX (1U << (64 - FRAME_IMAGE_SHIFT))

/* The maximum number of frames in one stack. */
#define FRAME_DEPTH_MAX 8192

static inline uint64_t frame_create(uint32_t image, uint64_t offset)
{
	return (uint64_t)image << FRAME_IMAGE_SHIFT | (offset & FRAME_OFFSET_MASK);
}

static inline uint32_t frame_get_image(uint64_t frame)
{
	return frame >> FRAME_IMAGE_SHIFT;
}

static inline uint64_t frame_get_offset(uint64_t frame)
{
	return frame & FRAME_OFFSET_MASK;
}

#endif
