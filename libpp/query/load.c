#include "libpp/query/load.h"

#include "libdb/maintenance/check.h"
#include "libpp/model/times.h"
#include "libpp/query/diagnose.h"
#include "libpp/query/my_code.h"
#include "libpp/query/scan.h"
#include "libpp/query/scan_memory.h"
#include "libutil/error.h"

#define TEXT_BUCKET_COUNT_MAX 60
#define CHART_BUCKET_COUNT_MAX 300

/* The inputs of each specification. They stay open because the profile uses their symbol tables. */
struct store_backend {
	struct profile_backend base;
	struct load_inputs inputs[2];
};

static void destroy_store_backend(struct profile_backend *base)
{
	static_assert(offsetof(struct store_backend, base) == 0);
	struct store_backend *backend = (struct store_backend *)base;
	load_inputs_free(&backend->inputs[0]);
	load_inputs_free(&backend->inputs[1]);
	free(backend);
}

static uint32_t choose_bucket_seconds(int64_t duration, uint32_t bucket_count_max)
{
	static const uint32_t widths[] = { 1,	2,   5,	   10,	 15,   30,    60,    120,  300,
					   600, 900, 1800, 3600, 7200, 10800, 21600, 43200 };
	for (size_t i = 0; i < ARRAY_SIZE(widths); i++)
		if (duration <= (int64_t)widths[i] * bucket_count_max)
			return widths[i];
	return MIN(howmany(duration, 86400LL * bucket_count_max), 3650) * 86400;
}

void load_choose_time_buckets(struct profile *profile, const struct load_options *options,
			      int64_t start, int64_t end, int64_t recorded_seconds,
			      uint32_t resolution)
{
	if (start > end)
		start = end = 0;
	/* A chart collapses unrecorded gaps, so they do not count towards the bucket width. */
	bool is_for_chart = options->needs & NEED_CHART_TIMES;
	int64_t duration = is_for_chart ? MIN(recorded_seconds, end - start) : end - start;
	uint32_t bucket_count_max = options->bucket_count_max;
	if (!bucket_count_max)
		bucket_count_max = is_for_chart ? CHART_BUCKET_COUNT_MAX : TEXT_BUCKET_COUNT_MAX;
	uint32_t bucket_seconds =
		options->bucket_seconds ?: choose_bucket_seconds(duration, bucket_count_max);
	profile->bucket_seconds = roundup(bucket_seconds, resolution);
	profile->bucket_origin = times_round_down(-times_get_utc_offset(start), resolution);
}

static void choose_time_buckets(struct scan *scan, const struct specs *specs,
				const struct store_backend *backend)
{
	int64_t start = INT64_MAX, end = INT64_MIN, recorded_seconds = 0;
	uint32_t resolution = 1;
	for (uint32_t diff_index = 0; diff_index < specs->count; diff_index++) {
		const struct spec *spec = &specs->entries[diff_index];
		array_for_each(input, &backend->inputs[diff_index].entries) {
			array_for_each(info, &input->segments.entries) {
				int64_t from = MAX(info->start_ms / 1000, spec->since);
				int64_t to = MIN(info->end_ms / 1000 + 1, spec->until);
				start = MIN(start, from);
				end = MAX(end, to);
				recorded_seconds += to > from ? to - from : 0;
				resolution = MAX(resolution, info->bucket_seconds);
			}
		}
	}
	load_choose_time_buckets(scan->profile, scan->options, start, end, recorded_seconds,
				 resolution);
}

struct damage_collector {
	struct profile *profile;
	struct profile_source *source;
	bool failed;
};

static void collect_damage(const char *text, void *context)
{
	struct damage_collector *collector = context;
	collector->failed |=
		profile_add_text(collector->profile, &collector->source->damage_messages, text) < 0;
}

