#include "libdb/maintenance/retention_symbols.h"

#include <stdio.h>

#include "libdb/maintenance/index_trim.h"
#include "libdb/segment.h"
#include "libsym/build_key.h"
#include "libsym/symbol_index.h"
#include "libsym/symbol_quota.h"
#include "libutil/error.h"
#include "libutil/units.h"

/* Trimming or deleting a smaller file would free negligible space. */
#define FILE_SIZE_MIN (16 << 10)
/* A recorder commits a reference to an index within this time after touching the index. */
#define TOUCH_GRACE_PERIOD_S 15
/*
 * Trimming starts at the high watermark and stops at the low one. SYMBOLS_* are percentages of
 * --max-size, and QUOTA_* of a user's quota.
 */
#define SYMBOLS_HIGH_PERCENT 50
#define SYMBOLS_LOW_PERCENT 40
#define QUOTA_HIGH_PERCENT 60
#define QUOTA_LOW_PERCENT 40
/* Another new segment is requested after the symbols grow by this percentage of --max-size. */
#define GROWTH_PERCENT 2
/*
 * Rate-limits reindexing: long-running builds would otherwise be trimmed and reindexed endlessly.
 */
#define REINDEX_INTERVAL_MS 300000
/* Eviction waits at most this long for the commit of a requested segment. */
#define NEW_SEGMENT_TIMEOUT_MS 60000
#define TRIM_ATTEMPTS_MAX 3

/* An index that can be trimmed. */
struct trim_candidate {
	const struct symbol_file *file;
	const char *owner; /* NULL unless the index is in use */
	bool is_selected;
};

struct symbol_inventory {
	struct symbol_files files;
	ARRAY(struct trim_candidate) candidates; /* sorted by mtime, oldest first */
	/* keyed by the interned build keys that open segments reference */
	struct map owners;
};

static void symbol_inventory_free(struct symbol_inventory *inventory)
{
	symbol_files_free(&inventory->files);
	array_free(&inventory->candidates);
	map_free(&inventory->owners);
}

/* A library is attributed to the owner of the file, and an executable to the user who runs it. */
static const char *get_file_owner(struct pool *strings, const char *key)
{
	return retention_get_owner(
		strings, &(struct task_info){ .uid = build_key_get_owner(key), .cgroup = "" });
}

static bool set_owner(struct symbol_inventory *inventory, const char *key, const char *owner)
{
	key = pool_intern_string(&inventory->files.strings, key);
	return key && owner && map_put_pointer(&inventory->owners, (uintptr_t)key, owner);
}

static int add_open_segment(struct symbol_inventory *inventory, struct retention_plan *plan,
			    int64_t id)
{
	cleanup(segment_close_p) struct segment *segment = NULL;
	int ret = segment_open(plan->store, id, &segment, plan->err);
	if (ret < 0)
		return ret == -EBADMSG || ret == -ENOENT ? 0 : ret;
	struct pool *strings = &inventory->files.strings;
	array_for_each(image, &segment->images)
		if (!set_owner(inventory, image->info.key,
			       get_file_owner(strings, image->info.key)))
			return error_no_memory(plan->err);
	array_for_each(task, &segment->tasks)
		if (!set_owner(inventory, segment->images.items[task->executable_image].info.key,
			       retention_get_owner(strings, task)))
			return error_no_memory(plan->err);
	return 0;
}

/*
 * The running kernel's index is never trimmed: only the supervisor can write it, and does so only
 * once.
 */
static bool can_trim_index(const struct retention_plan *plan, const struct symbol_file *file)
{
	const struct retention *retention = plan->retention;
	if (!file->is_index || file->size < FILE_SIZE_MIN ||
	    (retention->kernel_key && strcmp(file->key, retention->kernel_key) == 0))
		return false;
	return !symbol_index_is_trimmed(store_get_symbols_fd(plan->store), file->key);
}

/* An index is selected again only if every previous attempt was skipped. */
static bool can_attempt_trim(const struct retention *retention, const char *key)
{
	uint64_t key_hash = retention_hash_key(key);
	uint64_t attempt_count = map_get(&retention->trim_attempt_counts, key_hash);
	return attempt_count < TRIM_ATTEMPTS_MAX &&
	       attempt_count == map_get(&retention->trim_skip_counts, key_hash);
}

