#include "libdb/maintenance/retention.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>

#include "libdb/catalog.h"
#include "libdb/maintenance/deletion_log.h"
#include "libdb/maintenance/index_trim.h"
#include "libdb/maintenance/retention_dynsym.h"
#include "libdb/maintenance/retention_segments.h"
#include "libdb/maintenance/retention_symbols.h"
#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/file.h"

#define RETAIN_SETTING "retain_ms"
#define MAX_SIZE_SETTING "max_size"
#define PLAN_INTERVAL_MS 60000
#define MEASURE_INTERVAL_MS 600000

static int64_t get_limit(struct store *store, const char *name, int64_t default_value)
{
	int64_t value = store_get_setting(store, name, default_value);
	return value > 0 ? value : default_value;
}

struct retention_limits retention_get_limits(struct store *store)
{
	return (struct retention_limits){
		.retain_ms = get_limit(store, RETAIN_SETTING, RETENTION_DEFAULT_MS),
		.max_size = get_limit(store, MAX_SIZE_SETTING, RETENTION_DEFAULT_SIZE),
	};
}

int retention_merge_limits(struct store *store, struct retention_limits *limits, struct error *err)
{
	int ret = 0;
	if (limits->retain_ms)
		ret = store_set_setting(store, RETAIN_SETTING, limits->retain_ms, err);
	if (ret == 0 && limits->max_size)
		ret = store_set_setting(store, MAX_SIZE_SETTING, limits->max_size, err);
	if (ret == 0)
		*limits = retention_get_limits(store);
	return ret;
}

int retention_restore_limits(struct store *store, const struct retention_limits *limits,
			     struct error *err)
{
	struct retention_limits missing = {
		.retain_ms = get_limit(store, RETAIN_SETTING, 0) ? 0 : limits->retain_ms,
		.max_size = get_limit(store, MAX_SIZE_SETTING, 0) ? 0 : limits->max_size,
	};
	return retention_merge_limits(store, &missing, err);
}

/* Load the limits as of the last commit or listing of @store. Returns whether they changed. */
static bool reload_limits(struct store *store, struct retention *retention)
{
	struct retention_limits old = retention->limits, *limits = &retention->limits;
	limits->retain_ms = get_limit(store, RETAIN_SETTING, old.retain_ms);
	limits->max_size = get_limit(store, MAX_SIZE_SETTING, old.max_size);
	if (limits->retain_ms == old.retain_ms && limits->max_size == old.max_size)
		return false;
	retention->has_space_pressure = retention->is_evicting = false;
	retention->next_plan_ms = 0;
	return true;
}

static void clear_trim_counts(struct retention *retention)
{
	map_free(&retention->trim_attempt_counts);
	map_free(&retention->trim_skip_counts);
}

void retention_free(struct retention *retention)
{
	map_free(&retention->damaged_segments);
	clear_trim_counts(retention);
	index_trim_destroy(take_ptr(&retention->index_trim));
	retention_dynsym_cache_destroy(take_ptr(&retention->dynsym_usage_cache));
}

int64_t retention_get_available_space(struct store *store, const struct retention *retention)
{
	return MIN(retention_get_available_disk_space(store->directory_fd),
		   (int64_t)(retention->limits.max_size - retention->total_size));
}

/* A month of data has thousands of files, so the size of immutable files is cached. */
static void measure_store(struct store *store, struct retention *retention, int64_t uptime_ms)
{
	retention->open_segment_size =
		retention_get_segment_size(store, retention->open_segment_id);
	bool is_full_measurement = retention->measured_segment_id != retention->open_segment_id ||
				   uptime_ms >= retention->next_measurement_ms;
	if (is_full_measurement) {
		static const char *const names[] = {
			".", "run", "samples", "symbols", DELETION_LOG_NAME, DELETION_LOG_OLD_NAME,
		};
		retention->closed_files_size =
			file_get_tree_size(store->samples_fd, ".") - retention->open_segment_size;
		for (size_t i = 0; i < ARRAY_SIZE(names); i++)
			retention->closed_files_size +=
				retention_get_file_size(store->directory_fd, names[i]);
		retention->measured_segment_id = retention->open_segment_id;
		retention->next_measurement_ms = uptime_ms + MEASURE_INTERVAL_MS;
	}
	/*
	 * File timestamps are coarse, so a recent mtime does not prove that the directory is
	 * unchanged.
	 */
	struct stat symbols;
	if (is_full_measurement || fstat(store->symbols_fd, &symbols) < 0 ||
	    symbols.st_mtime + 2 > retention->symbols_measured_seconds) {
		retention->symbols_size = file_get_tree_size(store->symbols_fd, ".");
		retention->symbols_measured_seconds = time(NULL);
	}
	retention->total_size = retention->closed_files_size + retention->open_segment_size +
				retention_get_file_size(store->directory_fd, CATALOG_NAME) +
				retention->symbols_size;

	retention->has_space_pressure = retention_get_excess_size(
		retention,
		retention->has_space_pressure ? RETENTION_LOW_PERCENT : RETENTION_HIGH_PERCENT);
	retention->is_evicting &= retention->has_space_pressure;
}

