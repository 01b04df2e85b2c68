#include "libpp/fleet/remote.h"

#include <inttypes.h>

#include "libpp/fleet/wire.h"

void remote_list_free(struct remote_list *list)
{
	array_free(&list->segments);
	map_free(&list->numbers_by_key);
}

/* Return the condition that a row of @table is of a segment that recorded the table's data. */
static const char *get_measure_condition(enum schema_table table)
{
	if (table == SCHEMA_MINUTES)
		return SCHEMA_ROW_HAS_DATA;
	return table == SCHEMA_WAITS ? "has_waits" : "has_memory";
}

int remote_read_list(struct client *client, enum schema_table table, uint64_t source,
		     const struct map *local_keys, struct remote_list *list, struct error *err)
{
	cleanup(buffer_free) struct buffer sql = {}, reply = {};
	buffer_printf(&sql,
		      "SELECT segment, min(a), max(b), sum(n), max(v), max(minute), "
		      "argMax(n, minute), max(s), max(m), max(d) FROM (SELECT segment, minute, "
		      "min(start_ms) AS a, max(end_ms) AS b, sum(samples) AS n, "
		      "max(version * is_last) AS v, max(scope) AS s, max(%s) AS m, "
		      "count() > uniqExact(event_number) AS d "
		      "FROM %s FINAL WHERE source = %" PRIu64 " AND " SCHEMA_ROW_HAS_DATA
		      " GROUP BY segment, minute) GROUP BY segment ORDER BY segment",
		      get_measure_condition(table), schema_get_table_name(table), source);
	list->table = table;
	int ret = client_select(client, buffer_get_text(&sql), NULL, 0, &reply, err);
	if (ret < 0)
		return ret;
	struct cursor cursor = cursor_create(reply.data, reply.size);
	while (cursor_get_remaining(&cursor)) {
		struct remote_segment remote = { .key = cursor_read_u64(&cursor) };
		remote.start_ms = cursor_read_u64(&cursor) & INT64_MAX;
		remote.end_ms = cursor_read_u64(&cursor) & INT64_MAX;
		remote.sample_count = cursor_read_u64(&cursor);
		remote.resume.version = cursor_read_u64(&cursor);
		remote.resume.minute = cursor_read_u32(&cursor);
		remote.resume.samples_before = remote.sample_count - cursor_read_u64(&cursor);
		remote.scope = cursor_read_u8(&cursor);
		remote.has_measure = cursor_read_u8(&cursor);
		remote.has_duplicates = cursor_read_u8(&cursor);
		remote.is_orphan = !map_get(local_keys, remote.key);
		if (!array_push(&list->segments, remote) ||
		    !map_put(&list->numbers_by_key, remote.key, list->segments.count))
			return error_no_memory(err);
	}
	return wire_check_reply(&cursor, err);
}

const struct remote_segment *remote_find_segment(const struct remote_list *list,
						 const struct segment_info *segment)
{
	uint64_t number = map_get(&list->numbers_by_key, encode_segment_key(segment));
	return number ? &list->segments.items[number - 1] : NULL;
}

/* A segment that is not a rollup replaces only the segment of which it is a rewritten copy. */
static bool is_replaced_by(const struct remote_segment *remote, const struct segment_info *segment)
{
	if (segment->bucket_seconds == 1)
		return encode_get_key_start_ms(remote->key) == segment->start_ms;
	return remote->start_ms >= segment->start_ms && remote->end_ms <= segment->end_ms;
}

/* Return whether @remote has more in common with the given time range than a neighbor could. */
static bool overlaps_range(const struct remote_segment *remote, int64_t start_ms, int64_t end_ms)
{
	return MIN(remote->end_ms, end_ms) > MAX(remote->start_ms, start_ms) + COVERAGE_GAP_MAX_MS;
}

enum remote_parts remote_match_rollup(struct remote_list *list, const struct segment_info *rollup,
				      const struct coverage *omitted, struct buffer *keys)
{
	uint64_t sample_count = 0;
	int64_t last_end_ms = 0, pushed_until_ms = 0;
	bool has_parts = false, has_overlap = false;
	array_for_each(remote, &list->segments) {
		if (!remote->is_orphan || remote->scope != rollup->scope)
			continue;
		if (!is_replaced_by(remote, rollup)) {
			has_overlap |= rollup->bucket_seconds > 1 &&
				       overlaps_range(remote, rollup->start_ms, rollup->end_ms);
			continue;
		}
		remote->is_orphan = false;
		has_parts = true;
		has_overlap |= overlaps_range(remote, 0, last_end_ms);
		last_end_ms = MAX(last_end_ms, remote->end_ms);
		if (remote->resume.version)
			pushed_until_ms = MAX(pushed_until_ms, remote->end_ms);
		sample_count += remote->sample_count;
		buffer_add_u64(keys, remote->key);
	}
	if (!has_parts)
		return REMOTE_PARTS_NONE;
	if (remote_find_segment(list, rollup))
		return has_overlap ? REMOTE_PARTS_AMBIGUOUS : REMOTE_PARTS_INCOMPLETE;

	/*
	 * The counts differ if a command's samples were omitted, or if the server has other
	 * segments of the same time, and a segment has no count of its waits and memory data.
	 * Segments are sent in order, so a complete last one then implies that the others are
	 * complete.
	 */
	bool has_last_part =
		pushed_until_ms == rollup->end_ms ||
		(pushed_until_ms && coverage_get_extent(omitted, pushed_until_ms, rollup->end_ms) ==
					    COVERAGE_COMPLETE);
	if (has_overlap)
		return has_last_part ? REMOTE_PARTS_COMPLETE : REMOTE_PARTS_AMBIGUOUS;
	if (list->table != SCHEMA_MINUTES)
		return has_last_part ? REMOTE_PARTS_COMPLETE : REMOTE_PARTS_INCOMPLETE;
	bool may_differ = rollup->scope == SCOPE_COMMAND || sample_count > rollup->sample_count;
	if (sample_count == rollup->sample_count || (may_differ && has_last_part))
		return REMOTE_PARTS_COMPLETE;
	return REMOTE_PARTS_INCOMPLETE;
}
