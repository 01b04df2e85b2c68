#include "libpp/explain/coverage.h"

#include "libpp/explain/incident.h"
#include "libpp/views/report.h"
#include "libutil/units.h"

#define LISTED_GAPS_MAX 3

void coverage_add_profile(struct coverage *coverage, struct explain_context *context,
			  const struct profile *profile)
{
	const struct profile_source *source = &profile->sources[profile->source_count - 1];
	coverage->has_samples |= source->total || source->idle_microseconds;
	context->explanation->has_waits |= measure_has_waits(profile->measure);
	if (source->total && query_find_class(profile) < 0)
		explain_add_note(context,
				 "The recording has no clock event, so CPU time was not examined.");
	if (source->spans.count && !source->has_waits && !context->options->fleet_url)
		explain_add_note(context, "Some or all of this time was recorded without off-CPU "
					  "time, so its waits were not examined.");
	cleanup(buffer_free) struct buffer text = {};
	report_append_warnings(profile, &text);
	for (const char *line = buffer_get_text(&text); *line; line += strcspn(line, "\n") + 1)
		explain_add_note(context, "%.*s", (int)strcspn(line, "\n"), line);
	context->is_out_of_memory |= text.failed;
}

static void add_gap(struct coverage *coverage, struct explain_context *context,
		    struct time_range gap)
{
	if (time_range_get_seconds(gap) <= SERIES_GAP_SECONDS ||
	    coverage->gap_count++ >= LISTED_GAPS_MAX)
		return;
	char start[TIME_TEXT_SIZE], end[TIME_TEXT_SIZE], duration[TIME_TEXT_SIZE];
	explain_add_note(context, "Nothing was recorded from %s to %s (%s).",
			 time_format_timestamp(gap.start, start),
			 time_format_timestamp(gap.end, end),
			 time_format_duration(time_range_get_seconds(gap), duration));
}

static void add_gaps(struct coverage *coverage, struct explain_context *context,
		     const struct plan *plan, const struct profile_source *source)
{
	int64_t since = explain_get_spec(context)->since;
	array_for_each(span, &source->spans) {
		struct time_range gap = { coverage->recorded_until, span->start_ms / 1000 };
		if (!coverage->recorded_until)
			gap.start = since == INT64_MIN ? gap.end : since;
		if (gap.end > MAX(since, plan->range.start - BASELINE_SECONDS_MAX) -
				      BASELINE_SECONDS_MIN &&
		    gap.start < plan->range.end)
			add_gap(coverage, context, gap);
		coverage->recorded_until =
			MAX(coverage->recorded_until, howmany(span->end_ms, 1000));
	}
}

/* Set the explanation's baseline and ->has_enough_history from the buckets @start to @end. */
static void add_span(struct coverage *coverage, struct explanation *explanation,
		     const struct plan *plan, const struct series_set *set, size_t start,
		     size_t end)
{
	const struct series_bucket *buckets = set->buckets.items;
	size_t length_min = incident_get_baseline_length_min(set);
	size_t first =
		start + bisect(i, end - start, buckets[start + i].range.end <= plan->range.start);
	end = start + bisect(i, end - start, buckets[start + i].range.start < plan->range.end);
	if (first >= end)
		return;
	coverage->longest_span_seconds =
		MAX(coverage->longest_span_seconds,
		    time_range_get_seconds(series_set_get_range(set, start, end)));
	explanation->has_enough_history |= end - start > length_min;
	if (!plan->is_scan && first - start >= length_min)
		explanation->baseline = series_set_get_range(
			set, incident_shorten_baseline(set, start, first), first);
}

void coverage_add_epoch(struct coverage *coverage, struct explain_context *context,
			const struct plan *plan, const struct profile *profile,
			const struct series_set *set)
{
	struct explanation *explanation = context->explanation;
	const struct profile_source *source = &profile->sources[profile->source_count - 1];
	explanation->resolution_seconds =
		MAX(explanation->resolution_seconds, set->resolution_seconds);
	add_gaps(coverage, context, plan, source);
	if (profile->source_count == 2) {
		explanation->baseline = plan->baseline;
		explanation->has_enough_history = set->baseline_bucket_count &&
						  set->buckets.count > set->baseline_bucket_count;
		return;
	}
	for (size_t start = 0, end; start < set->buckets.count; start = end) {
		end = series_set_find_gap(set, start);
		add_span(coverage, explanation, plan, set, start, end);
	}
}

static void add_history_note(const struct coverage *coverage, struct explain_context *context,
			     const struct plan *plan)
{
	const struct explanation *explanation = context->explanation;
	char recorded[TIME_TEXT_SIZE], required[TIME_TEXT_SIZE];
	time_format_duration(
		MAX(BASELINE_SECONDS_MIN, BASELINE_BUCKETS_MIN * explanation->resolution_seconds),
		required);
	if (!explanation->has_enough_history && context->specs->count == 2)
		explain_add_note(context,
				 "Each of the two ranges must have at least 1 s of recording.");
	else if (!explanation->has_enough_history)
		explain_add_note(
			context,
			"Only %s were recorded without a gap, and a change needs a baseline "
			"of %s before it. Record for longer, or select a baseline with "
			"{ } { }.",
			time_format_duration(coverage->longest_span_seconds, recorded), required);
	else if (!plan->is_scan && !time_range_get_seconds(explanation->baseline))
		explain_add_note(
			context,
			"Less than %s were recorded directly before the range, so a change "
			"that was in progress at its start cannot be found. Select a "
			"baseline with { } { }.",
			required);
}

void coverage_finish(const struct coverage *coverage, struct explain_context *context,
		     const struct plan *plan)
{
	struct coverage updated = *coverage;
	const struct spec *spec = explain_get_spec(context);
	int64_t now = units_get_time_ns(CLOCK_REALTIME) / NSEC_PER_SEC;
	/* A fleet's hosts push periodically, so its newest minutes are always missing. */
	if (spec->until != INT64_MAX && !context->options->fleet_url)
		add_gap(&updated, context,
			(struct time_range){ plan->range.end, MIN(spec->until, now) });
	if (updated.gap_count > LISTED_GAPS_MAX)
		explain_add_note(context, "The recording has %u more gaps.",
				 updated.gap_count - LISTED_GAPS_MAX);
	add_history_note(coverage, context, plan);
}