/* Fill @inventory->candidates from @inventory->files, which must already be listed. */
static int find_candidates(struct symbol_inventory *inventory, struct retention_plan *plan)
{
	array_for_each(segment, &plan->segments.entries) {
		int ret =
			segment->is_open ? add_open_segment(inventory, plan, segment->info.id) : 0;
		if (ret < 0)
			return ret;
	}
	array_for_each(file, &inventory->files.entries) {
		if (!can_attempt_trim(plan->retention, file->key) || !can_trim_index(plan, file))
			continue;
		const char *owner = map_get_pointer(&inventory->owners, (uintptr_t)file->key);
		if (!owner && llabs(time(NULL) - file->mtime.tv_sec) <= TOUCH_GRACE_PERIOD_S)
			owner = get_file_owner(&inventory->files.strings, file->key);
		if (!array_push(&inventory->candidates,
				(struct trim_candidate){ file, owner, false }))
			return error_no_memory(plan->err);
	}
	return 0;
}

static int list_symbol_files(struct symbol_inventory *inventory, struct retention_plan *plan)
{
	if (symbol_files_list(store_get_symbols_fd(plan->store), &inventory->files) < 0)
		return error_no_memory(plan->err);
	return 0;
}

/* Fill the empty @inventory with the symbol files and the indexes that can be trimmed. */
static int load_trim_candidates(struct symbol_inventory *inventory, struct retention_plan *plan)
{
	int ret = list_symbol_files(inventory, plan);
	if (ret < 0)
		return ret;
	return find_candidates(inventory, plan);
}

/* Start a trim job for the selected candidates. Returns 1, 0 if none is selected, or -errno. */
static int start_trimming(struct retention_plan *plan, const struct symbol_inventory *inventory,
			  const char *reason)
{
	cleanup(index_trim_destroy_p) struct index_trim *job = index_trim_create(reason);
	if (!job)
		return error_no_memory(plan->err);
	bool has_candidates = false;
	array_for_each(candidate, &inventory->candidates) {
		if (!candidate->is_selected)
			continue;
		has_candidates = true;
		struct map *attempt_counts = &plan->retention->trim_attempt_counts;
		uint64_t key_hash = retention_hash_key(candidate->file->key);
		if (!map_put(attempt_counts, key_hash, map_get(attempt_counts, key_hash) + 1) ||
		    index_trim_add_target(job, store_get_symbols_fd(plan->store), candidate->file) <
			    0)
			return error_no_memory(plan->err);
	}
	if (!has_candidates)
		return 0;
	plan->retention->index_trim = take_ptr(&job);
	return 1;
}

int retention_continue_trimming(struct retention_plan *plan)
{
	struct retention *retention = plan->retention;
	if (!retention->index_trim)
		return 0;
	int ret = index_trim_run_step(retention->index_trim, plan);
	if (ret <= 0)
		index_trim_destroy(take_ptr(&retention->index_trim));
	return ret < 0 ? ret : 1;
}

/*
 * The open segment also references builds that have exited. A new segment references only those
 * that are still running.
 */
static void request_segment_after_growth(struct retention_plan *plan)
{
	struct retention *retention = plan->retention;
	uint64_t growth = retention_get_size_at_percent(retention, GROWTH_PERCENT);
	if (retention->symbols_size < retention->symbols_size_at_request + growth ||
	    plan->now.uptime_ms < retention->next_request_ms)
		return;
	retention->symbols_size_at_request = retention->symbols_size;
	retention->needs_new_segment = true;
}

/* Trim unused indexes totaling @excess bytes: those of *@user, or of all users if @user is NULL. */
static int trim_unused_indexes(struct retention_plan *plan, struct symbol_inventory *inventory,
			       const uid_t *user, int64_t excess, const char *reason)
{
	bool has_used_indexes = false;
	array_for_each(candidate, &inventory->candidates) {
		if (excess <= 0 || (user && build_key_get_owner(candidate->file->key) != *user))
			continue;
		if (candidate->owner) {
			has_used_indexes = true;
			continue;
		}
		candidate->is_selected = true;
		excess -= candidate->file->size;
	}
	if (excess > 0 && has_used_indexes)
		request_segment_after_growth(plan);
	return start_trimming(plan, inventory, reason);
}