/* Run the NULL-terminated @jobs in order until one returns non-zero, and return that result. */
static int run_first_job(struct retention_plan *plan, int (*const *jobs)(struct retention_plan *))
{
	int ret = 0;
	for (; ret == 0 && *jobs; jobs++)
		ret = (*jobs)(plan);
	return ret;
}

static int reclaim_space(struct retention_plan *plan)
{
	static int (*const symbol_jobs[])(struct retention_plan *) = {
		retention_delete_cache_file, retention_drop_code, retention_trim_used_indexes, NULL
	};
	static int (*const sample_jobs[])(struct retention_plan *) = {
		retention_roll_up_recent_segments, retention_drop_names,
		retention_evict_oldest_segments, NULL
	};
	struct retention *retention = plan->retention;
	int ret = run_first_job(plan, symbol_jobs);
	if (ret != 0)
		return ret;

	/*
	 * Evicting towards an unreachable low watermark would delete all segments of automatic
	 * sessions.
	 */
	bool can_reach_low_watermark =
		retention_get_undeletable_size(plan) <=
		retention_get_size_at_percent(retention, RETENTION_LOW_PERCENT);
	plan->target_percent = retention->is_evicting && can_reach_low_watermark
				       ? RETENTION_LOW_PERCENT
				       : RETENTION_HIGH_PERCENT;
	/*
	 * Eviction starts only if the store is above the high watermark after symbols and machine
	 * code have been dropped.
	 */
	if (!retention_get_excess_size(retention, plan->target_percent)) {
		retention->has_space_pressure = retention->is_evicting = false;
		return 1;
	}
	ret = retention_delay_eviction(plan);
	if (ret != 0)
		return MIN(ret, 0);
	retention->is_evicting = true;
	ret = run_first_job(plan, sample_jobs);
	array_for_each(segment, &plan->segments.entries)
		retention->is_full_of_named_sessions |=
			ret == 0 && !segment->is_open &&
			!store_session_is_automatic(segment->info.session);
	return ret;
}

static int collect_unreferenced_files(struct retention_plan *plan)
{
	struct retention *retention = plan->retention;
	if (!retention->has_space_pressure && !retention->unreferenced_size)
		return 0;
	int ret = retention_delete_unreferenced_files(plan);
	retention->symbols_measured_seconds = 0;
	measure_store(plan->store, retention, plan->now.uptime_ms);
	return ret;
}

/*
 * Listing the segments reloads the settings. If the limits changed, return 1 to restart the step.
 */
static int load_plan(struct retention_plan *plan)
{
	int ret = retention_plan_load(plan);
	return ret < 0 ? ret : reload_limits(plan->store, plan->retention);
}

static int run_plan(struct retention_plan *plan)
{
	static int (*const priority_jobs[])(
		struct retention_plan *) = { load_plan,
					     retention_delete_expired_segments,
					     retention_continue_trimming,
					     collect_unreferenced_files,
					     retention_trim_unused_indexes,
					     NULL };
	static int (*const idle_jobs[])(struct retention_plan *) = { retention_roll_up_old_segments,
								     retention_add_totals, NULL };
	struct retention *retention = plan->retention;
	retention->is_full_of_named_sessions = false;
	int ret = run_first_job(plan, priority_jobs);
	if (ret != 0)
		return ret;
	if (retention->has_space_pressure)
		return reclaim_space(plan);
	retention_dynsym_cache_destroy(take_ptr(&retention->dynsym_usage_cache));
	return retention_get_available_disk_space(plan->store->directory_fd) > 0
		       ? run_first_job(plan, idle_jobs)
		       : 0;
}

int retention_run_step(struct store *store, struct retention *retention,
		       const struct clock_reading *now, struct error *err)
{
	reload_limits(store, retention);
	/* A change of the open segment implies that the previous one is closed. */
	bool has_new_segment = retention->measured_segment_id != retention->open_segment_id;
	uint64_t old_symbols_size = retention->symbols_size;
	bool had_space_pressure = retention->has_space_pressure;
	measure_store(store, retention, now->uptime_ms);
	/*
	 * The delay is not reset if space pressure recurs at the high watermark without new
	 * indexes.
	 */
	if (!had_space_pressure && (retention->symbols_size > old_symbols_size ||
				    !retention_get_excess_size(retention, RETENTION_LOW_PERCENT)))
		retention->eviction_delay = (struct eviction_delay){};
	if (has_new_segment || retention->symbols_size > old_symbols_size ||
	    retention->rejected_index.size)
		retention->next_plan_ms = 0;
	if (!retention->has_space_pressure && !retention->unreferenced_size &&
	    now->uptime_ms < retention->next_plan_ms)
		return 0;
	/* The lock serializes retention among the recorders of different sessions. */
	if (flock(store->samples_fd, LOCK_EX | LOCK_NB) < 0)
		return 0;
	cleanup(retention_plan_free) struct retention_plan plan = { store, retention, *now,
								    .err = err };
	int ret = run_plan(&plan);
	flock(store->samples_fd, LOCK_UN);

	if (ret > 0) {
		retention->next_plan_ms = retention->next_measurement_ms = 0;
		measure_store(store, retention, now->uptime_ms);
		return ret;
	}
	clear_trim_counts(retention);
	if (ret != -EBUSY)
		retention->next_plan_ms = now->uptime_ms + PLAN_INTERVAL_MS;
	return ret;
}
