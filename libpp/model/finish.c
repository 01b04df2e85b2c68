/* The steps between loading a profile and reading it. */
#include "libpp/model/speed_ratio.h"
#include "libpp/model/versions.h"
#include "libutil/error.h"

/* Spans separated by at most this gap are merged. */
#define SPAN_MERGE_GAP_MS 100

static int compare_spans(const void *left, const void *right)
{
	const struct profile_span *a = left, *b = right;
	return COMPARE(a->start_ms, b->start_ms);
}

/* Sort the spans, and count those that no later segment of the same run continues. */
static void count_command_runs(struct profile_source *source)
{
	array_sort(&source->spans, compare_spans);
	const struct profile_span *spans = source->spans.items;
	size_t count = source->spans.count;
	source->command_run_count = 0;
	array_for_each(span, &source->spans) {
		size_t next = bisect(i, count, spans[i].start_ms < span->end_ms - 1);
		next = MAX(next, (size_t)(span - spans) + 1);
		source->command_run_count +=
			next == count || spans[next].start_ms > span->end_ms + 1;
	}
	/* A run has gaps where the daemon dropped all samples, so the count may be too high. */
	source->has_partial_runs |= source->command_run_count > 1 && source->losses[LOSS_DROPPED];
}

/* The spans must be sorted. */
static void merge_adjacent_spans(struct profile_source *source)
{
	size_t count = 0;
	array_for_each(span, &source->spans) {
		struct profile_span *last = count ? &source->spans.items[count - 1] : NULL;
		if (last && span->start_ms <= last->end_ms + SPAN_MERGE_GAP_MS)
			last->end_ms = MAX(last->end_ms, span->end_ms);
		else
			source->spans.items[count++] = *span;
	}
	source->spans.count = count;
	source->recorded_ms = 0;
	array_for_each(span, &source->spans)
		source->recorded_ms += span->end_ms - span->start_ms;
}

static int compare_oom_kills(const void *left, const void *right)
{
	const struct profile_oom_kill *a = left, *b = right;
	return COMPARE(a->kill.time_ms, b->kill.time_ms) ?: COMPARE(a->tgid, b->tgid);
}

static bool class_is_empty(const struct profile_class *class)
{
	return !class->total[0] && !class->total[1];
}

static int compare_classes(const void *left, const void *right)
{
	const struct profile_class *const *first = left, *const *second = right;
	const struct profile_class *a = *first, *b = *second;
	return COMPARE(class_is_empty(a), class_is_empty(b))		       ?:
	       COMPARE(a->cpu, b->cpu)					       ?:
	       COMPARE(a->tgid, b->tgid)				       ?:
	       COMPARE(a->tid, b->tid)					       ?:
	       COMPARE(a->event->info.unit_mask, b->event->info.unit_mask) ?:
	       strcmp(a->event->info.name, b->event->info.name) ?: COMPARE(a->id, b->id);
}

static bool source_has_event(const struct profile *profile, const struct profile_event *event,
			     uint32_t diff_index)
{
	array_for_each(class, &profile->classes)
		if ((*class)->event == event && (*class)->total[diff_index])
			return true;
	return false;
}

/*
 * In stores from version 0.1, the time per `cycles` sample is an estimate from a single measurement
 * of the cycle rate.
 */
static int add_estimated_time_diagnostic(struct profile *profile)
{
	array_for_each(event, &profile->events) {
		const struct event_info *info = &(*event)->info;
		if (info->period_ns && info->unit == UNIT_OCCURRENCES &&
		    profile_has_event(profile, *event))
			return profile_add_text(profile, &profile->diagnostics,
						"CPU times are estimates: they assume that the "
						"sampled event had a constant rate");
	}
	return 0;
}

int profile_finish(struct profile *profile, struct error *err)
{
	for (uint32_t diff_index = 0; diff_index < profile->source_count; diff_index++) {
		count_command_runs(&profile->sources[diff_index]);
		merge_adjacent_spans(&profile->sources[diff_index]);
		array_sort(&profile->sources[diff_index].oom_kills, compare_oom_kills);
	}

	uint16_t new_ids[PROFILE_CLASSES_MAX];
	array_sort(&profile->classes, compare_classes);
	while (profile->classes.count &&
	       class_is_empty(profile->classes.items[profile->classes.count - 1]))
		free(profile->classes.items[--profile->classes.count]);
	for (uint32_t id = 0; id < profile->classes.count; id++) {
		new_ids[profile->classes.items[id]->id] = id;
		profile->classes.items[id]->id = id;
	}
	array_for_each(sample, &profile->samples)
		sample->class = new_ids[sample->class];

	map_free(&profile->samples_by_hash);
	if (add_estimated_time_diagnostic(profile) < 0 || !profile_unify_versions(profile))
		return error_no_memory(err);
	map_free(&profile->stacks.later_children);
	if (profile->source_count == 1)
		return 0;
	bool has_empty_source = !profile->sources[0].total || !profile->sources[1].total;
	array_for_each(event, &profile->events)
		if (!has_empty_source &&
		    source_has_event(profile, *event, 0) != source_has_event(profile, *event, 1))
			return error_set(err, EINVAL,
					 "only one of the two compared profiles has the event %s; "
					 "select a common event with event:",
					 (*event)->info.name);
	return profile_estimate_speed_ratios(profile) < 0 ? error_no_memory(err) : 0;
}
