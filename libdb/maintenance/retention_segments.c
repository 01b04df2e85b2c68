#include "libdb/maintenance/retention_segments.h"

#include <stdio.h>

#include "libdb/maintenance/deletion_log.h"
#include "libdb/maintenance/rollup.h"
#include "libdb/maintenance/totals.h"
#include "libdb/removal.h"
#include "libsym/symbol_files.h"
#include "libutil/error.h"
#include "libutil/time_format.h"
#include "libutil/units.h"

#define HOUR_S 3600
#define DAY_S 86400
#define ROLLUP_AGE_MS (2000LL * DAY_S)
#define EARLY_ROLLUP_AGE_MS (3000LL * HOUR_S)
/* Segments separated by at most this interval count as contiguous. */
#define CONTIGUOUS_GAP_MAX_MS 2000
/*
 * Deleting segments also frees their symbol files, so the store is measured again after this
 * percentage of the segments has been deleted.
 */
#define DELETE_BATCH_PERCENT 3
/* One step writes a backlog of regular roll-ups until it reaches one of these limits. */
#define ROLLUP_QUEUE_COUNT_MAX 32
#define ROLLUP_QUEUE_SIZE_MAX (4 << 20)

int retention_delete_unreferenced_files(struct retention_plan *plan)
{
	int symbols_fd = store_get_symbols_fd(plan->store);
	cleanup(symbol_files_free) struct symbol_files files = {};
	if (symbol_files_list(symbols_fd, &files) < 0)
		return error_no_memory(plan->err);
	int ret = removal_delete_unreferenced_symbols(
		plan->store, &plan->retention->unreferenced_size, plan->err);

	size_t file_count = 0;
	uint64_t size = 0;
	array_for_each(file, &files.entries) {
		if (!file->is_temporary && faccessat(symbols_fd, file->name, F_OK, 0) < 0) {
			file_count++;
			size += file->size;
		}
	}
	char size_text[16];
	if (file_count)
		retention_log_message(
			plan,
			"deleted %zu symbol file%s, %s in total: not referenced by any segment",
			file_count, file_count == 1 ? "" : "s", units_format_size(size, size_text));
	return ret;
}

/* Log one line for each consecutive group of @segments in the same session. */
static void log_segments(const struct retention_plan *plan, const char *action,
			 const struct segment_info *segments, size_t count, const char *reason)
{
	struct deletion_summary summary = {};
	for (size_t i = 0; i < count; i++) {
		deletion_summary_add(&summary, &segments[i]);
		if (i + 1 < count && segments[i + 1].session == segments[i].session)
			continue;
		char text[DELETION_SUMMARY_SIZE];
		retention_log_message(plan, "%s %s, of the session '%s': %s", action,
				      deletion_summary_format(&summary, text), segments[i].session,
				      reason);
		summary = (struct deletion_summary){};
	}
}

static int delete_segments(struct retention_plan *plan, const struct segment_list *segments,
			   const char *reason)
{
	if (!segments->entries.count)
		return 0;
	int ret = removal_delete_segments(plan->store, segments, plan->err);
	if (ret < 0)
		return ret;
	log_segments(plan, "deleted", segments->entries.items, segments->entries.count, reason);
	ret = retention_delete_unreferenced_files(plan);
	return ret < 0 ? ret : 1;
}

int retention_delete_expired_segments(struct retention_plan *plan)
{
	cleanup(array_free) struct segment_list expired = {};
	array_for_each(segment, &plan->segments.entries)
		if (retention_is_expired(plan, segment) &&
		    !array_push(&expired.entries, segment->info))
			return error_no_memory(plan->err);
	char reason[RETENTION_REASON_SIZE], limit[TIME_TEXT_SIZE];
	snprintf(reason, sizeof(reason), "older than --retain, which is %s",
		 time_format_duration(plan->retention->limits.retain_ms / 1e3, limit));
	return delete_segments(plan, &expired, reason);
}

uint64_t retention_get_undeletable_size(const struct retention_plan *plan)
{
	uint64_t deletable_size = plan->retention->unreferenced_size;
	array_for_each(segment, &plan->segments.entries)
		if (retention_can_delete_segment(segment))
			deletable_size += retention_get_segment_size(plan->store, segment->info.id);
	return plan->retention->total_size - MIN(deletable_size, plan->retention->total_size);
}

