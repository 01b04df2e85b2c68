/*
 * A dynamic byte buffer. A zeroed buffer is empty. Running out of memory sets @failed and makes
 * later appends no-ops, so a writer checks only once, at the end. Integers are written
 * little-endian.
 */
#ifndef BUFFER_H
#define BUFFER_H
#include <stddef.h>
#include <stdint.h>

struct buffer {
	uint8_t *data;
	size_t size, capacity;
	bool failed;
};

void buffer_free(struct buffer *buffer);

/*
 * The slow path of buffer_reserve(). The fast path is inline because reports make many small
 * writes.
 */
uint8_t *buffer_grow(struct buffer *buffer, size_t size);

/*
 * Reserve @size bytes at the end of @buffer and return their address, or NULL on failure. The
 * caller adds the number of bytes that it writes to @buffer->size.
 */
static inline uint8_t *buffer_reserve(struct buffer *buffer, size_t size)
{
	bool has_capacity = !buffer->failed && size < buffer->capacity - buffer->size;
	return has_capacity ? buffer->data + buffer->size : buffer_grow(buffer, size);
}

static inline void buffer_add_u8(struct buffer *buffer, uint8_t value)
{
	uint8_t *output = buffer_reserve(buffer, 1);
	if (output) {
		*output = value;
		buffer->size++;
	}
}

void buffer_add(struct buffer *buffer, const void *data, size_t size);
void buffer_add_u32(struct buffer *buffer, uint32_t value);
void buffer_add_u64(struct buffer *buffer, uint64_t value);
void buffer_add_uleb(struct buffer *buffer, uint64_t value);
void buffer_add_zigzag(struct buffer *buffer, int64_t value);
/* Append @text, including its NUL terminator. */
void buffer_add_string(struct buffer *buffer, const char *text);
/* Append printf-formatted text, without a NUL terminator. */
__attribute__((format(printf, 2, 3))) void buffer_printf(struct buffer *buffer, const char *format,
							 ...);

/* Return the contents as a string, or "" on failure. @buffer->size excludes the NUL terminator. */
const char *buffer_get_text(struct buffer *buffer);

#endif
