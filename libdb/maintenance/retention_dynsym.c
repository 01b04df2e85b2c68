#include "libdb/maintenance/retention_dynsym.h"

#include <stdio.h>

#include "libdb/maintenance/deletion_log.h"
#include "libdb/maintenance/dynsym_accounting.h"
#include "libdb/maintenance/rollup.h"
#include "libutil/error.h"
#include "libutil/units.h"

#define TIME_SLICE_NS (NSEC_PER_SEC / 2)
/* The minimum saving that justifies rewriting a segment. */
#define DROPPED_SIZE_MIN 4096

enum dynsym_part {
	PART_CODE,
	PART_NAMES,
};

struct segment_usage {
	int64_t segment_id;
	struct dynsym_usage usage;
};

/* Cached measurements of closed segments, which are immutable. Freed when space pressure ends. */
struct retention_dynsym_cache {
	ARRAY(struct segment_usage) usages;
	struct map measured_segments; /* set of segment ids */
	struct pool owners;
};

void retention_dynsym_cache_destroy(struct retention_dynsym_cache *cache)
{
	if (!cache)
		return;
	array_free(&cache->usages);
	map_free(&cache->measured_segments);
	pool_free(&cache->owners);
	free(cache);
}

static int measure_owner_usage(struct retention_plan *plan, int64_t id,
			       struct dynsym_accounting *accounting)
{
	cleanup(segment_close_p) struct segment *segment = NULL;
	int ret = segment_open(plan->store, id, &segment, plan->err);
	if (ret < 0)
		return ret;
	return dynsym_accounting_measure_segment(
		accounting, segment, &plan->retention->dynsym_usage_cache->owners, plan->err);
}

static int measure_segment(struct retention_plan *plan, int64_t id)
{
	struct retention_dynsym_cache *cache = plan->retention->dynsym_usage_cache;
	cleanup(dynsym_accounting_free) struct dynsym_accounting accounting = {};
	int ret = measure_owner_usage(plan, id, &accounting);
	if (ret < 0 && ret != -EBADMSG && ret != -ENOENT)
		return ret;
	array_for_each(usage, &accounting.usages)
		if (!array_push(&cache->usages, (struct segment_usage){ id, *usage }))
			return error_no_memory(plan->err);
	return map_put(&cache->measured_segments, id, 1) ? 0 : error_no_memory(plan->err);
}

/* Returns 0 when all closed segments are measured, 1 if the time slice expires first, or -errno. */
static int measure_segments(struct retention_plan *plan)
{
	struct retention *retention = plan->retention;
	if (!retention->dynsym_usage_cache &&
	    !(retention->dynsym_usage_cache = calloc(1, sizeof(*retention->dynsym_usage_cache))))
		return error_no_memory(plan->err);
	int64_t deadline = units_get_time_ns(CLOCK_MONOTONIC) + TIME_SLICE_NS;
	array_for_each(segment, &plan->segments.entries) {
		if (segment->is_open ||
		    map_get(&retention->dynsym_usage_cache->measured_segments, segment->info.id))
			continue;
		int ret = measure_segment(plan, segment->info.id);
		if (ret < 0)
			return ret;
		if (units_get_time_ns(CLOCK_MONOTONIC) >= deadline)
			return 1;
	}
	return 0;
}

static uint64_t get_part_size(const struct dynsym_usage *usage, enum dynsym_part part)
{
	return part == PART_CODE ? usage->code_size : usage->name_size;
}

/* The owner and segment whose data is dropped next. */
struct drop_selection {
	enum dynsym_part part;
	const char *owner; /* NULL if there is nothing to drop */
	uint64_t total_size;
	const struct aged_segment *segment;
	uint64_t size_in_segment;
	struct dynsym_accounting accounting; /* of @segment */
};

static void selection_free(struct drop_selection *selection)
{
	dynsym_accounting_free(&selection->accounting);
}

/*
 * Fill @segments, keyed by id, with the segments from which @part may be dropped. Returns false
 * when out of memory.
 */
static bool list_eligible_segments(struct retention_plan *plan, enum dynsym_part part,
				   struct map *segments)
{
	array_for_each(segment, &plan->segments.entries) {
		if (map_get(&plan->retention->damaged_segments, segment->info.id) ||
		    (part == PART_NAMES && !retention_can_delete_segment(segment)))
			continue;
		if (!map_put_pointer(segments, segment->info.id, segment))
			return false;
	}
	return true;
}

