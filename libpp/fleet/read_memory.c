#include "libpp/fleet/read_memory.h"

#include <inttypes.h>

#include "libutil/error.h"

#define FROM_HITS " FROM memory FINAL ARRAY JOIN hits WHERE "
#define PROCESS_HASH "cityHash64(source, hits.tgid)"

typedef int decode_reply_fn(struct reply_decoder *decode, const struct buffer *reply,
			    struct decoded_memory *memory, struct error *err);

/* Run @sql with the filter's external tables, and pass the reply to @decode_reply. */
static int run_query(const struct memory_query *query, struct buffer *sql,
		     decode_reply_fn *decode_reply)
{
	const struct filter *filter = query->filter;
	cleanup(buffer_free) struct buffer reply = {};
	int ret = client_select(query->client, buffer_get_text(sql), filter->sets,
				filter->set_count, &reply, query->err);
	return ret < 0 ? ret : decode_reply(query->decode, &reply, query->memory, query->err);
}

/*
 * A segment has a usage record only when a process's usage changes, so its rows before the time
 * range are needed too. The sources and the times let the server use its primary index.
 */
static void build_memory_condition(const struct decoded_memory *memory, struct filter *filter)
{
	struct client_set sources = { "sources", "UInt64", {} },
			  keys = { "segments", "UInt64", {} };
	int64_t since = UINT32_MAX, until = 0;
	array_for_each(segment, &memory->segments) {
		buffer_add_u64(&sources.rows, segment->source);
		buffer_add_u64(&keys.rows, segment->key);
		int64_t step = roundup((int64_t)segment->resolution_seconds, SCHEMA_MINUTE_SECONDS);
		since = MIN(since,
			    times_round_down(decode_get_segment_start_ms(segment) / 1000, step));
		until = MAX(until, segment->until);
	}
	filter->sets[filter->set_count++] = sources;
	filter->sets[filter->set_count++] = keys;
	filter->host_set_count = filter->set_count;
	buffer_printf(&filter->memory_condition,
		      "source IN sources AND segment IN segments AND minute >= toDateTime(%" PRId64
		      ") AND minute <= toDateTime(%" PRId64 ")",
		      since, until);
}

int read_memory_segments(const struct memory_query *query)
{
	cleanup(buffer_free) struct buffer sql = {};
	bool is_memory = query->decode->profile->measure == MEASURE_MEMORY;
	/* FINAL is not needed to find kills: a superseded row can only add a segment without hits.
	 */
	buffer_printf(&sql,
		      "SELECT " DECODE_SEGMENT_COLUMNS
		      " FROM memory %s WHERE %s%s GROUP BY source, segment",
		      is_memory ? "FINAL" : "", buffer_get_text(&query->filter->host_condition),
		      is_memory ? "" : " AND oom_kills > 0");
	int ret = run_query(query, &sql, decode_memory_segments);
	if (ret < 0 || !query->memory->segments.count)
		return ret;
	build_memory_condition(query->memory, query->filter);
	return query->filter->memory_condition.failed ? error_no_memory(query->err) : 0;
}

static int read_oom_kills(const struct memory_query *query, const char *keys)
{
	cleanup(buffer_free) struct buffer sql = {};
	buffer_printf(&sql,
		      "SELECT %s, toUInt8(1), " DECODE_OOM_KILL_COLUMNS FROM_HITS
		      "hits.kind = %d AND %s AND %s ORDER BY hits.time_ms",
		      keys, SCHEMA_MEMORY_OOM_KILL,
		      buffer_get_text(&query->filter->memory_condition),
		      buffer_get_text(&query->filter->sample_condition));
	return run_query(query, &sql, decode_oom_kills);
}

/* This includes the records that a selected process has under other names, which end its usage. */
static int read_usage(const struct memory_query *query, const char *keys)
{
	struct filter *filter = query->filter;
	const char *row_condition = buffer_get_text(&filter->memory_condition);
	/* Empty, or terms that each start with AND. */
	const char *task_terms =
		buffer_get_text(&filter->sample_condition) + filter->host_condition.size;
	cleanup(buffer_free) struct buffer sql = {};
	buffer_printf(&sql,
		      "SELECT %s, toUInt8(1%s) AS is_selected, " DECODE_USAGE_COLUMNS FROM_HITS
		      "%s AND hits.kind = %d",
		      keys, task_terms, row_condition, SCHEMA_MEMORY_USAGE);
	if (*task_terms)
		buffer_printf(&sql,
			      " AND " PROCESS_HASH
			      " GLOBAL IN (SELECT DISTINCT " PROCESS_HASH FROM_HITS "%s%s)",
			      row_condition, task_terms);
	buffer_printf(&sql, " GROUP BY %s, is_selected ORDER BY %s", keys, keys);
	return run_query(query, &sql, decode_memory_usage);
}

