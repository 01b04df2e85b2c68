#include "libpp/fleet/upload_memory.h"

#include "libpp/fleet/encode_memory.h"
#include "libpp/fleet/upload_digests.h"
#include "libpp/query/scan.h"
#include "libpp/query/stored_memory.h"
#include "libutil/error.h"

#define OVERLAP_REASON                                                                             \
	"a command was recorded partly during a whole-machine recording, so its memory was not "   \
	"pushed"

struct memory_upload {
	struct upload *upload;
	const struct upload_request *request;
	struct stored_memory stored;
	struct memory_hit_list hits;
	struct encode_memory_row row; /* holds the columns that all rows of the segment share */
	struct remote_digests digests;
};

static void free_memory_upload(struct memory_upload *state)
{
	stored_memory_free(&state->stored);
	array_free(&state->hits.entries);
	upload_free_digests(&state->digests);
}

/* Add @hit of the segment's task @task_index. Returns false when out of memory. */
static bool add_hit(struct memory_upload *state, uint32_t task_index, struct memory_hit hit)
{
	const struct segment_info *info = &state->request->segment->info;
	long task = segment_reader_add_task(&state->stored.reader, task_index);
	hit.task = task;
	int64_t second = MIN(MAX(hit.time_ms, info->start_ms), info->end_ms) / 1000;
	hit.minute = MIN(encode_get_minute(info, second), encode_get_last_minute(info));
	return task >= 0 && array_push(&state->hits.entries, hit);
}

static bool add_byte_row(struct memory_upload *state, const struct stored_byte_row *stored)
{
	const struct segment *segment = state->request->segment;
	const struct sample_row *row = &stored->row;
	const struct memory_hit hit = {
		.kind = memory_get_event_role(&segment->run.events[row->event]),
		.time_ms = (uint64_t)row->second * 1000,
		.stack = stored->stack,
		.is_truncated = row->is_truncated,
		.acquired_second = memory_round_acquisition_time(
			(uint64_t)row->second - row->age_seconds, segment->info.start_ms / 1000,
			encode_get_step(&segment->info)),
		.bytes = row->value,
		.sample_count = row->sample_count,
	};
	return hit.kind == MEMORY_ROLE_NONE || add_hit(state, row->task, hit);
}

static bool add_usage_and_byte_rows(struct memory_upload *state)
{
	array_for_each(record, &state->stored.usage) {
		const struct memory_hit hit = { .kind = SCHEMA_MEMORY_USAGE,
						.time_ms = (uint64_t)record->second * 1000,
						.sequence = record - state->stored.usage.items,
						.sizes = record->sizes };
		if (!add_hit(state, record->task, hit))
			return false;
	}
	array_for_each(row, &state->stored.rows)
		if (!add_byte_row(state, row))
			return false;
	return true;
}

/*
 * The usage and the releases of a process cannot be divided between two recordings, so a segment
 * that is omitted in part keeps only its OOM kills. Returns false when out of memory.
 */
static bool collect_hits(struct memory_upload *state)
{
	const struct segment *segment = state->request->segment;
	const struct coverage *omitted = state->request->omitted;
	array_for_each(kill, &segment->oom_kills) {
		const struct memory_hit hit = { .kind = SCHEMA_MEMORY_OOM_KILL,
						.time_ms = kill->time_ms,
						.sizes = kill->sizes,
						.limit_cgroup = kill->limit_cgroup,
						.bytes = kill->limit_bytes };
		if (coverage_get_extent(omitted, kill->time_ms, kill->time_ms) == COVERAGE_NONE &&
		    !add_hit(state, kill->task, hit))
			return false;
	}
	struct encode_memory_row *row = &state->row;
	if (segment->run.has_memory && coverage_get_extent(omitted, segment->info.start_ms,
							   segment->info.end_ms) != COVERAGE_NONE) {
		row->no_memory_reason = OVERLAP_REASON;
		return true;
	}
	row->has_memory = segment->run.has_memory;
	row->has_usage = state->stored.usage.count;
	row->no_memory_reason = segment->run.no_memory_reason;
	for (uint32_t i = 0; i < segment->run.event_count; i++)
		row->roles |= 1U << memory_get_event_role(&segment->run.events[i]);
	row->roles &= ~(1U << MEMORY_ROLE_NONE);
	return add_usage_and_byte_rows(state);
}

static int send_changed_rows(struct memory_upload *state, struct error *err)
{
	const struct upload_request *request = state->request;
	const struct segment_info *info = &request->segment->info;
	struct encode_memory_row *row = &state->row;
	autofree bool *is_leaf = calloc(row->stacks->tree->nodes.count, sizeof(*is_leaf));
	if (!is_leaf)
		return error_no_memory(err);
	encode_merge_memory_hits(&state->hits);
	const struct memory_hit *hits = state->hits.entries.items;
	int64_t last_minute = encode_get_last_minute(info);
	size_t start = 0;
	for (int64_t minute = encode_get_minute(info, info->start_ms / 1000); minute <= last_minute;
	     minute += encode_get_step(info)) {
		size_t end = bisect(i, state->hits.entries.count, hits[i].minute <= minute);
		row->header = (struct encode_row_header){ request->segment, request->sender, minute,
							  .is_last = minute == last_minute };
		row->hits = start < end ? &hits[start] : nullptr;
		row->hit_count = end - start;
		start = end;
		uint64_t digest;
		if (!encode_compute_memory_digest(row, &digest))
			return error_no_memory(err);
		if (!upload_needs_row(&state->digests, request, digest, &row->header))
			continue;
		encode_memory_row(row, digest, &state->upload->rows);
		for (size_t i = 0; i < row->hit_count; i++)
			is_leaf[row->hits[i].stack] = true;
	}
	int ret = upload_send_stacks(state->upload, row->stacks, is_leaf, err);
	return ret < 0 ? ret : upload_flush_if_full(state->upload, SCHEMA_MEMORY, err);
}

int upload_memory(struct upload *upload, const struct upload_request *request, struct error *err)
{
	struct segment *segment = request->segment;
	cleanup(profile_destroy_p) struct profile *profile = upload_create_profile(upload, segment);
	if (!profile)
		return error_no_memory(err);
	profile->measure = MEASURE_MEMORY;
	const struct spec spec = { .since = INT64_MIN, .until = INT64_MAX };
	const struct load_options options = { .symbols = *upload->symbols,
					      .needs = UPLOAD_NEEDS | NEED_TGID };
	cleanup(free_memory_upload) struct memory_upload state = { upload, .request = request };
	scan_init(&state.stored.scan, profile, &spec, 0, &options);
	state.stored.scan.batch.populator = upload->populator;
	int ret = stored_memory_read(&state.stored, segment, err);
	if (ret < 0 ||
	    (request->resume && request->resume->version >= encode_get_row_version(segment)))
		return ret;
	ret = upload_read_digests(upload, SCHEMA_MEMORY, request, &state.digests, err);
	if (ret < 0)
		return ret;

	cleanup(encode_stacks_free) struct encode_stacks stacks = {
		profile, &stored_memory_get_stacks(&state.stored)->stacks,
		.has_hidden_frames = true, .format = upload->schema.format
	};
	state.row.stacks = &stacks;
	if (!collect_hits(&state) || !encode_compute_ids(&stacks) ||
	    (request->sender->has_user_names && !upload_resolve_user_names(upload, profile)) ||
	    (state.row.has_memory && !upload_count_segment(upload, segment)))
		return error_no_memory(err);
	return send_changed_rows(&state, err);
}
