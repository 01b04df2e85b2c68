#include "libpp/explain/plan.h"

/* The history before the range that is examined: for a short range, a scan, and after a roll-up. */
#define HISTORY_SECONDS 1200
#define SCAN_HISTORY_SECONDS 7200
#define ROLLED_UP_HISTORY_SECONDS (12 * 3600)
/* The time after the range that is examined, to find the end of an incident. */
#define LOOKAHEAD_SECONDS 300
/* A scan of more samples than this reads only the totals of each segment. */
#define SCAN_SAMPLES_MAX 20000000

void plan_free(struct plan *plan)
{
	array_free(&plan->epochs);
	load_inputs_free(&plan->inputs[0]);
	load_inputs_free(&plan->inputs[1]);
}

static struct time_range get_segment_range(const struct segment_info *info)
{
	return (struct time_range){ info->start_ms / 1000, howmany(info->end_ms, 1000) };
}

static void extend_range(struct time_range *range, struct time_range part)
{
	if (part.start == part.end)
		return;
	if (range->start == range->end)
		*range = part;
	*range = (struct time_range){ MIN(range->start, part.start), MAX(range->end, part.end) };
}

/*
 * Set *@extent from the profile of specification @index alone. If it selects nothing, the loader
 * describes the cause.
 */
static int load_extent(struct explain_context *context, uint32_t index, struct time_range *extent)
{
	const struct spec *spec = &context->specs->entries[index];
	const struct specs specs = { .entries = { *spec }, .count = 1 };
	struct explain_context single = *context;
	single.specs = &specs;
	const struct query query = { .range = { spec->since, spec->until },
				     .requires_samples = true };
	cleanup(profile_destroy_p) struct profile *profile = NULL;
	int ret = query_load_profile(&single, &query, &profile);
	if (ret < 0)
		return ret;
	array_for_each(span, &profile->sources[0].spans)
		extend_range(extent, (struct time_range){ span->start_ms / 1000,
							  howmany(span->end_ms, 1000) });
	if (extent->start == extent->end)
		return error_set(context->err, ENODATA,
				 "nothing was recorded in the selected range");
	return 0;
}

static int find_extent(struct plan *plan, struct explain_context *context, uint32_t index,
		       struct time_range *extent)
{
	if (context->options->fleet_url)
		return load_extent(context, index, extent);

	struct spec spec = context->specs->entries[index];
	const struct time_range selected = { spec.since, spec.until };
	spec.since = INT64_MIN;
	spec.until = MIN(spec.until, INT64_MAX - LOOKAHEAD_SECONDS) + LOOKAHEAD_SECONDS;
	struct load_inputs *inputs = &plan->inputs[index];
	int ret = load_inputs_open(&spec, context->options->load, false, inputs, context->err);
	if (ret < 0)
		return ret;
	array_for_each(input, &inputs->entries)
		array_for_each(info, &input->segments.entries)
			extend_range(extent,
				     time_range_intersect(get_segment_range(info), selected));
	return extent->start < extent->end ? 0 : load_extent(context, index, extent);
}

/* Add the epoch of @segments, clipped to @window. The segments around them are in @all. */
static bool add_epoch(struct plan *plan, const struct segment_list *all,
		      struct segment_list segments, struct time_range window)
{
	const struct segment_info *first = segments.entries.items;
	const struct segment_info *last = first + segments.entries.count - 1;
	struct epoch epoch = { .is_rolled_up = first->bucket_seconds > 1 };
	uint64_t sample_count = 0;
	array_for_each(info, &segments.entries) {
		extend_range(&epoch.range, get_segment_range(info));
		sample_count += info->sample_count;
	}
	if (epoch.is_rolled_up || (plan->is_scan && sample_count > SCAN_SAMPLES_MAX)) {
		epoch.segments = segments;
		return array_push(&plan->epochs, epoch);
	}
	/* The loader would widen every bucket to that of a rolled-up segment that it touches. */
	if (first > all->entries.items && first[-1].bucket_seconds > 1)
		window.start = MAX(window.start, first[-1].end_ms / 1000 + 1);
	if (last + 1 < all->entries.items + all->entries.count && last[1].bucket_seconds > 1)
		window.end = MIN(window.end, last[1].start_ms / 1000);
	epoch.range = time_range_intersect(epoch.range, window);
	return epoch.range.start == epoch.range.end || array_push(&plan->epochs, epoch);
}

static bool add_epochs(struct plan *plan, const struct segment_list *all, struct time_range window)
{
	struct segment_info *items = all->entries.items;
	size_t count = all->entries.count, start = 0;
	while (start + 1 < count && get_segment_range(&items[start]).end <= plan->range.start)
		start++;
	if (items[start].bucket_seconds > 1)
		window.start = plan->range.start - ROLLED_UP_HISTORY_SECONDS;
	while (start && get_segment_range(&items[start - 1]).end > window.start)
		start--;
	for (size_t end = start; start < count; start = end) {
		while (end < count &&
		       (items[end].bucket_seconds > 1) == (items[start].bucket_seconds > 1))
			end++;
		if (!add_epoch(plan, all,
			       (struct segment_list){
				       { .items = items + start, .count = end - start } },
			       window))
			return false;
	}
	return true;
}

int plan_create(struct plan *plan, struct explain_context *context)
{
	bool has_baseline = context->specs->count == 2;
	int ret = has_baseline ? find_extent(plan, context, 0, &plan->baseline) : 0;
	if (ret == 0)
		ret = find_extent(plan, context, has_baseline, &plan->range);
	if (ret < 0)
		return ret;

	bool is_long = time_range_get_seconds(plan->range) > PLAN_SCAN_SECONDS;
	plan->is_scan = !has_baseline && (is_long || explain_get_spec(context)->since == INT64_MIN);
	struct time_range window = plan->range;
	if (!has_baseline) {
		window.start -= plan->is_scan ? SCAN_HISTORY_SECONDS : HISTORY_SECONDS;
		window.end += LOOKAHEAD_SECONDS;
	}
	/* The segments of several inputs can overlap, and a fleet has none. */
	const struct load_inputs *inputs = &plan->inputs[0];
	if (!has_baseline && inputs->entries.count == 1 &&
	    inputs->entries.items[0].segments.entries.count &&
	    !add_epochs(plan, &inputs->entries.items[0].segments, window))
		return error_no_memory(context->err);
	if (!plan->epochs.count && !array_push(&plan->epochs, (struct epoch){ .range = window }))
		return error_no_memory(context->err);
	return 0;
}

const struct epoch *plan_find_epoch(const struct plan *plan, int64_t time)
{
	size_t index = bisect(i, plan->epochs.count, plan->epochs.items[i].range.end <= time);
	return &plan->epochs.items[MIN(index, plan->epochs.count - 1)];
}
