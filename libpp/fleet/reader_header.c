/* The queries for the header of a fleet report. */
#include "libpp/fleet/reader.h"
#include "libpp/fleet/wire.h"

#define NO_WAITS_REASONS_MAX 8
#define NOT_PUSHED_REASON "the host pushed its samples into schema version 1"

/* Add one minute's time range to the report header. */
static void add_minute_span(struct fleet_reader *reader, uint32_t diff_index, struct cursor *cursor)
{
	const struct spec *spec = &reader->specs->entries[diff_index];
	struct profile_source *source = &reader->decode.profile->sources[diff_index];
	int64_t minute = cursor_read_u32(cursor);
	uint32_t bucket_seconds = cursor_read_u32(cursor);
	int64_t start_ms = cursor_read_u64(cursor), end_ms = cursor_read_u64(cursor);
	if (!bucket_seconds || bucket_seconds > SCHEMA_DAY_SECONDS || start_ms < 0 ||
	    end_ms < start_ms || end_ms > UINT32_MAX * 1000LL ||
	    profile_add_span(source, start_ms, end_ms) < 0)
		cursor_set_failed(cursor);
	reader->max_bucket_seconds = MAX(reader->max_bucket_seconds, bucket_seconds);
	if (spec->since > MAX(minute, start_ms / 1000) ||
	    spec->until < MIN(minute + bucket_seconds, end_ms / 1000 + 1))
		source->rounded_to_seconds = MAX(source->rounded_to_seconds, bucket_seconds);
}

/*
 * Add one minute's totals over all hosts to the report header. Returns true if any recording
 * covered less than a whole machine.
 */
static bool add_minute_summary(struct fleet_reader *reader, uint32_t diff_index,
			       struct cursor *cursor)
{
	struct profile_source *source = &reader->decode.profile->sources[diff_index];
	add_minute_span(reader, diff_index, cursor);
	source->cpu_capacity_seconds += cursor_read_u64(cursor) / 1e3;
	source->total_busy_seconds += cursor_read_u64(cursor) / 1e9;
	source->recorded_count += cursor_read_u64(cursor);
	source->losses[LOSS_OVERRUN] += cursor_read_u64(cursor);
	source->losses[LOSS_THROTTLED] += cursor_read_u64(cursor);
	source->losses[LOSS_DROPPED] += cursor_read_u64(cursor);
	reader->unsent_count += cursor_read_u64(cursor);
	return cursor_read_u8(cursor) != SCOPE_MACHINE;
}

static int read_source_summary(struct fleet_reader *reader, uint32_t diff_index, const char *url)
{
	struct filter *filter = &reader->filters[diff_index];
	struct profile *profile = reader->decode.profile;
	struct profile_source *source = &profile->sources[diff_index];
	cleanup(buffer_free) struct buffer sql = {}, reply = {};
	buffer_printf(&sql,
		      "SELECT minute, max(step), min(start_ms), max(end_ms), sum(cpu_ms), "
		      "sum(busy_ns), sum(samples), sum(lost), sum(throttled), sum(dropped), "
		      "%s, max(scope) FROM minutes FINAL WHERE %s GROUP BY minute",
		      reader->decode.format >= 2 ? "sum(unsent)" : "toUInt64(0)",
		      buffer_get_text(&filter->host_condition));
	int ret = reader_select_rows(reader, diff_index, &sql, &reply);
	struct cursor cursor = cursor_create(reply.data, reply.size);
	bool has_partial_scope = false;
	while (ret == 0 && cursor_get_remaining(&cursor))
		has_partial_scope |= add_minute_summary(reader, diff_index, &cursor);
	if (has_partial_scope)
		source->cpu_capacity_seconds = 0;

	source->selection =
		pool_intern_string(&profile->strings, reader->specs->entries[diff_index].text);
	if (profile_add_text(profile, &source->stores, url) < 0)
		return error_no_memory(reader->err);
	if (ret < 0)
		return ret;
	return wire_check_reply(&cursor, reader->err);
}

/*
 * Add the time range of @table, which differs from that of `minutes` after some roll-ups. Set
 * *@has_measure if @measure_column is set in any of its rows.
 */
