#include "libdb/store_clock.h"

#include <inttypes.h>
#include <stdio.h>

#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/map.h"
#include "libutil/units.h"

#define NO_OFFSET INT64_MIN
#define SETTING_PREFIX "boot_offset_"
#define SETTING_NAME_SIZE 40
/* Times in a catalog are clamped to this magnitude, so that their sums cannot overflow. */
#define TIME_MAX_MS (1LL << 48)

struct boot_interval {
	uint64_t id;
	int64_t offset_ms;	   /* store clock minus uptime */
	int64_t first_ms, last_ms; /* uptime range of the boot's segments */
};

struct boot_table {
	/* sorted by the wall-clock time of their first segments */
	ARRAY(struct boot_interval) boots;
	struct map index_by_id; /* index in @boots plus 1 */
};

static void boot_table_free(struct boot_table *table)
{
	array_free(&table->boots);
	map_free(&table->index_by_id);
}

struct clock_reading store_clock_read(uint64_t boot_id)
{
	return (struct clock_reading){ .wall_ms = units_get_time_ns(CLOCK_REALTIME) / NSEC_PER_MSEC,
				       .uptime_ms =
					       units_get_time_ns(CLOCK_BOOTTIME) / NSEC_PER_MSEC,
				       .boot_id = boot_id };
}

static int64_t clamp_time(int64_t time_ms)
{
	return MAX(MIN(time_ms, TIME_MAX_MS), -TIME_MAX_MS);
}

/*
 * Convert @wall_ms to an uptime in the boot of @segment. Without a boot id, the uptime is @wall_ms.
 */
static int64_t get_uptime(const struct segment_info *segment, int64_t wall_ms)
{
	return clamp_time(wall_ms) - (segment->boot_id ? clamp_time(segment->boot_ms) : 0);
}

static const char *format_setting_name(uint64_t boot_id, char name[static SETTING_NAME_SIZE])
{
	snprintf(name, SETTING_NAME_SIZE, SETTING_PREFIX "%016" PRIx64, boot_id);
	return name;
}

static struct boot_interval *find_boot(const struct boot_table *table, uint64_t id)
{
	uint64_t index = map_get(&table->index_by_id, id);
	return index ? &table->boots.items[index - 1] : NULL;
}

/* Record that boot @id was running from @first_ms to @last_ms. Returns false when out of memory. */
static bool add_uptime_range(struct store *store, struct boot_table *table, uint64_t id,
			     int64_t first_ms, int64_t last_ms)
{
	if (map_get(&table->index_by_id, id)) {
		struct boot_interval *boot = find_boot(table, id);
		boot->first_ms = MIN(boot->first_ms, first_ms);
		boot->last_ms = MAX(boot->last_ms, last_ms);
		return true;
	}
	char name[SETTING_NAME_SIZE];
	int64_t offset_ms = store_get_setting(store, format_setting_name(id, name), NO_OFFSET);
	if (offset_ms != NO_OFFSET)
		offset_ms = clamp_time(offset_ms);
	return array_push(&table->boots,
			  (struct boot_interval){ id, offset_ms, first_ms, last_ms }) &&
	       map_put(&table->index_by_id, id, table->boots.count);
}

/*
 * A failure to save the offset is ignored: recomputing it later cannot increase any segment's age.
 */
static void set_offset(struct store *store, struct boot_interval *boot, int64_t offset_ms)
{
	char name[SETTING_NAME_SIZE];
	boot->offset_ms = offset_ms;
	(void)store_set_setting(store, format_setting_name(boot->id, name), offset_ms, NULL);
}

/* The store clock's origin is the end of the latest format 1 segment that is not in the future. */
static void assign_format1_offset(struct store *store, struct boot_interval *boot,
				  const struct segment_list *segments, int64_t wall_ms)
{
	int64_t origin_ms = INT64_MIN;
	array_for_each(segment, &segments->entries)
		if (!segment->boot_id && segment->end_ms <= wall_ms)
			origin_ms = MAX(origin_ms, clamp_time(segment->end_ms));
	set_offset(store, boot, origin_ms == INT64_MIN ? -boot->last_ms : -origin_ms);
}