static int delete_oldest_segments(struct retention_plan *plan, int64_t min_age_ms)
{
	cleanup(array_free) struct segment_list oldest = {};
	size_t max_count = 1 + plan->segments.entries.count * DELETE_BATCH_PERCENT / 100;
	int64_t excess = retention_get_excess_size(plan->retention, plan->target_percent);
	array_for_each(segment, &plan->segments.entries) {
		if (excess <= 0 || oldest.entries.count == max_count)
			break;
		if (!retention_can_delete_segment(segment))
			continue;
		if (segment->age_ms < min_age_ms)
			break;
		if (!array_push(&oldest.entries, segment->info))
			return error_no_memory(plan->err);
		excess -= retention_get_segment_size(plan->store, segment->info.id);
	}
	char reason[RETENTION_REASON_SIZE];
	return delete_segments(plan, &oldest,
			       retention_format_space_reason(plan->retention, reason));
}

/* The criteria by which a roll-up selects segments. */
struct rollup_rule {
	/* merge hours into a day, instead of seconds into at most an hour */
	bool merges_hours;
	int64_t min_age_ms;
	const char *reason; /* log text; NULL for the regular age-based roll-up */
};

static bool can_start_group(const struct rollup_rule *rule, const struct aged_segment *segment)
{
	if (segment->is_open || segment->age_ms < rule->min_age_ms)
		return false;
	uint32_t bucket_seconds = segment->info.bucket_seconds;
	return rule->merges_hours ? bucket_seconds > 1 && bucket_seconds < DAY_S
				  : bucket_seconds == 1;
}

/* Merged segments must share one boot and one wall clock offset. */
static bool is_contiguous(const struct aged_segment *last, const struct aged_segment *next)
{
	return next->info.boot_id == last->info.boot_id &&
	       llabs(next->info.start_ms - last->info.end_ms) <= CONTIGUOUS_GAP_MAX_MS &&
	       llabs(next->start_ms - last->end_ms) <= CONTIGUOUS_GAP_MAX_MS;
}

/*
 * Fill @group with @first and the contiguous segments after it that start in the same hour or day.
 * @group is left empty if any of them is newer than @rule allows.
 */
static int collect_group(struct retention_plan *plan, const struct rollup_rule *rule,
			 const struct aged_segment *first, struct segment_list *group)
{
	int64_t span_ms = 1000LL * (rule->merges_hours ? DAY_S : HOUR_S);
	const struct aged_segment *last = NULL;
	const struct aged_segment *end =
		plan->segments.entries.items + plan->segments.entries.count;
	for (const struct aged_segment *next = first; next < end; next++) {
		if (next->info.session != first->info.session)
			continue;
		if (next->is_open || next->info.bucket_seconds == DAY_S ||
		    next->info.start_ms / span_ms != first->info.start_ms / span_ms ||
		    (next->info.bucket_seconds == 1) != (first->info.bucket_seconds == 1) ||
		    (last && !is_contiguous(last, next)))
			break;
		if (next->age_ms < rule->min_age_ms) {
			group->entries.count = 0;
			break;
		}
		if (!array_push(&group->entries, next->info))
			return error_no_memory(plan->err);
		last = next;
	}
	return 0;
}

/* A short recording gets narrower time buckets, which adds hardly any rows. */
static uint32_t select_bucket_seconds(const struct rollup_rule *rule,
				      const struct segment_list *group)
{
	if (rule->merges_hours)
		return DAY_S;
	int64_t duration_ms = group->entries.items[group->entries.count - 1].end_ms -
			      group->entries.items[0].start_ms;
	if (duration_ms <= 60000)
		return 60;
	return duration_ms <= 600000 ? 600 : HOUR_S;
}

/* The roll-ups of one step. */
struct rollup_step {
	struct rollup_queue queue;
	struct segment_list segments; /* the inputs of all roll-ups in @queue */
	struct map segment_ids;	      /* the set of their ids */
};

static void rollup_step_free(struct rollup_step *step)
{
	rollup_queue_free(&step->queue);
	array_free(&step->segments.entries);
	map_free(&step->segment_ids);
}