/* Like symbol_quota_get_excess(), plus the size of the rejected index if @user owns it. */
static int64_t get_user_excess(const struct retention *retention, const struct symbol_quota *quota,
			       uid_t user, unsigned int percent)
{
	const struct rejected_index *rejected = &retention->rejected_index;
	return symbol_quota_get_excess(quota, user, percent) +
	       (int64_t)(rejected->owner == user ? rejected->size : 0);
}

static int enforce_quotas(struct retention_plan *plan, struct symbol_inventory *inventory,
			  const struct symbol_quota *quota)
{
	map_for_each(slot, &quota->size_by_uid) {
		uid_t user = slot->key;
		if (get_user_excess(plan->retention, quota, user, QUOTA_HIGH_PERCENT) <= 0)
			continue;
		char reason[RETENTION_REASON_SIZE], size[16];
		snprintf(reason, sizeof(reason),
			 "the builds of user %u had %s, close to their share of --max-size "
			 "(threshold %d%%)",
			 user, units_format_size(slot->value, size), QUOTA_HIGH_PERCENT);
		int ret = trim_unused_indexes(
			plan, inventory, &user,
			get_user_excess(plan->retention, quota, user, QUOTA_LOW_PERCENT), reason);
		if (ret != 0)
			return ret;
	}
	return 0;
}

static bool is_any_user_near_quota(const struct retention *retention,
				   const struct symbol_quota *quota)
{
	map_for_each(slot, &quota->size_by_uid)
		if (get_user_excess(retention, quota, slot->key, QUOTA_HIGH_PERCENT) > 0)
			return true;
	return false;
}

/*
 * Return the number of bytes of unused indexes to trim across all owners, and write the cause to
 * @reason.
 */
static uint64_t get_total_excess(const struct retention *retention,
				 char reason[static RETENTION_REASON_SIZE])
{
	if (retention->has_space_pressure) {
		retention_format_space_reason(retention, reason);
		return retention_get_excess_size(retention, RETENTION_LOW_PERCENT);
	}
	if (retention->symbols_size <=
	    retention_get_size_at_percent(retention, SYMBOLS_HIGH_PERCENT))
		return 0;
	char size[16];
	snprintf(reason, RETENTION_REASON_SIZE, "symbols had %s, over half of --max-size",
		 units_format_size(retention->symbols_size, size));
	return retention->symbols_size -
	       retention_get_size_at_percent(retention, SYMBOLS_LOW_PERCENT);
}

int retention_trim_unused_indexes(struct retention_plan *plan)
{
	struct retention *retention = plan->retention;
	retention->symbols_size_at_request =
		MIN(retention->symbols_size_at_request, retention->symbols_size);
	cleanup(symbol_inventory_free) struct symbol_inventory inventory = {};
	int ret = list_symbol_files(&inventory, plan);
	if (ret < 0)
		return ret;
	cleanup(symbol_quota_free) struct symbol_quota quota = {};
	ret = symbol_quota_measure(&quota, store_get_symbols_fd(plan->store), &inventory.files,
				   retention->limits.max_size);
	if (ret < 0)
		return error_sys(plan->err, -ret,
				 "cannot measure the size of the symbol indexes in symbols/");
	char reason[RETENTION_REASON_SIZE];
	uint64_t excess = get_total_excess(retention, reason);
	if (!excess && !is_any_user_near_quota(retention, &quota))
		return 0;

	ret = find_candidates(&inventory, plan);
	if (ret == 0)
		ret = enforce_quotas(plan, &inventory, &quota);
	if (ret == 0 && excess)
		ret = trim_unused_indexes(plan, &inventory, NULL, excess, reason);
	return ret;
}

/* Return the least recently touched unselected index of the owner with the most remaining bytes. */
static struct trim_candidate *find_largest_owners_index(struct symbol_inventory *inventory,
							const struct map *owner_sizes)
{
	struct trim_candidate *best = NULL;
	uint64_t best_size = 0;
	array_for_each(candidate, &inventory->candidates) {
		uint64_t size = map_get(owner_sizes, (uintptr_t)candidate->owner);
		if (!candidate->is_selected && size > best_size) {
			best = candidate;
			best_size = size;
		}
	}
	return best;
}

