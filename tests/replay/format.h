/*
 * The format of a capture: a sequence of entries, each a u32 type, a u32 size, a u64 key and
 * a payload of that size.
 *
 * An entry with a nonzero key is a version of some state, such as a memory page. It holds the first
 * value that the recorder saw in a poll cycle, and replaces the previous entry with that key. An
 * object is a file or the memory of a process.
 */
#ifndef CAPTURE_FORMAT_H
#define CAPTURE_FORMAT_H
#include <stdint.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libutil/buffer.h"

#define CAPTURE_PAGE_SIZE 4096
/* The id of a memory object is its pid. The ids of files start here. */
#define CAPTURE_FIRST_FILE_ID (1 << 24)
#define CAPTURE_PAGE_INDEX_BITS 36

/* These values are part of the format. */
enum capture_type {
	CAPTURE_SOURCE_CODE = 1, /* the source text of the workload */
	CAPTURE_EVENT_ID = 2,	 /* u64 perf event id, u64 source (ring_sources.h) */
	CAPTURE_START = 3,	 /* ends the recorder's startup: struct capture_cycle */
	CAPTURE_CYCLE = 4,	 /* ends a poll cycle: struct capture_cycle */
	CAPTURE_RECORD = 5,	 /* a ring buffer record, preceded by its stack capture chunks */
	CAPTURE_RESPONSE = 6,	 /* u32 result, u64 object id or 0, the text of a /proc file */
	CAPTURE_PAGE = 7,	 /* one page of an object; empty for a page of zeros */
	CAPTURE_STAT = 8,	 /* the struct stat of a file */
	CAPTURE_SYMBOL = 9,	 /* u64 file offset, u64 size, image path, function name */
};

struct capture_cycle {
	/* The fields of struct scheduler. */
	uint64_t poll_cycle;
	int64_t now_ns, realtime_offset_ns;

	int64_t end_ns; /* CLOCK_MONOTONIC after the cycle's last read */
	uint64_t sample_type;
	uint32_t scope, target_pid;
};

static inline void capture_append_entry(struct buffer *output, enum capture_type type, uint64_t key,
					const void *payload, size_t size)
{
	buffer_add_u32(output, type);
	buffer_add_u32(output, size);
	buffer_add_u64(output, key);
	buffer_add(output, payload, size);
}

/* Page keys are not hashed, so that they compress well. Returns 0 if @offset is out of range. */
static inline uint64_t capture_make_page_key(uint64_t object_id, uint64_t offset)
{
	uint64_t index = offset / CAPTURE_PAGE_SIZE;
	return index >> CAPTURE_PAGE_INDEX_BITS ? 0 : object_id << CAPTURE_PAGE_INDEX_BITS | index;
}

static inline bool capture_is_file_page(uint64_t key)
{
	return key >> CAPTURE_PAGE_INDEX_BITS >= CAPTURE_FIRST_FILE_ID;
}

static inline uint64_t capture_make_key(enum capture_type type, uint64_t first, uint64_t second)
{
	const uint64_t fields[] = { type, first, second };
	return XXH3_64bits(fields, sizeof(fields));
}

static inline uint64_t capture_make_response_key(uint32_t kind, uint32_t pid, const char *path)
{
	return capture_make_key(CAPTURE_RESPONSE, (uint64_t)kind << 32 | pid,
				XXH3_64bits(path, strlen(path)));
}

/* Declare the two names that the linker's --wrap=@function defines. */
#define DECLARE_WRAPPER(function) typeof(function) __real_##function, __wrap_##function

#endif