static int read_table_summary(struct fleet_reader *reader, uint32_t diff_index,
			      enum schema_table table, const char *measure_column,
			      bool *has_measure)
{
	cleanup(buffer_free) struct buffer sql = {}, reply = {};
	buffer_printf(&sql,
		      "SELECT minute, max(step), min(start_ms), max(end_ms), max(%s) "
		      "FROM %s FINAL WHERE %s GROUP BY minute",
		      measure_column, schema_get_table_name(table),
		      buffer_get_text(&reader->filters[diff_index].host_condition));
	int ret = reader_select_rows(reader, diff_index, &sql, &reply);
	if (ret < 0)
		return ret;
	struct cursor cursor = cursor_create(reply.data, reply.size);
	while (cursor_get_remaining(&cursor)) {
		add_minute_span(reader, diff_index, &cursor);
		*has_measure |= cursor_read_u8(&cursor);
	}
	return wire_check_reply(&cursor, reader->err);
}

/*
 * Append a query that returns NOT_PUSHED_REASON if samples that match @condition were pushed into
 * schema 1, and so have no rows in @table. A roll-up changes the key of a row, but not its day.
 */
static void append_not_pushed_query(enum schema_table table, const char *condition,
				    struct buffer *sql)
{
	buffer_printf(
		sql,
		"SELECT '" NOT_PUSHED_REASON "' AS reason "
		"FROM (SELECT source, day, max(is_in_table) AS has_rows FROM ("
		"SELECT DISTINCT source, day, 0 AS is_in_table FROM minutes WHERE %s UNION ALL "
		"SELECT DISTINCT source, day, 1 AS is_in_table FROM %s WHERE %s) "
		"GROUP BY source, day HAVING NOT has_rows LIMIT 1)",
		condition, schema_get_table_name(table), condition);
}

/* Record why some of the selected time has no waits. */
static int read_no_waits_reasons(struct fleet_reader *reader, uint32_t diff_index)
{
	struct profile *profile = reader->decode.profile;
	const char *condition = buffer_get_text(&reader->filters[diff_index].host_condition);
	cleanup(buffer_free) struct buffer sql = {}, reply = {};
	buffer_printf(
		&sql,
		"SELECT reason FROM (SELECT DISTINCT no_waits_reason AS reason FROM waits FINAL "
		"WHERE %s AND NOT has_waits UNION ALL ",
		condition);
	append_not_pushed_query(SCHEMA_WAITS, condition, &sql);
	buffer_printf(&sql, ") ORDER BY reason LIMIT %d", NO_WAITS_REASONS_MAX);
	int ret = reader_select_rows(reader, diff_index, &sql, &reply);
	if (ret < 0)
		return ret;
	struct cursor cursor = cursor_create(reply.data, reply.size);
	while (cursor_get_remaining(&cursor))
		if (profile_add_text(profile, &profile->sources[diff_index].no_waits_reasons,
				     wire_read_string(&cursor, &profile->strings)) < 0)
			return error_no_memory(reader->err);
	return wire_check_reply(&cursor, reader->err);
}

/* List the segments of `memory`. For a memory report, also add their time range to the header. */
static int read_memory_header(struct fleet_reader *reader, uint32_t diff_index)
{
	struct profile *profile = reader->decode.profile;
	struct profile_source *source = &profile->sources[diff_index];
	const struct memory_query query = reader_get_memory_query(reader, diff_index);
	int ret = read_memory_segments(&query);
	if (ret < 0 || profile->measure != MEASURE_MEMORY)
		return ret;
	ret = read_table_summary(reader, diff_index, SCHEMA_MEMORY, "has_memory",
				 &source->has_memory);
	if (ret < 0)
		return ret;
	cleanup(buffer_free) struct buffer sql = {}, reply = {};
	append_not_pushed_query(SCHEMA_MEMORY, buffer_get_text(&query.filter->host_condition),
				&sql);
	ret = reader_select_rows(reader, diff_index, &sql, &reply);
	if (reply.size)
		source->memory.no_stacks_reason = NOT_PUSHED_REASON;
	return ret;
}

int reader_read_header(struct fleet_reader *reader, uint32_t diff_index, const char *url)
{
	int ret = filter_build_host_condition(reader->client, &reader->specs->entries[diff_index],
					      &reader->filters[diff_index], reader->err);
	if (ret == 0)
		ret = read_source_summary(reader, diff_index, url);
	if (ret == 0 && reader->decode.format >= 2)
		ret = read_memory_header(reader, diff_index);
	if (ret < 0 || !reader_selects_waits(reader, diff_index))
		return ret;
	ret = read_table_summary(reader, diff_index, SCHEMA_WAITS, "has_waits",
				 &reader->decode.profile->sources[diff_index].has_waits);
	return ret < 0 ? ret : read_no_waits_reasons(reader, diff_index);
}
