#include "libpp/fleet/upload_waits.h"

#include "libpp/fleet/encode_waits.h"
#include "libpp/fleet/upload_digests.h"
#include "libpp/query/scan.h"
#include "libutil/error.h"

#define PARTIAL_BUCKET_REASON                                                                      \
	"a command was rolled up before it was pushed, and a whole-machine recording has an "      \
	"unknown part of its waits"

struct wait_upload {
	struct upload *upload;
	const struct upload_request *request;
	struct error *err;
	struct resolved_wait_list waits;
	struct map partial_minutes; /* the set of minutes with a partly omitted time bucket */
	struct remote_digests digests;
};

static void free_wait_upload(struct wait_upload *state)
{
	array_free(&state->waits.entries);
	map_free(&state->partial_minutes);
	upload_free_digests(&state->digests);
}

/* Scan the time ranges of the segment that are not omitted. @spec is that of @scan. */
static int scan_time_ranges(struct wait_upload *state, struct scan *scan, struct spec *spec)
{
	struct segment *segment = state->request->segment;
	const struct segment_info *info = &segment->info;
	int64_t width = MAX(info->bucket_seconds, 1);
	bool has_range = false;
	spec->since = INT64_MIN;
	for (int64_t second = times_round_down(info->start_ms / 1000, width);
	     second * 1000 < MAX(info->end_ms, info->start_ms + 1); second += width) {
		enum coverage_extent extent =
			coverage_get_bucket_extent(state->request->omitted, info, second);
		if (extent == COVERAGE_NONE) {
			has_range = true;
			continue;
		}
		if (extent == COVERAGE_PARTIAL &&
		    !map_put(&state->partial_minutes, encode_get_minute(info, second), 1))
			return error_no_memory(state->err);
		spec->until = second;
		int ret = has_range ? scan_segment(scan, segment, state->err) : 0;
		if (ret < 0)
			return ret;
		spec->since = second + width;
		has_range = false;
	}
	spec->until = INT64_MAX;
	int ret = has_range ? scan_segment(scan, segment, state->err) : 0;
	return ret < 0 ? ret : symbolization_batch_resolve(&scan->batch, state->err);
}

/* Append @row to the upload's rows, unless the server has it. Returns false when out of memory. */
static bool add_changed_row(struct wait_upload *state, struct encode_wait_row *row, bool *is_leaf)
{
	uint64_t digest;
	if (!encode_compute_wait_digest(row, &digest))
		return false;
	if (!upload_needs_row(&state->digests, state->request, digest, &row->header))
		return true;
	encode_wait_row(row, digest, &state->upload->rows);
	for (size_t i = 0; i < row->wait_count; i++)
		is_leaf[row->waits[i].stack] = is_leaf[row->waits[i].waker_stack] = true;
	return true;
}

static const char *get_no_waits_reason(const struct wait_upload *state, int64_t minute)
{
	const struct run_info *run = &state->request->segment->run;
	if (!run->has_waits)
		return run->no_waits_reason ?: "";
	return map_get(&state->partial_minutes, minute) ? PARTIAL_BUCKET_REASON : NULL;
}

static int send_changed_rows(struct wait_upload *state, const struct encode_stacks *stacks)
{
	const struct upload_request *request = state->request;
	const struct segment_info *info = &request->segment->info;
	int64_t first_minute = encode_get_minute(info, info->start_ms / 1000);
	int64_t last_minute = encode_get_last_minute(info);
	array_for_each(wait, &state->waits.entries)
		wait->time = MIN(MAX(wait->time, first_minute), last_minute);
	encode_merge_waits(&state->waits);

	autofree bool *is_leaf = calloc(stacks->tree->nodes.count, sizeof(*is_leaf));
	if (!is_leaf)
		return error_no_memory(state->err);
	const struct resolved_wait *waits = state->waits.entries.items;
	size_t start = 0;
	for (int64_t minute = first_minute; minute <= last_minute;
	     minute += encode_get_step(info)) {
		size_t end = bisect(i, state->waits.entries.count, waits[i].time <= minute);
		struct encode_wait_row row = {
			.header = { request->segment, request->sender, minute,
				    .is_last = minute == last_minute },
			.stacks = stacks,
			.waits = start < end ? &waits[start] : NULL,
			.wait_count = end - start,
			.no_waits_reason = get_no_waits_reason(state, minute),
		};
		if (!add_changed_row(state, &row, is_leaf))
			return error_no_memory(state->err);
		start = end;
	}
	int ret = upload_send_stacks(state->upload, stacks, is_leaf, state->err);
	return ret < 0 ? ret : upload_flush_if_full(state->upload, SCHEMA_WAITS, state->err);
}

int upload_waits(struct upload *upload, const struct upload_request *request, struct error *err)
{
	struct segment *segment = request->segment;
	cleanup(free_wait_upload) struct wait_upload state = { upload, request, .err = err };
	cleanup(profile_destroy_p) struct profile *profile = upload_create_profile(upload, segment);
	if (!profile)
		return error_no_memory(err);
	profile->measure = MEASURE_WAKERS;
	struct spec spec = {};
	const struct load_options options = { .symbols = *upload->symbols, .needs = UPLOAD_NEEDS };
	cleanup(scan_free) struct scan scan;
	scan_init(&scan, profile, &spec, 0, &options);
	scan.batch.populator = upload->populator;
	scan.batch.unclassified_waits = &state.waits;
	int ret = segment->run.has_waits ? scan_time_ranges(&state, &scan, &spec) : 0;
	if (ret < 0 ||
	    (request->resume && request->resume->version >= encode_get_row_version(segment)))
		return ret;
	ret = upload_read_digests(upload, SCHEMA_WAITS, request, &state.digests, err);
	if (ret < 0)
		return ret;

	const struct wait_loader *loader = scan.batch.wait_loader;
	cleanup(encode_stacks_free) struct encode_stacks stacks = {
		profile, loader ? wait_loader_get_stacks(loader) : &profile->stacks,
		.has_hidden_frames = true, .format = upload->schema.format
	};
	if (!encode_compute_ids(&stacks) ||
	    (request->sender->has_user_names && !upload_resolve_user_names(upload, profile)) ||
	    (segment->run.has_waits && !upload_count_segment(upload, segment)))
		return error_no_memory(err);
	return send_changed_rows(&state, &stacks);
}