/*
 * Return whether a process in @memory called exec on its own executable, so that only the times of
 * its hits distinguish it from its successor. Also returns true when out of memory.
 */
static bool has_exec_of_same_executable(const struct decoded_memory *memory)
{
	cleanup(map_free) struct map ended_processes = {};
	array_for_each(segment, &memory->segments) {
		array_for_each(usage, &segment->usage) {
			const struct decode_process *process = &usage->process;
			uint64_t key = map_mix_hash(
				map_mix_hash(segment->source, process->tgid),
				map_mix_hash(process->start_ms, (uintptr_t)process->executable));
			bool is_zero = !memory_sizes_get_usage(&usage->sizes) &&
				       !usage->sizes.shared_bytes;
			if (is_zero ? !map_put(&ended_processes, key, 1)
				    : map_get(&ended_processes, key) != 0)
				return true;
		}
	}
	return false;
}

/*
 * Append the acquisition time of a hit. If the report needs no times, one in the hit's own segment
 * and in the time range becomes 0, so that the server sums over the minutes. With `label:`, the
 * selected minutes of a segment are not known in advance.
 */
static void append_acquisition_time(const struct memory_query *query, struct buffer *sql)
{
	if ((query->decode->options->needs & NEED_TIMES) || spec_has_tag(query->spec, TAG_LABEL) ||
	    has_exec_of_same_executable(query->memory)) {
		buffer_printf(sql, "hits.acquired");
		return;
	}
	buffer_printf(sql,
		      "toUInt32(if(hits.acquired >= intDiv(segment, %lld) AND hits.acquired >= "
		      "intDiv(%" PRId64 ", step) * step, 0, hits.acquired))",
		      1000LL << SCHEMA_SEGMENT_ID_BITS,
		      MIN(MAX(query->spec->since, 0), UINT32_MAX));
}

static int read_bytes(const struct memory_query *query, const char *keys)
{
	enum memory_metric metric = query->decode->profile->memory_metric;
	const enum memory_role roles[] = { memory_metric_get_acquired_role(metric),
					   memory_metric_get_released_role(metric) };
	cleanup(buffer_free) struct buffer sql = {};
	buffer_printf(&sql, "SELECT %s, toUInt8(1), hits.stack, hits.truncated, ", keys);
	append_acquisition_time(query, &sql);
	buffer_printf(&sql, " AS acquisition_time, max(hits.time_ms)");
	for (size_t i = 0; i < ARRAY_SIZE(roles); i++)
		buffer_printf(
			&sql,
			", sumIf(hits.bytes, hits.kind = %d), sumIf(hits.count, hits.kind = %d)",
			roles[i], roles[i]);
	/* Sort the rows, because the subtraction of unmatched releases depends on their order. */
	buffer_printf(&sql,
		      FROM_HITS "hits.kind IN (%d, %d) AND %s GROUP BY %s, hits.stack, "
				"hits.truncated, acquisition_time "
				"ORDER BY %s, hits.stack, hits.truncated, acquisition_time",
		      roles[0], roles[1], buffer_get_text(&query->filter->sample_condition), keys,
		      keys);
	return run_query(query, &sql, decode_memory_bytes);
}

int read_memory_hits(const struct memory_query *query)
{
	cleanup(buffer_free) struct buffer columns = {};
	decode_append_process_columns(query->decode, &columns);
	const char *keys = buffer_get_text(&columns);
	int ret = columns.failed ? error_no_memory(query->err) : read_oom_kills(query, keys);
	if (ret < 0 || query->decode->profile->measure != MEASURE_MEMORY)
		return ret;
	ret = read_usage(query, keys);
	return ret < 0 || query->decode->options->usage_only ? ret : read_bytes(query, keys);
}