int retention_trim_used_indexes(struct retention_plan *plan)
{
	struct retention *retention = plan->retention;
	cleanup(symbol_inventory_free) struct symbol_inventory inventory = {};
	int ret = load_trim_candidates(&inventory, plan);
	if (ret < 0)
		return ret;

	cleanup(map_free) struct map owner_sizes = {};
	int64_t excess =
		-(int64_t)retention_get_size_at_percent(retention, RETENTION_RESERVE_PERCENT);
	array_for_each(candidate, &inventory.candidates) {
		uintptr_t owner = (uintptr_t)candidate->owner;
		if (!map_put(&owner_sizes, owner,
			     map_get(&owner_sizes, owner) + candidate->file->size))
			return error_no_memory(plan->err);
		excess += candidate->file->size;
	}
	excess = MIN(excess, (int64_t)retention_get_excess_size(retention, RETENTION_LOW_PERCENT));
	for (struct trim_candidate *candidate;
	     excess > 0 && (candidate = find_largest_owners_index(&inventory, &owner_sizes));) {
		candidate->is_selected = true;
		excess -= candidate->file->size;
		/* A map value cannot be 0, so clamp the owner's remaining size to 1 byte. */
		struct map_slot *slot = map_find_slot(&owner_sizes, (uintptr_t)candidate->owner);
		slot->value = MAX(slot->value - candidate->file->size, 1);
	}

	char reason[RETENTION_REASON_SIZE];
	ret = start_trimming(plan, &inventory, retention_format_space_reason(retention, reason));
	if (ret > 0 && plan->now.uptime_ms >= retention->next_request_ms) {
		retention->needs_new_segment = true;
		retention->next_request_ms = plan->now.uptime_ms + REINDEX_INTERVAL_MS;
	}
	return ret;
}

/* Request a new segment if an untrimmed index is in use. Returns 1 if so, 0 if not, or -errno. */
static int start_eviction_delay(struct retention_plan *plan)
{
	struct retention *retention = plan->retention;
	cleanup(symbol_inventory_free) struct symbol_inventory inventory = {};
	int ret = load_trim_candidates(&inventory, plan);
	if (ret < 0)
		return ret;
	array_for_each(candidate, &inventory.candidates) {
		if (!candidate->owner)
			continue;
		retention->needs_new_segment = true;
		retention->eviction_delay = (struct eviction_delay){
			.has_started = true,
			.previous_segment_id = retention->open_segment_id,
			.deadline_ms = plan->now.uptime_ms + NEW_SEGMENT_TIMEOUT_MS,
		};
		return 1;
	}
	return 0;
}

int retention_delay_eviction(struct retention_plan *plan)
{
	struct retention *retention = plan->retention;
	struct eviction_delay *delay = &retention->eviction_delay;
	if (retention->is_commit_blocked)
		return 0;
	if (retention->trim_skip_counts.count)
		return 1;
	if (retention->is_evicting || !retention->open_segment_id)
		return 0;
	if (!delay->has_started)
		return start_eviction_delay(plan);
	if (delay->previous_segment_id &&
	    delay->previous_segment_id != retention->open_segment_id) {
		delay->previous_segment_id = 0;
		/* Add one second, because mtimes are compared in whole seconds. */
		delay->deadline_ms = plan->now.uptime_ms + (TOUCH_GRACE_PERIOD_S + 1) * 1000;
	}
	return plan->now.uptime_ms < delay->deadline_ms;
}

int retention_delete_cache_file(struct retention_plan *plan)
{
	cleanup(symbol_inventory_free) struct symbol_inventory inventory = {};
	int ret = list_symbol_files(&inventory, plan);
	if (ret < 0)
		return ret;
	array_for_each(file, &inventory.files.entries) {
		if (!file->is_cache || file->size < FILE_SIZE_MIN ||
		    unlinkat(store_get_symbols_fd(plan->store), file->name, 0) < 0)
			continue;
		char size[16], reason[RETENTION_REASON_SIZE];
		retention_log_message(plan, "deleted symbols/%s, %s that a report had cached: %s",
				      file->name, units_format_size(file->size, size),
				      retention_format_space_reason(plan->retention, reason));
		return 1;
	}
	return 0;
}
