/*
 * The RowBinary format: integers are little-endian, and strings and arrays have a ULEB128 length
 * prefix.
 */
#ifndef WIRE_H
#define WIRE_H
#include <ctype.h>

#include "libutil/buffer.h"
#include "libutil/cursor.h"
#include "libutil/error.h"
#include "libutil/pool.h"

static inline void wire_add_string(struct buffer *out, const char *text)
{
	size_t length = strlen(text);
	buffer_add_uleb(out, length);
	buffer_add(out, text, length);
}

/*
 * Read the next string and intern it in @strings. On failure, returns "" and marks @cursor as
 * failed.
 */
static inline const char *wire_read_string(struct cursor *cursor, struct pool *strings)
{
	struct cursor text = cursor_read_slice(cursor, cursor_read_uleb(cursor));
	long id = pool_intern(strings, text.data, text.size);
	if (id < 0)
		cursor_set_failed(cursor);
	return id < 0 ? "" : strings->entries.items[id].data;
}

/* Return a cursor over the elements of the next Array(UInt64). */
static inline struct cursor wire_read_u64_array(struct cursor *cursor)
{
	uint64_t count = cursor_read_uleb(cursor);
	return cursor_read_slice(cursor, MIN(count, UINT32_MAX) * sizeof(uint64_t));
}

/* Return 0, or -EBADMSG with @err set if reading from @cursor failed. */
static inline int wire_check_reply(const struct cursor *cursor, struct error *err)
{
	if (!cursor->failed)
		return 0;
	return error_set(err, EBADMSG,
			 "the server's reply is not valid ClickHouse RowBinary data at byte %zu",
			 cursor->offset);
}

/*
 * Return true if @text is nonempty and contains only letters, digits and @extra_characters, so that
 * it is safe to quote in SQL.
 */
static inline bool wire_is_safe_identifier(const char *text, const char *extra_characters)
{
	for (const char *position = text; *position; position++)
		if (!isalnum((unsigned char)*position) && !strchr(extra_characters, *position))
			return false;
	return *text;
}

#endif
