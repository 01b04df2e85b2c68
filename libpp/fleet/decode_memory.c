#include "libpp/fleet/decode_memory.h"

#include "libpp/fleet/coverage.h"
#include "libpp/fleet/wire.h"

#define USAGE_COLUMN_COUNT 5

void decode_free_memory(struct decoded_memory *memory)
{
	array_for_each(segment, &memory->segments) {
		array_free(&segment->usage);
		array_free(&segment->oom_kills);
		array_free(&segment->bytes);
	}
	array_free(&memory->segments);
	map_free(&memory->numbers_by_key);
}

/* Read a Unix time in ms. One that `minute` cannot represent is clamped. */
static int64_t read_time_ms(struct cursor *cursor)
{
	int64_t time_ms = cursor_read_u64(cursor);
	return MIN(MAX(time_ms, 0), UINT32_MAX * 1000LL);
}

static struct decode_segment read_segment(struct cursor *cursor, struct pool *strings)
{
	struct decode_segment segment = { .source = cursor_read_u64(cursor) };
	segment.key = cursor_read_u64(cursor);
	segment.host = wire_read_string(cursor, strings);
	segment.no_memory_reason = wire_read_string(cursor, strings);
	uint8_t scope = cursor_read_u8(cursor);
	segment.scope = MIN(scope, SCOPE_CGROUP);
	segment.since = cursor_read_u32(cursor);
	segment.until = cursor_read_u64(cursor) & UINT32_MAX;
	segment.end_ms = read_time_ms(cursor);
	segment.tracking_since_ms = read_time_ms(cursor);
	segment.boot_ms = read_time_ms(cursor);
	segment.resolution_seconds = cursor_read_u32(cursor) ?: 1;
	segment.roles = cursor_read_u8(cursor);
	segment.has_memory = cursor_read_u8(cursor);
	segment.has_usage = cursor_read_u8(cursor);
	return segment;
}

static int compare_sources(const void *left, const void *right)
{
	const struct decode_segment *a = left, *b = right;
	return COMPARE(a->scope, b->scope) ?: COMPARE(a->source, b->source) ?: COMPARE(a->key, b->key);
}

static int compare_hosts(const void *left, const void *right)
{
	const struct decode_segment *a = left, *b = right;
	return strcmp(a->host, b->host) ?: COMPARE(a->scope, b->scope) ?:
	       COMPARE(a->source_start_ms, b->source_start_ms) ?: compare_sources(a, b);
}

/*
 * A reboot starts a new source, whose first segment must end the processes of the old one. Sources
 * that overlap in time are different machines with one name.
 */
static bool continues_recording(const struct decode_segment *previous,
				const struct decode_segment *segment)
{
	return previous->host == segment->host && previous->scope == segment->scope &&
	       (previous->source == segment->source ||
		previous->end_ms <= decode_get_segment_start_ms(segment) + COVERAGE_GAP_MAX_MS);
}

/* Returns false when out of memory. */
static bool sort_segments(struct decoded_memory *memory)
{
	struct decode_segment *segments = memory->segments.items;
	array_sort(&memory->segments, compare_sources);
	for (size_t i = 0, first = 0; i < memory->segments.count; i++) {
		if (segments[i].source != segments[first].source ||
		    segments[i].scope != segments[first].scope)
			first = i;
		segments[i].source_start_ms = decode_get_segment_start_ms(&segments[first]);
	}
	array_sort(&memory->segments, compare_hosts);
	for (size_t i = 0; i < memory->segments.count; i++) {
		segments[i].starts_recording =
			!i || !continues_recording(&segments[i - 1], &segments[i]);
		if (!map_put(&memory->numbers_by_key,
			     map_mix_hash(segments[i].source, segments[i].key), i + 1))
			return false;
	}
	return true;
}

int decode_memory_segments(struct reply_decoder *decode, const struct buffer *reply,
			   struct decoded_memory *memory, struct error *err)
{
	struct cursor cursor = cursor_create(reply->data, reply->size);
	while (cursor_get_remaining(&cursor))
		if (!array_push(&memory->segments,
				read_segment(&cursor, &decode->profile->strings)))
			return error_no_memory(err);
	return sort_segments(memory) ? wire_check_reply(&cursor, err) : error_no_memory(err);
}

bool decode_ends_with_malloc_samples(const struct decoded_memory *memory)
{
	const struct decode_segment *segments = memory->segments.items;
	size_t count = memory->segments.count;
	for (size_t i = 0; i < count; i++)
		if ((i + 1 == count || segments[i + 1].starts_recording) &&
		    !(segments[i].roles & 1U << MEMORY_ROLE_ALLOCATED))
			return false;
	return count;
}

void decode_append_process_columns(const struct reply_decoder *decode, struct buffer *sql)
{
	buffer_printf(sql, "source, segment, hits.tgid, hits.start_ms, hits.script, ");
	decode_append_task_columns(decode, sql);
}

