#include "libpp/fleet/upload_digests.h"

#include <inttypes.h>

#include "libpp/fleet/wire.h"

void upload_free_digests(struct remote_digests *digests)
{
	buffer_free(&digests->reply);
	array_free(&digests->rows);
}

/* Return the encoded string and array of strings at @cursor. */
static struct cursor read_host_and_labels(struct cursor *cursor)
{
	struct cursor start = *cursor;
	cursor_read_slice(cursor, cursor_read_uleb(cursor));
	for (uint64_t count = cursor_read_uleb(cursor); count && !cursor->failed; count--)
		cursor_read_slice(cursor, cursor_read_uleb(cursor));
	return cursor_read_slice(&start, cursor->offset - start.offset);
}

int upload_read_digests(struct upload *upload, enum schema_table table,
			const struct upload_request *request, struct remote_digests *digests,
			struct error *err)
{
	if (!request->resume)
		return 0;
	cleanup(buffer_free) struct buffer sql = {};
	buffer_printf(&sql,
		      "SELECT minute, digest, host, labels FROM %s FINAL WHERE source = %" PRIu64
		      " AND segment = %" PRIu64 " AND " SCHEMA_ROW_HAS_DATA
		      " ORDER BY minute, version DESC LIMIT 1 BY minute",
		      schema_get_table_name(table), request->sender->source,
		      encode_segment_key(&request->segment->info));
	int ret =
		client_select(upload->client, buffer_get_text(&sql), NULL, 0, &digests->reply, err);
	if (ret < 0)
		return ret;
	struct cursor cursor = cursor_create(digests->reply.data, digests->reply.size);
	while (cursor_get_remaining(&cursor)) {
		struct remote_row row = { .minute = cursor_read_u32(&cursor) };
		row.digest = cursor_read_u64(&cursor);
		row.host_and_labels = read_host_and_labels(&cursor);
		if (!array_push(&digests->rows, row))
			return error_no_memory(err);
	}
	return wire_check_reply(&cursor, err);
}

static const struct remote_row *find_remote_row(const struct remote_digests *digests,
						int64_t minute)
{
	const struct remote_row *rows = digests->rows.items;
	size_t index = bisect(i, digests->rows.count, rows[i].minute < minute);
	return index < digests->rows.count && rows[index].minute == minute ? &rows[index] : NULL;
}

bool upload_needs_row(const struct remote_digests *digests, const struct upload_request *request,
		      uint64_t digest, struct encode_row_header *header)
{
	const struct remote_row *remote = find_remote_row(digests, header->minute);
	/* The server's rows may predate the damage. The last row records the segment's version. */
	bool is_finished = remote && header->minute < request->resume->minute;
	if (remote && !header->is_last &&
	    (remote->digest == digest || (is_finished && request->segment->damaged_block_count)))
		return false;
	/* A minute has the same labels as its CPU samples, which are not sent again. */
	header->host_and_labels = is_finished ? remote->host_and_labels : (struct cursor){};
	return true;
}
