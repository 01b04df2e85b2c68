/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Definitions shared by the CPython BPF program and the daemon. */
#ifndef CPYTHON_SHARED_H
#define CPYTHON_SHARED_H
#include <stdbool.h>

#include "daemon/bpf/fingerprint.h"

/* The attributes of a code object that are needed to symbolize a frame. */
enum cpython_attribute {
	CPYTHON_NAME,
	CPYTHON_FILE,
	CPYTHON_LINES,
	CPYTHON_ATTRIBUTE_COUNT
};

/*
 * Field offsets in the structs of one CPython version; 0 for a field that the version lacks. This
 * is the configuration of the BPF program.
 */
struct cpython_layout {
	__u8 minor;
	__u8 thread_id, thread_frame, thread_cframe;
	__u8 cframe_frame, cframe_previous;
	/*
	 * @frame_size is the number of bytes that cover these frame fields. A frame is an entry
	 * frame if its byte at @frame_marker is at least @entry_marker.
	 */
	__u8 frame_previous, frame_code, frame_position, frame_marker, frame_size, entry_marker;
	__u8 code_parts[CPYTHON_ATTRIBUTE_COUNT], code_first_line, code_bytecodes;
	__u8 ascii_text, compact_text;
};

/* These values are the same in all builds that have a GIL. */
#define CPYTHON_TYPE_OFFSET 8
#define CPYTHON_BYTES_DATA_OFFSET 32
#define CPYTHON_CODE_HEADER_SIZE 144 /* covers all code object fields that are read */

/* The header of a str object. A bytes object has the same header, without @state. */
struct cpython_string_header {
	__u64 reference_count, type, length, hash;
	__u8 state;
};

#define CPYTHON_STRING_HEADER_SIZE 33
#define CPYTHON_COMPACT 0x20
#define CPYTHON_ASCII 0x40

static inline __u32 cpython_get_character_size(const struct cpython_string_header *header)
{
	return header->state >> 2 & 7;
}

/*
 * Compute the @offset of an attribute's contents from its @header, and their @size in bytes.
 * Returns false if @header is not valid for @attribute.
 */
static inline bool cpython_locate_contents(const struct cpython_layout *layout,
					   const struct cpython_string_header *header,
					   enum cpython_attribute attribute, __u64 *offset,
					   __u64 *size)
{
	*offset = CPYTHON_BYTES_DATA_OFFSET;
	*size = header->length;
	if (attribute != CPYTHON_LINES) {
		*offset = header->state & CPYTHON_ASCII ? layout->ascii_text : layout->compact_text;
		*size *= cpython_get_character_size(header);
	}
	return header->length < 1 << 28 &&
	       (attribute == CPYTHON_LINES || header->state & CPYTHON_COMPACT);
}

/*
 * Hash the contents of @attribute, whose @size bytes end at @end. Line tables are long, so only
 * their last chunk is hashed. The fingerprint of a code object covers its address, its first line,
 * and the address and hash of each attribute.
 */
static inline __u64 cpython_hash_attribute(enum cpython_attribute attribute, __u64 end, __u64 size)
{
	__u64 hashed_size = attribute == CPYTHON_LINES && size > FINGERPRINT_CHUNK_SIZE
				    ? FINGERPRINT_CHUNK_SIZE
				    : size;
	__u64 hash = fingerprint_hash_bytes(end - hashed_size, hashed_size);
	return hash ? hash + 2 * size : 0;
}

/* Frame flags. Bit N means that attribute N was not resident (never accessed, or swapped out). */
#define CPYTHON_ENTRY 8 /* the outermost frame of one evaluator call */
/* Not a function: @code is an address in the native frame of the evaluator call. */
#define CPYTHON_SHIM 16

struct cpython_frame {
	__u64 code, fingerprint;
	/* byte offset in the bytecode; negative before the first instruction */
	__s32 position;
	__u32 flags;
};

#define CPYTHON_FRAMES_MAX 1023

struct cpython_probe_data {
	__u64 cframe;		       /* address of the innermost CFrame, in 3.10 and 3.11 */
	__u64 is_truncated;	       /* the outermost frames are missing */
	struct cpython_frame frames[]; /* innermost first */
};

#endif