/* Assign consecutive store clock ranges to the boots without an offset, the running boot last. */
static void assign_new_boot_offsets(struct store *store, struct boot_table *table,
				    uint64_t running_id)
{
	int64_t latest_ms = 0;
	array_for_each(boot, &table->boots)
		if (boot->id && boot->offset_ms != NO_OFFSET)
			latest_ms = MAX(latest_ms, boot->offset_ms + boot->last_ms);
	array_for_each(boot, &table->boots) {
		if (boot->offset_ms != NO_OFFSET || boot->id == running_id)
			continue;
		set_offset(store, boot, latest_ms - boot->first_ms);
		latest_ms = clamp_time(boot->offset_ms + boot->last_ms);
	}
	struct boot_interval *running = find_boot(table, running_id);
	if (running->offset_ms == NO_OFFSET)
		set_offset(store, running, latest_ms - running->first_ms);
}

/* Return whether @name is the offset of a boot that has ended and has no segments. */
static bool is_unused_offset(const char *name, const void *table)
{
	size_t length = strlen(SETTING_PREFIX);
	return strncmp(name, SETTING_PREFIX, length) == 0 &&
	       !find_boot(table, strtoull(name + length, nullptr, 16));
}

static int64_t get_store_time(const struct boot_table *table, const struct segment_info *segment,
			      int64_t wall_ms)
{
	int64_t time_ms =
		find_boot(table, segment->boot_id)->offset_ms + get_uptime(segment, wall_ms);
	return segment->boot_id ? time_ms : MIN(time_ms, 0);
}

/*
 * A time namespace can shift CLOCK_BOOTTIME, so the age of a past segment is the minimum over both
 * clocks.
 */
static int64_t get_age(const struct segment_info *segment, int64_t elapsed_ms, int64_t wall_ms)
{
	if (segment->end_ms <= wall_ms)
		elapsed_ms = MIN(elapsed_ms, wall_ms - clamp_time(segment->end_ms));
	return MAX(elapsed_ms, 0);
}

static int compare_recording_order(const void *left, const void *right)
{
	const struct aged_segment *a = left, *b = right;
	if (a->start_ms != b->start_ms)
		return COMPARE(a->start_ms, b->start_ms);
	if (a->info.start_ms != b->info.start_ms)
		return COMPARE(a->info.start_ms, b->info.start_ms);
	return COMPARE(a->info.id, b->info.id);
}

int store_clock_list_segments(struct store *store, const struct clock_reading *now,
			      struct aged_segment_list *list, struct error *err)
{
	cleanup(array_free) struct segment_list segments = {};
	int ret = store_list_segments(store, NULL, INT64_MIN, INT64_MAX, &segments, err);
	if (ret < 0)
		return ret;
	cleanup(boot_table_free) struct boot_table table = {};
	array_for_each(segment, &segments.entries)
		if (!add_uptime_range(store, &table, segment->boot_id,
				      get_uptime(segment, segment->start_ms),
				      get_uptime(segment, segment->end_ms)))
			return error_no_memory(err);
	if (!add_uptime_range(store, &table, now->boot_id, now->uptime_ms, now->uptime_ms))
		return error_no_memory(err);

	struct boot_interval *format_1 = find_boot(&table, 0);
	if (format_1 && format_1->offset_ms == NO_OFFSET)
		assign_format1_offset(store, format_1, &segments, now->wall_ms);
	assign_new_boot_offsets(store, &table, now->boot_id);
	/* After a failure, the next call deletes them. */
	(void)store_delete_settings(store, is_unused_offset, &table, nullptr);

	int64_t now_ms = find_boot(&table, now->boot_id)->offset_ms + now->uptime_ms;
	array_for_each(info, &segments.entries) {
		struct aged_segment *segment = array_add(&list->entries);
		if (!segment)
			return error_no_memory(err);
		segment->info = *info;
		segment->start_ms = get_store_time(&table, info, info->start_ms);
		segment->end_ms = get_store_time(&table, info, info->end_ms);
		segment->age_ms = get_age(info, now_ms - segment->end_ms, now->wall_ms);
	}
	array_sort(&list->entries, compare_recording_order);
	return 0;
}