static int select_largest_owner(struct retention_plan *plan, struct drop_selection *selection)
{
	const struct retention_dynsym_cache *cache = plan->retention->dynsym_usage_cache;
	cleanup(map_free) struct map segments = {}, totals = {};
	if (!list_eligible_segments(plan, selection->part, &segments))
		return error_no_memory(plan->err);
	array_for_each(item, &cache->usages) {
		uint64_t size = get_part_size(&item->usage, selection->part);
		if (size < DROPPED_SIZE_MIN || !map_get(&segments, item->segment_id))
			continue;
		uint64_t total_size = map_get(&totals, (uintptr_t)item->usage.owner) + size;
		if (!map_put(&totals, (uintptr_t)item->usage.owner, total_size))
			return error_no_memory(plan->err);
		if (total_size > selection->total_size) {
			selection->owner = item->usage.owner;
			selection->total_size = total_size;
		}
	}

	array_for_each(item, &cache->usages) {
		const struct aged_segment *segment = map_get_pointer(&segments, item->segment_id);
		uint64_t size = get_part_size(&item->usage, selection->part);
		if (item->usage.owner != selection->owner || !segment || size < DROPPED_SIZE_MIN)
			continue;
		/*
		 * The plan's segments are sorted oldest first, so a lower address means an older
		 * segment.
		 */
		if (!selection->segment || segment < selection->segment) {
			selection->segment = segment;
			selection->size_in_segment = size;
		}
	}
	return 0;
}

static void strip_entry(const void *context, uint32_t image, uint32_t entry_index,
			struct dynsym_entry *entry)
{
	const struct drop_selection *selection = context;
	if (dynsym_accounting_get_owner(&selection->accounting, image, entry_index) !=
	    selection->owner)
		return;
	entry->code = NULL;
	if (selection->part == PART_NAMES)
		*entry = (struct dynsym_entry){ .name = "",
						.flags = entry->flags,
						.size = entry->size };
}

static int rewrite_segment(struct retention_plan *plan, struct drop_selection *selection)
{
	const struct segment_info *info = &selection->segment->info;
	struct segment_copier_filter filter = { .edit_entry = strip_entry, .context = selection };
	if (selection->part == PART_NAMES)
		filter.diagnostic =
			"some names of JIT or interpreted code were dropped to keep the store "
			"within --max-size";
	int ret = measure_owner_usage(plan, info->id, &selection->accounting);
	if (ret == 0)
		ret = rollup_rewrite_segment(plan->store, info, &filter, plan->err);
	if (ret == -EBADMSG)
		return map_put(&plan->retention->damaged_segments, info->id, 1)
			       ? 1
			       : error_no_memory(plan->err);
	if (ret < 0)
		return ret;

	struct deletion_summary summary = {};
	deletion_summary_add(&summary, info);
	char size[16], samples[DELETION_SUMMARY_SIZE], reason[RETENTION_REASON_SIZE];
	retention_log_message(
		plan, "dropped %s of %s of %s, and kept the %s, of the session '%s': %s",
		units_format_size(selection->size_in_segment, size),
		selection->part == PART_CODE ? "JIT code bytes" : "function names",
		selection->owner, deletion_summary_format(&summary, samples), info->session,
		retention_format_space_reason(plan->retention, reason));
	return 1;
}

/*
 * Drop @part from one segment of the owner with the highest usage, if that usage exceeds
 * @allowed_size.
 */
static int drop_dynsym_part(struct retention_plan *plan, enum dynsym_part part,
			    uint64_t allowed_size)
{
	if (retention_get_available_disk_space(store_get_directory_fd(plan->store)) <= 0)
		return 0;
	int ret = measure_segments(plan);
	if (ret != 0)
		return ret;
	cleanup(selection_free) struct drop_selection selection = { .part = part };
	ret = select_largest_owner(plan, &selection);
	if (ret < 0 || !selection.segment || selection.total_size <= allowed_size)
		return ret;
	return rewrite_segment(plan, &selection);
}

int retention_drop_code(struct retention_plan *plan)
{
	return drop_dynsym_part(plan, PART_CODE, 0);
}

int retention_drop_names(struct retention_plan *plan)
{
	return drop_dynsym_part(
		plan, PART_NAMES,
		retention_get_size_at_percent(plan->retention, RETENTION_RESERVE_PERCENT));
}
