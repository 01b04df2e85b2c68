#include "libutil/buffer.h"

#include <endian.h>
#include <stdarg.h>
#include <stdckdint.h>
#include <stdio.h>

#include "libutil/array.h"

void buffer_free(struct buffer *buffer)
{
	free(buffer->data);
	*buffer = (struct buffer){};
}

uint8_t *buffer_grow(struct buffer *buffer, size_t size)
{
	/*
	 * The extra byte holds the terminator of buffer_get_text(), and avoids NULL when @size is
	 * 0.
	 */
	size_t min_capacity;
	if (buffer->failed || ckd_add(&min_capacity, buffer->size + 1, size) ||
	    (min_capacity > buffer->capacity &&
	     !array_grow(&buffer->data, &buffer->capacity, min_capacity, 1))) {
		buffer->failed = true;
		return NULL;
	}
	return buffer->data + buffer->size;
}

void buffer_add(struct buffer *buffer, const void *data, size_t size)
{
	uint8_t *output = buffer_reserve(buffer, size);
	if (output && size) {
		memcpy(output, data, size);
		buffer->size += size;
	}
}

void buffer_add_u32(struct buffer *buffer, uint32_t value)
{
	value = htole32(value);
	buffer_add(buffer, &value, sizeof(value));
}

void buffer_add_u64(struct buffer *buffer, uint64_t value)
{
	value = htole64(value);
	buffer_add(buffer, &value, sizeof(value));
}

void buffer_add_uleb(struct buffer *buffer, uint64_t value)
{
	uint8_t *output = buffer_reserve(buffer, 10);
	if (!output)
		return;
	for (; value >= 0x80; value >>= 7)
		*output++ = value | 0x80;
	*output++ = value;
	buffer->size = output - buffer->data;
}

void buffer_add_zigzag(struct buffer *buffer, int64_t value)
{
	buffer_add_uleb(buffer, ((uint64_t)value << 1) ^ (value < 0 ? UINT64_MAX : 0));
}

void buffer_add_string(struct buffer *buffer, const char *text)
{
	buffer_add(buffer, text, strlen(text) + 1);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
	for (size_t reserved_size = 128;;) {
		char *output = (char *)buffer_reserve(buffer, reserved_size);
		if (!output)
			return;
		size_t available = buffer->capacity - buffer->size;
		va_list args;
		va_start(args, format);
		int length = vsnprintf(output, available, format, args);
		va_end(args);
		if (length < 0) {
			buffer->failed = true;
			return;
		}
		if ((size_t)length < available) {
			buffer->size += length;
			return;
		}
		reserved_size = length;
	}
}

const char *buffer_get_text(struct buffer *buffer)
{
	uint8_t *end = buffer_reserve(buffer, 0);
	if (!end)
		return "";
	*end = 0;
	return (const char *)buffer->data;
}
