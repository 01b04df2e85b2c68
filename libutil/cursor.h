/*
 * A bounds-checked reader for all binary input. A read past the end sets @failed and returns zero,
 * as does every later read, so a parser checks only once per record. Integers are little-endian.
 */
#ifndef CURSOR_H
#define CURSOR_H
#include <endian.h>
#include <stdint.h>
#include <string.h>

struct cursor {
	const uint8_t *data;
	/* After a failure, @offset is the position of the failed read. */
	size_t offset, size;
	bool failed;
};

static inline struct cursor cursor_create(const void *data, size_t size)
{
	return (struct cursor){ .data = data ? data : "", .size = size };
}

static inline size_t cursor_get_remaining(const struct cursor *cursor)
{
	return cursor->size - cursor->offset;
}

static inline void cursor_set_failed(struct cursor *cursor)
{
	cursor->failed = true;
	cursor->size = cursor->offset;
}

/* Consume @size bytes and return their possibly unaligned address, or NULL if fewer remain. */
static inline const void *cursor_read_bytes(struct cursor *cursor, uint64_t size)
{
	if (__builtin_expect(size > cursor_get_remaining(cursor), 0)) {
		cursor_set_failed(cursor);
		return NULL;
	}
	cursor->offset += size;
	return cursor->data + cursor->offset - size;
}

/* Consume @size bytes and return a separate cursor over them. */
static inline struct cursor cursor_read_slice(struct cursor *cursor, uint64_t size)
{
	const void *data = cursor_read_bytes(cursor, size);
	struct cursor slice = cursor_create(data, data ? size : 0);
	slice.failed = cursor->failed;
	return slice;
}

/* Read an unsigned integer of @size bytes, at most 8. */
static inline uint64_t cursor_read_unsigned(struct cursor *cursor, size_t size)
{
	uint64_t value = 0;
	const void *data = cursor_read_bytes(cursor, size);
	if (data)
		memcpy(&value, data, size);
	return le64toh(value);
}

#define cursor_read_u8(cursor) ((uint8_t)cursor_read_unsigned(cursor, 1))
#define cursor_read_u16(cursor) ((uint16_t)cursor_read_unsigned(cursor, 2))
#define cursor_read_u32(cursor) ((uint32_t)cursor_read_unsigned(cursor, 4))
#define cursor_read_u64(cursor) cursor_read_unsigned(cursor, 8)

static inline uint64_t cursor_read_leb(struct cursor *cursor, bool is_signed)
{
	uint64_t value = 0;
	for (unsigned int shift = 0; shift < 64; shift += 7) {
		uint8_t byte = cursor_read_u8(cursor);
		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte & 0x80)
			continue;
		if (is_signed && (byte & 0x40) && shift < 57)
			value |= UINT64_MAX << (shift + 7);
		return value;
	}
	cursor_set_failed(cursor);
	return 0;
}

#define cursor_read_uleb(cursor) cursor_read_leb(cursor, false)
#define cursor_read_sleb(cursor) ((int64_t)cursor_read_leb(cursor, true))

static inline int64_t cursor_read_zigzag(struct cursor *cursor)
{
	uint64_t value = cursor_read_uleb(cursor);
	return (int64_t)((value >> 1) ^ -(value & 1));
}

/* Read a NUL-terminated string without copying it. Returns "" if the terminator is missing. */
static inline const char *cursor_read_string(struct cursor *cursor)
{
	const char *text = (const char *)cursor->data + cursor->offset;
	return cursor_read_bytes(cursor, strnlen(text, cursor_get_remaining(cursor)) + 1) ? text
											  : "";
}

#endif
