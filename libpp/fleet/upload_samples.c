#include "libpp/fleet/upload_samples.h"

#include "libpp/query/scan.h"
#include "libutil/error.h"

struct row_context {
	struct segment *segment;
	struct profile *profile;
	const struct coverage *omitted;
};

static enum coverage_extent get_omitted_extent(const struct row_context *context, int64_t second)
{
	return coverage_get_bucket_extent(context->omitted, &context->segment->info, second);
}

/* The key of a row that is not sent has one of these flags, and the row's minute. */
#define OMITTED_ROW_FLAG (1LL << 61)
#define UNSENT_ROW_FLAG (1LL << 62)

static long get_row_key(const struct sample_row *row, void *argument)
{
	const struct row_context *context = argument;
	int64_t minute = profile_get_bucket_start(context->profile, row->second);
	enum coverage_extent extent = get_omitted_extent(context, row->second);
	if (extent == COVERAGE_NONE)
		return encode_row_key(context->segment, row, minute);
	return MAX(minute, 0) | (extent == COVERAGE_COMPLETE ? OMITTED_ROW_FLAG : UNSENT_ROW_FLAG);
}

/*
 * A rolled-up bucket does not record which of its samples are in the omitted time. Sending a partly
 * omitted bucket would count some of them twice, so its samples are only counted. Returns
 * false when out of memory.
 */
static bool remove_omitted_samples(struct upload *upload, const struct row_context *context)
{
	array_for_each(loss, &context->segment->losses)
		if (get_omitted_extent(context, loss->second) == COVERAGE_COMPLETE)
			loss->count = 0;
	array_for_each(sample, &context->profile->samples) {
		if (sample->time & UNSENT_ROW_FLAG) {
			struct segment_loss loss = { sample->time & ~UNSENT_ROW_FLAG,
						     ENCODE_LOSS_UNSENT, sample->count };
			if (!array_push(&context->segment->losses, loss))
				return false;
			upload->stats.unsent_count += sample->count;
		}
		if (sample->time & (OMITTED_ROW_FLAG | UNSENT_ROW_FLAG))
			sample->count = 0;
	}
	return true;
}

/* Replace the samples of the profile with those of the segment from @since on. */
static int read_segment(struct upload *upload, struct row_context *context, int64_t since,
			struct error *err)
{
	struct segment *segment = context->segment;
	struct profile *profile = context->profile;
	const struct spec spec = { .since = since, .until = INT64_MAX };
	const struct load_options options = { .symbols = *upload->symbols, .needs = UPLOAD_NEEDS };
	for (;;) {
		profile_clear(profile);
		cleanup(scan_free) struct scan scan;
		scan_init(&scan, profile, &spec, 0, &options);
		scan.batch.populator = upload->populator;
		scan.assign_row_id = get_row_key;
		scan.context = context;
		int ret = scan_segment(&scan, segment, err);
		if (ret == 0)
			return symbolization_batch_resolve(&scan.batch, err);
		if (ret != SCAN_RESTART)
			return ret;
	}
}

static int send_profile(struct upload *upload, const struct upload_request *request,
			struct profile *profile, int64_t since, struct error *err)
{
	cleanup(encode_stacks_free) struct encode_stacks stacks = { profile, &profile->stacks,
								    .format =
									    upload->schema.format };
	autofree bool *is_leaf = calloc(profile->stacks.nodes.count, sizeof(*is_leaf));
	if (!is_leaf || !encode_compute_ids(&stacks) ||
	    (request->sender->has_user_names && !upload_resolve_user_names(upload, profile)))
		return error_no_memory(err);
	array_for_each(sample, &profile->samples)
		is_leaf[sample->node] |= sample->count > 0;
	int ret = upload_send_stacks(upload, &stacks, is_leaf, err);
	if (ret < 0)
		return ret;
	encode_minutes(profile, &stacks, request->segment, request->sender, since, &upload->rows);
	return upload_flush_if_full(upload, SCHEMA_MINUTES, err);
}

int upload_samples(struct upload *upload, const struct upload_request *request, struct error *err)
{
	struct segment *segment = request->segment;
	const struct upload_resume *resume = request->resume;
	cleanup(profile_destroy_p) struct profile *profile = upload_create_profile(upload, segment);
	if (!profile)
		return error_no_memory(err);

	int64_t since = resume ? resume->minute : INT64_MIN;
	struct row_context context = { segment, profile, request->omitted };
	int ret = read_segment(upload, &context, since, err);
	/*
	 * Reread the entire segment if a commit added samples to an earlier minute, or if the
	 * previous push lacked stacks because of damage.
	 */
	if (ret == 0 && resume &&
	    (resume->samples_before + profile->sources[0].total != segment->info.sample_count ||
	     resume->version + 1 == encode_get_version(&segment->info))) {
		ret = read_segment(upload, &context, INT64_MIN, err);
		/* The server's rows may predate the damage, so do not overwrite them. */
		if (ret == 0 && segment->damaged_block_count)
			ret = read_segment(upload, &context, since, err);
		else
			since = INT64_MIN;
	}
	if (ret < 0 || (resume && resume->version >= encode_get_row_version(segment)))
		return ret;
	if (!remove_omitted_samples(upload, &context) || !upload_count_segment(upload, segment))
		return error_no_memory(err);
	return send_profile(upload, request, profile, since, err);
}