/* Scan segment @id. If it is corrupt, add a description of the lost data to the report header. */
static int scan_listed_segment(struct scan *scan, struct store *store, int64_t id,
			       struct error *err)
{
	struct damage_collector collector = { scan->profile,
					      &scan->profile->sources[scan->diff_index], false };
	cleanup(segment_close_p) struct segment *segment = NULL;
	int ret = segment_open(store, id, &segment, err);
	if (ret == 0)
		ret = scan_segment(scan, segment, err);
	else if (ret == -EBADMSG)
		collector.source->damaged_count++;
	if (segment ? ret == 0 && segment->damaged_block_count : ret == -EBADMSG)
		ret = check_segment(store, id, collect_damage, &collector, err);
	return collector.failed ? error_no_memory(err) : ret;
}

static int scan_input(struct scan *scan, struct load_input *input, size_t *done_count, size_t total,
		      struct error *err)
{
	const struct load_options *options = scan->options;
	struct profile_source *source = &scan->profile->sources[scan->diff_index];
	struct populate_options symbols = options->symbols;
	symbols.root = input->root ?: symbols.root;
	if (!input->populator)
		input->populator = populator_create(&symbols);
	if (!input->populator ||
	    profile_add_text(scan->profile, &source->stores, store_get_path(input->store)) < 0 ||
	    profile_add_text(scan->profile, &source->sessions, input->session) < 0)
		return error_no_memory(err);

	scan->batch.populator = input->populator;
	if (scan->batch.memory_loader)
		memory_history_begin_recording(&scan->batch.memory_loader->history);
	array_for_each(info, &input->segments.entries) {
		if (options->report_progress)
			options->report_progress((*done_count)++, total, symbols.context);
		int ret = scan_listed_segment(scan, input->store, info->id, err);
		if (ret)
			return ret;
	}
	if (options->report_progress)
		options->report_progress(*done_count, total, symbols.context);
	return symbolization_batch_resolve(&scan->batch, err);
}

static int scan_all_inputs(struct profile *profile, struct store_backend *backend,
			   const struct specs *specs, const struct load_options *options,
			   struct error *err)
{
	size_t done_count = 0, total = 0;
	for (uint32_t diff_index = 0; diff_index < specs->count; diff_index++)
		array_for_each(input, &backend->inputs[diff_index].entries)
			total += input->segments.entries.count;

	for (uint32_t diff_index = 0; diff_index < specs->count; diff_index++) {
		cleanup(scan_free) struct scan scan;
		scan_init(&scan, profile, &specs->entries[diff_index], diff_index, options);
		if (options->needs & NEED_TIMES)
			choose_time_buckets(&scan, specs, backend);
		profile->sources[diff_index].selection =
			pool_intern_string(&profile->strings, scan.spec->text);
		struct memory_loader **memory = &scan.batch.memory_loader;
		if (profile->measure == MEASURE_MEMORY &&
		    !(*memory = memory_loader_create(profile, scan.spec, diff_index, options)))
			return error_no_memory(err);
		array_for_each(input, &backend->inputs[diff_index].entries) {
			int ret = scan_input(&scan, input, &done_count, total, err);
			if (ret)
				return ret;
		}
		if (*memory && memory_loader_finish(*memory) < 0)
			return error_no_memory(err);
	}
	return 0;
}

/* Add the corruption messages that the stores produced while their segments were listed. */
static int add_store_messages(struct profile *profile, uint32_t diff_index,
			      struct load_inputs *inputs, struct error *err)
{
	array_for_each(input, &inputs->entries)
		for (const char *text; (text = store_get_next_message(input->store));)
			if (profile_add_text(profile, &profile->sources[diff_index].damage_messages,
					     text) < 0)
				return error_no_memory(err);
	return 0;
}

/* Return whether the latest readable segment of one of @inputs has malloc samples. */
static bool ends_with_malloc_samples(const struct load_inputs *inputs)
{
	array_for_each(input, &inputs->entries) {
		cleanup(segment_close_p) struct segment *segment = NULL;
		for (size_t i = input->segments.entries.count; i > 0; i--)
			if (segment_open(input->store, input->segments.entries.items[i - 1].id,
					 &segment, NULL) == 0)
				break;
		if (segment && scan_memory_find_event(&segment->run, MEMORY_ROLE_ALLOCATED) >= 0)
			return true;
	}
	return false;
}

