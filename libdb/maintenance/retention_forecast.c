#include "libdb/maintenance/retention_forecast.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "libdb/catalog.h"
#include "libdb/format/block.h"
#include "libdb/maintenance/deletion_log.h"
#include "libdb/maintenance/dynsym_accounting.h"
#include "libdb/maintenance/retention_plan.h"
#include "libdb/store_private.h"
#include "libutil/file.h"
#include "libutil/time_format.h"
#include "libutil/units.h"

#define DAY_MS 86400000LL
#define RECORDED_MS_MIN 1000
#define EXAMINED_SEGMENTS_MAX 6

/*
 * Return the total length of a segment's files. Unlike disk usage, it excludes the block rounding
 * that would inflate a new segment.
 */
static uint64_t sum_file_lengths(struct store *store, int64_t id)
{
	char name[BLOCK_PATH_SIZE];
	block_format_directory_path(name, id);
	cleanup(closedir_p) DIR *listing = file_open_directory(store->samples_fd, name);
	uint64_t length = 0;
	for (struct dirent *entry; listing && (entry = readdir(listing));) {
		struct stat st;
		if (fstatat(dirfd(listing), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
		    S_ISREG(st.st_mode))
			length += st.st_size;
	}
	return length;
}

static uint64_t get_code_size(struct store *store, int64_t id)
{
	cleanup(segment_close_p) struct segment *segment = NULL;
	return segment_open(store, id, &segment, NULL) == 0
		       ? dynsym_accounting_get_code_size(segment)
		       : 0;
}

/*
 * Return the growth of @session in bytes per day. Gaps count as elapsed time, so that the rate also
 * applies to periodic short recordings. Machine code is excluded because it is dropped before any
 * sample; its fraction is measured in the most recent segments.
 */
static uint64_t measure_daily_growth(const struct retention_plan *plan, const char *session)
{
	const struct aged_segment *first = NULL, *last = NULL;
	uint64_t size = 0, examined_size = 0, code_size = 0;
	size_t examined_count = 0;
	for (size_t i = plan->segments.entries.count; i--;) {
		const struct aged_segment *segment = &plan->segments.entries.items[i];
		if (strcmp(segment->info.session, session) != 0)
			continue;
		if (segment->info.bucket_seconds > 1 ||
		    (last && last->end_ms - segment->end_ms > DAY_MS))
			break;
		if (last) {
			size += retention_get_segment_size(plan->store, segment->info.id);
		} else {
			size += sum_file_lengths(plan->store, segment->info.id);
			last = segment;
		}
		first = segment;
		if (examined_count++ < EXAMINED_SEGMENTS_MAX) {
			examined_size = size;
			code_size += get_code_size(plan->store, segment->info.id);
		}
	}
	if (!last || last->end_ms - first->start_ms < RECORDED_MS_MIN || code_size >= examined_size)
		return 0;
	double retained_fraction = 1 - (double)code_size / examined_size;
	return retained_fraction * size * DAY_MS / (last->end_ms - first->start_ms);
}

/* Return the size of the symbol files that are retained even if samples must be deleted. */
static uint64_t get_retained_symbols_size(const struct retention *retention)
{
	return MIN(retention->symbols_size,
		   retention_get_size_at_percent(retention, RETENTION_RESERVE_PERCENT));
}

/* Return the number of bytes available for the samples of @session after space is reclaimed. */
static int64_t get_session_size_limit(const struct retention_plan *plan, const char *session)
{
	int64_t available_size =
		retention_get_size_at_percent(plan->retention, RETENTION_LOW_PERCENT) -
		get_retained_symbols_size(plan->retention) -
		retention_get_file_size(plan->store->directory_fd, CATALOG_NAME);
	array_for_each(segment, &plan->segments.entries)
		if (!store_session_is_automatic(segment->info.session) &&
		    strcmp(segment->info.session, session) != 0)
			available_size -= retention_get_segment_size(plan->store, segment->info.id);
	return MAX(available_size, 0);
}

static bool has_recorded_data(struct store *store, const struct segment_info *info)
{
	cleanup(segment_close_p) struct segment *segment = nullptr;
	return info->sample_count || (segment_open(store, info->id, &segment, nullptr) == 0 &&
				      (segment->waits_length || segment->memory_length));
}

int retention_compute_forecast(struct store *store, const char *session,
			       const struct clock_reading *now, struct retention_forecast *forecast,
			       struct error *err)
{
	struct retention retention = { .symbols_size = file_get_tree_size(store->symbols_fd, ".") };
	cleanup(retention_plan_free) struct retention_plan plan = { store, &retention, *now,
								    .err = err };
	int ret = retention_plan_load(&plan);
	if (ret < 0)
		return ret;

	retention.limits = retention_get_limits(store);
	*forecast = (struct retention_forecast){ .limits = retention.limits };
	array_for_each(segment, &plan.segments.entries) {
		if (strcmp(segment->info.session, session) == 0 &&
		    has_recorded_data(store, &segment->info)) {
			forecast->has_samples = true;
			forecast->oldest_ms = segment->info.start_ms;
			break;
		}
	}
	forecast->growth_per_day = measure_daily_growth(&plan, session);
	if (forecast->growth_per_day)
		forecast->capacity_seconds = (double)get_session_size_limit(&plan, session) /
					     forecast->growth_per_day * (DAY_MS / 1000.0);
	return 0;
}

static void log_retain_change(const struct retention_plan *plan, int64_t old_retain_ms)
{
	int64_t retain_ms = plan->retention->limits.retain_ms;
	struct deletion_summary expired = {}, postponed = {};
	array_for_each(segment, &plan->segments.entries) {
		if (retention_is_expired(plan, segment))
			deletion_summary_add(&expired, &segment->info);
		else if (retention_can_delete_segment(segment) && segment->age_ms <= retain_ms &&
			 segment->info.end_ms < plan->now.wall_ms - retain_ms)
			deletion_summary_add(&postponed, &segment->info);
	}

	char old_limit[TIME_TEXT_SIZE], limit[TIME_TEXT_SIZE], samples[DELETION_SUMMARY_SIZE];
	retention_log_message(plan, "--retain is shortened from %s to %s, which deletes %s",
			      time_format_duration(old_retain_ms / 1e3, old_limit),
			      time_format_duration(retain_ms / 1e3, limit),
			      expired.segment_count ? deletion_summary_format(&expired, samples)
						    : "no samples now");
	if (postponed.segment_count)
		retention_log_message(plan,
				      "%s, are retained until their age in uptime exceeds "
				      "--retain=%s; clock jumps and downtime are excluded",
				      deletion_summary_format(&postponed, samples), limit);
}

static void log_max_size_change(const struct retention_plan *plan, uint64_t old_max_size)
{
	struct retention *retention = plan->retention;
	retention->total_size = file_get_tree_size(plan->store->directory_fd, ".");
	retention->symbols_size = file_get_tree_size(plan->store->symbols_fd, ".");
	char change[128], old_limit[16], limit[16], size[16];
	snprintf(change, sizeof(change),
		 "--max-size is lowered from %s to %s, and the store has %s",
		 units_format_size(old_max_size, old_limit),
		 units_format_size(retention->limits.max_size, limit),
		 units_format_size(retention->total_size, size));
	if (!retention_get_excess_size(retention, RETENTION_HIGH_PERCENT)) {
		retention_log_message(plan, "%s, so that deletes no samples now", change);
		return;
	}

	uint64_t excess = retention_get_excess_size(retention, RETENTION_LOW_PERCENT);
	int64_t remaining =
		excess - (retention->symbols_size - get_retained_symbols_size(retention));
	struct deletion_summary oldest = {};
	array_for_each(segment, &plan->segments.entries) {
		if (remaining <= 0 || !retention_can_delete_segment(segment))
			continue;
		deletion_summary_add(&oldest, &segment->info);
		remaining -= retention_get_segment_size(plan->store, segment->info.id);
	}
	char samples[DELETION_SUMMARY_SIZE];
	retention_log_message(plan,
			      "%s, so %s will be freed: first from symbols and code bytes, then by "
			      "roll-ups, and then by deleting %s%s",
			      change, units_format_size(excess, size),
			      oldest.segment_count ? "up to " : "",
			      oldest.segment_count ? deletion_summary_format(&oldest, samples)
						   : "old samples if necessary (forecast: none)");
}

int retention_log_limit_changes(struct store *store, struct retention *retention,
				const struct retention_limits *old_limits,
				const struct clock_reading *now, struct error *err)
{
	bool is_shortened = retention->limits.retain_ms < old_limits->retain_ms;
	bool is_smaller = retention->limits.max_size < old_limits->max_size;
	if (!is_shortened && !is_smaller)
		return 0;
	cleanup(retention_plan_free) struct retention_plan plan = { store, retention, *now,
								    .err = err };
	int ret = retention_plan_load(&plan);
	if (ret < 0 || !plan.segments.entries.count)
		return ret;
	if (is_shortened)
		log_retain_change(&plan, old_limits->retain_ms);
	if (is_smaller)
		log_max_size_change(&plan, old_limits->max_size);
	return 0;
}