/* The columns with which a row starts. */
struct process_columns {
	struct decode_segment *segment; /* NULL if it is not listed */
	struct decode_process process;
	const struct profile_task *task;
};

/* Returns false when out of memory. */
static bool read_process_columns(struct reply_decoder *decode, struct cursor *cursor,
				 struct decoded_memory *memory, struct process_columns *columns)
{
	uint64_t source = cursor_read_u64(cursor), key = cursor_read_u64(cursor);
	uint64_t number = map_get(&memory->numbers_by_key, map_mix_hash(source, key));
	columns->segment = number ? &memory->segments.items[number - 1] : nullptr;
	struct decode_process *process = &columns->process;
	process->tgid = cursor_read_u32(cursor);
	process->start_ms = read_time_ms(cursor);
	process->script = wire_read_string(cursor, &decode->profile->strings);
	columns->task = decode_read_task(decode, cursor);
	if (!columns->task)
		return false;
	process->executable = columns->task->application->info.path;
	process->task = cursor_read_u8(cursor) ? columns->task->id : PROFILE_ALL;
	return true;
}

static int compare_usage(const void *left, const void *right)
{
	const struct decode_usage *a = left, *b = right;
	return COMPARE(a->sequence, b->sequence);
}

int decode_memory_usage(struct reply_decoder *decode, const struct buffer *reply,
			struct decoded_memory *memory, struct error *err)
{
	struct cursor cursor = cursor_create(reply->data, reply->size);
	while (cursor_get_remaining(&cursor)) {
		struct process_columns columns;
		if (!read_process_columns(decode, &cursor, memory, &columns))
			return error_no_memory(err);
		struct cursor arrays[USAGE_COLUMN_COUNT];
		for (size_t i = 0; i < USAGE_COLUMN_COUNT; i++)
			arrays[i] = wire_read_u64_array(&cursor);
		while (columns.segment && cursor_get_remaining(&arrays[0])) {
			const struct decode_usage usage = {
				columns.process,
				read_time_ms(&arrays[0]) / 1000,
				cursor_read_u64(&arrays[1]),
				{ cursor_read_u64(&arrays[2]), cursor_read_u64(&arrays[3]),
				  cursor_read_u64(&arrays[4]) },
			};
			if (!array_push(&columns.segment->usage, usage))
				return error_no_memory(err);
		}
	}
	array_for_each(segment, &memory->segments)
		array_sort(&segment->usage, compare_usage);
	return wire_check_reply(&cursor, err);
}

int decode_oom_kills(struct reply_decoder *decode, const struct buffer *reply,
		     struct decoded_memory *memory, struct error *err)
{
	struct pool *strings = &decode->profile->strings;
	struct cursor cursor = cursor_create(reply->data, reply->size);
	while (cursor_get_remaining(&cursor)) {
		struct process_columns columns;
		if (!read_process_columns(decode, &cursor, memory, &columns))
			return error_no_memory(err);
		struct decode_oom_kill item = { columns.process,
						{ .comm = columns.task->comm,
						  .tgid = columns.process.tgid } };
		struct oom_kill *kill = &item.kill.kill;
		kill->task = columns.task->id;
		kill->time_ms = read_time_ms(&cursor);
		kill->sizes.anon_bytes = cursor_read_u64(&cursor);
		kill->sizes.shared_bytes = cursor_read_u64(&cursor);
		kill->sizes.swap_bytes = cursor_read_u64(&cursor);
		kill->limit_cgroup = wire_read_string(&cursor, strings);
		kill->limit_bytes = cursor_read_u64(&cursor);
		item.kill.service = wire_read_string(&cursor, strings);
		if (columns.segment && !array_push(&columns.segment->oom_kills, item))
			return error_no_memory(err);
	}
	return wire_check_reply(&cursor, err);
}

int decode_memory_bytes(struct reply_decoder *decode, const struct buffer *reply,
			struct decoded_memory *memory, struct error *err)
{
	struct cursor cursor = cursor_create(reply->data, reply->size);
	while (cursor_get_remaining(&cursor)) {
		struct process_columns columns;
		if (!read_process_columns(decode, &cursor, memory, &columns))
			return error_no_memory(err);
		struct decode_bytes item = { columns.process,
					     .stack_id = cursor_read_u64(&cursor) };
		item.is_truncated = cursor_read_u8(&cursor);
		item.acquired_second = cursor_read_u32(&cursor);
		item.last_second = read_time_ms(&cursor) / 1000;
		for (size_t i = 0; i < ARRAY_SIZE(item.bytes); i++) {
			item.bytes[i] = cursor_read_u64(&cursor);
			item.sample_counts[i] = cursor_read_u64(&cursor);
		}
		if (columns.segment && item.process.task != PROFILE_ALL &&
		    !array_push(&columns.segment->bytes, item))
			return error_no_memory(err);
	}
	return wire_check_reply(&cursor, err);
}