/* Add the group that starts with @first to @step, if @rule selects it. Returns 0 or -errno. */
static int enqueue_group(struct retention_plan *plan, const struct rollup_rule *rule,
			 const struct aged_segment *first, struct rollup_step *step)
{
	struct map *damaged_segments = &plan->retention->damaged_segments;
	if (!can_start_group(rule, first) || map_get(damaged_segments, first->info.id) ||
	    map_get(&step->segment_ids, first->info.id))
		return 0;
	cleanup(array_free) struct segment_list group = {};
	int ret = collect_group(plan, rule, first, &group);
	if (ret < 0 || group.entries.count < (rule->merges_hours ? 2 : 1))
		return ret;
	int merged_count = rollup_queue_add(&step->queue, plan->store, group.entries.items,
					    group.entries.count,
					    select_bucket_seconds(rule, &group), plan->err);
	if (merged_count == -EBADMSG)
		return map_put(damaged_segments, first->info.id, 1) ? 0
								    : error_no_memory(plan->err);
	for (int i = 0; i < merged_count; i++)
		if (!array_push(&step->segments.entries, group.entries.items[i]) ||
		    !map_put(&step->segment_ids, group.entries.items[i].id, 1))
			return error_no_memory(plan->err);
	return MIN(merged_count, 0);
}

/* Roll up the oldest groups that @rule selects, at most @group_count_max of them. */
static int roll_up_oldest_groups(struct retention_plan *plan, const struct rollup_rule *rule,
				 size_t group_count_max)
{
	cleanup(rollup_step_free) struct rollup_step step = {};
	const struct rollup_queue *queue = &step.queue;
	int64_t deadline_ns = units_get_time_ns(CLOCK_MONOTONIC) + RETENTION_TIME_SLICE_NS;
	array_for_each(first, &plan->segments.entries) {
		int ret = enqueue_group(plan, rule, first, &step);
		/* The next step reports the error, when this group is the oldest. */
		if (ret < 0 && queue->entries.count)
			break;
		if (ret < 0)
			return ret;
		if (queue->entries.count && (queue->entries.count == group_count_max ||
					     queue->memory_usage >= ROLLUP_QUEUE_SIZE_MAX ||
					     units_get_time_ns(CLOCK_MONOTONIC) >= deadline_ns))
			break;
	}
	if (!queue->entries.count)
		return 0;
	int ret = rollup_queue_commit(queue, plan->store, plan->err);
	if (ret < 0)
		return ret;
	if (rule->reason)
		log_segments(plan, "rolled up", step.segments.entries.items,
			     step.segments.entries.count, rule->reason);
	return 1;
}

int retention_roll_up_old_segments(struct retention_plan *plan)
{
	return roll_up_oldest_groups(plan, &(struct rollup_rule){ .min_age_ms = ROLLUP_AGE_MS },
				     ROLLUP_QUEUE_COUNT_MAX);
}

/*
 * Roll up one group of segments older than @seconds_min_age_ms, or else merge hourly roll-ups older
 * than @hours_min_age_ms.
 */
static int roll_up_segments_for_space(struct retention_plan *plan, int64_t seconds_min_age_ms,
				      int64_t hours_min_age_ms)
{
	/*
	 * A roll-up writes the new segment before deleting the old ones, so it needs free disk
	 * space.
	 */
	if (retention_get_available_disk_space(store_get_directory_fd(plan->store)) <=
	    (int64_t)plan->retention->total_size / 16)
		return 0;
	char reason[RETENTION_REASON_SIZE];
	struct rollup_rule rule = { .min_age_ms = seconds_min_age_ms,
				    .reason = retention_format_space_reason(plan->retention,
									    reason) };
	int ret = roll_up_oldest_groups(plan, &rule, 1);
	if (ret != 0)
		return ret;
	rule.merges_hours = true;
	rule.min_age_ms = hours_min_age_ms;
	return roll_up_oldest_groups(plan, &rule, 1);
}

int retention_roll_up_recent_segments(struct retention_plan *plan)
{
	return roll_up_segments_for_space(plan, EARLY_ROLLUP_AGE_MS, ROLLUP_AGE_MS);
}

int retention_evict_oldest_segments(struct retention_plan *plan)
{
	int ret = delete_oldest_segments(plan, ROLLUP_AGE_MS);
	if (ret == 0)
		ret = roll_up_segments_for_space(plan, EARLY_ROLLUP_AGE_MS, EARLY_ROLLUP_AGE_MS);
	if (ret == 0)
		ret = delete_oldest_segments(plan, EARLY_ROLLUP_AGE_MS);
	if (ret == 0)
		ret = roll_up_segments_for_space(plan, 0, 0);
	return ret != 0 ? ret : delete_oldest_segments(plan, INT64_MIN);
}

int retention_add_totals(struct retention_plan *plan)
{
	array_for_each(segment, &plan->segments.entries) {
		if (segment->is_open || !segment->info.needs_totals_attempt ||
		    segment->info.sample_count < TOTALS_SAMPLES_MIN)
			continue;
		int ret = totals_write(plan->store, segment->info.id, plan->err);
		return ret < 0 ? ret : 1;
	}
	return 0;
}