int load_choose_memory_metric(struct profile *profile, const struct specs *specs,
			      const bool ends_with_malloc[static 2], struct error *err)
{
	bool is_malloc = ends_with_malloc[0] && ends_with_malloc[specs->count - 1];
	profile->memory_metric = is_malloc ? METRIC_LIVE : METRIC_RESIDENT;
	return specs_resolve_memory_metric(specs, &profile->memory_metric, err);
}

static int load_profile_once(const struct specs *specs, const struct load_options *options,
			     struct profile **result, struct error *err)
{
	cleanup(profile_destroy_p) struct profile *profile = profile_create(specs->count);
	struct store_backend *backend = profile ? calloc(1, sizeof(*backend)) : NULL;
	if (!backend)
		return error_no_memory(err);
	backend->base.destroy = destroy_store_backend;
	profile->backend = &backend->base;

	profile->measure = options->measure;
	profile->compares_shares = options->compare_shares;
	int ret = specs_resolve_measure(specs, &profile->measure, err);
	if (ret < 0)
		return ret;
	for (uint32_t diff_index = 0; diff_index < specs->count; diff_index++) {
		struct load_inputs *inputs = &backend->inputs[diff_index];
		ret = load_inputs_open(&specs->entries[diff_index], options, false, inputs, err);
		if (ret < 0)
			return ret;
		ret = diagnose_missing_sessions(inputs, err);
		if (ret < 0)
			return ret;
	}

	if (profile->measure == MEASURE_MEMORY) {
		if (options->separate_axes & AXIS_CPU)
			return error_set(err, EINVAL,
					 "memory does not belong to a CPU; omit --separate=cpu");
		const bool ends_with_malloc[] = { ends_with_malloc_samples(&backend->inputs[0]),
						  ends_with_malloc_samples(&backend->inputs[1]) };
		ret = load_choose_memory_metric(profile, specs, ends_with_malloc, err);
		if (ret < 0)
			return ret;
	}

	struct load_options scan_options = *options;
	scan_options.needs |= options->my_code ? MY_CODE_NEEDS : 0;
	while ((ret = scan_all_inputs(profile, backend, specs, &scan_options, err)) == SCAN_RESTART)
		profile_clear(profile);
	if (ret < 0)
		return ret;
	for (uint32_t diff_index = 0; diff_index < specs->count; diff_index++) {
		ret = add_store_messages(profile, diff_index, &backend->inputs[diff_index], err);
		if (ret < 0)
			return ret;
	}
	for (uint32_t diff_index = 0; diff_index < specs->count; diff_index++)
		if (!options->allows_empty &&
		    diagnose_is_source_empty(profile, diff_index, options))
			return diagnose_no_samples(profile, diff_index, &specs->entries[diff_index],
						   &backend->inputs[diff_index], options, err);
	if (options->my_code && my_code_filter_stacks(profile, options) < 0)
		return error_no_memory(err);
	ret = profile_finish(profile, err);
	if (ret < 0)
		return ret;
	*result = take_ptr(&profile);
	return 0;
}

int load_profile(const struct specs *specs, const struct load_options *options,
		 struct profile **result, struct error *err)
{
	int ret = -ESTALE;
	for (int attempt = 0; ret == -ESTALE && attempt < LOAD_ATTEMPT_COUNT_MAX; attempt++)
		ret = load_profile_once(specs, options, result, err);
	return ret;
}

int load_retry_usage_only(struct load_options *options, int (*load)(void *context), void *context,
			  struct error *err)
{
	if (options->measure != MEASURE_MEMORY)
		return -ENODATA;
	const struct error first_error = *err;
	options->usage_only = true;
	int ret = load(context);
	if (ret == 0 || ret == -ENODATA)
		*err = first_error;
	return ret;
}
