#include "daemon/runtime/hotspot/history.h"

#include "daemon/runtime/reader.h"
#include "libutil/cleanup.h"
#include "libutil/cursor.h"
#include "libutil/units.h"

/* No JVM frees memory and reuses it for another method within this time. */
#define SNAPSHOT_VALIDITY_NS NSEC_PER_MSEC
#define SNAPSHOT_INTERVAL_NS (20 * NSEC_PER_MSEC)
/*
 * Freed memory appears valid until it is reused. Data read for a sample that predates a counter
 * change must therefore not be reused in a later poll cycle. Such samples can arrive for this many
 * further cycles.
 */
#define GRACE_CYCLES 2
#define RECHECK_INTERVAL_MIN_NS (500 * NSEC_PER_MSEC)
#define RECHECK_INTERVAL_MAX_NS (60000 * NSEC_PER_MSEC)
/* Maximum delay between queuing a compilation, which assigns its ID, and allocating its code. */
#define COMPILE_TIME_MAX_NS (500 * NSEC_PER_MSEC)
/* Number of compilations assumed to be in progress if no snapshot is old enough. */
#define RECENT_COMPILATIONS 512
/* If a JVM freed nothing for this long before it exited, its caches are assumed to be valid. */
#define QUIET_PERIOD_NS (2000 * NSEC_PER_MSEC)
#define INITIAL_GC_EPOCH 2
#define COUNTERS_SIZE_MAX (2 << 20)

/* Return the address of the 64-bit jstat counter @name, or 0 if the counters are disabled. */
static uint64_t find_counter(const struct hotspot_layout *layout, const char *name)
{
	uint64_t start = hotspot_read_field(layout, 0, VM_COUNTERS);
	uint64_t size = hotspot_read_field(layout, 0, VM_COUNTERS_END) - start;
	autofree uint8_t *copy = start && size <= COUNTERS_SIZE_MAX ? malloc(size + 1) : NULL;
	if (!copy || !process_read_memory(layout->process, start, copy, size))
		return 0;

	/* The name follows a header whose last member is the value's offset from the header. */
	const size_t header_size = 20;
	const uint8_t *found = memmem(copy, size, name, strlen(name) + 1);
	if (!found || (size_t)(found - copy) < header_size)
		return 0;
	struct cursor value_offset = cursor_create(found - 4, 4);
	return start + (found - copy) - header_size + cursor_read_u32(&value_offset);
}

static bool read_counters(const struct hotspot_history *history,
			  struct hotspot_counter_snapshot *snapshot)
{
	const struct hotspot_layout *layout = history->layout;
	if (hotspot_has_field(layout, VM_SWEPT)) {
		snapshot->code_freed = hotspot_read_field(layout, 0, VM_SWEPT);
		snapshot->sweeps = hotspot_read_field(layout, 0, VM_SWEEPS);
	} else if (hotspot_has_field(layout, VM_MARKINGS)) {
		/* From JDK 20 on, code is freed only after the collector has marked the heap. */
		snapshot->code_freed =
			hotspot_read_field(layout, 0, VM_MARKINGS) - INITIAL_GC_EPOCH;
	} else {
		/* No counter is available, so assume that code is freed in every poll cycle. */
		snapshot->code_freed = history->poll_cycle + 1;
	}
	snapshot->last_id = MAX(hotspot_read_field(layout, 0, VM_LAST_ID), history->highest_id);
	return process_read_memory(layout->process, history->unloaded_classes_address,
				   &snapshot->classes_freed, sizeof(snapshot->classes_freed));
}

static bool advance_generation(struct hotspot_generation *generation, bool changed, int64_t now,
			       bool is_new_cycle)
{
	if (changed) {
		generation->changed_ns = now;
		generation->grace_cycles = GRACE_CYCLES;
	} else if (is_new_cycle && generation->grace_cycles) {
		generation->grace_cycles--;
	} else if (!generation->changed_ns || now < generation->next_recheck_ns) {
		return false;
	}
	generation->number++;
	generation->next_recheck_ns =
		now + MIN(MAX(3 * (now - generation->changed_ns), RECHECK_INTERVAL_MIN_NS),
			  RECHECK_INTERVAL_MAX_NS);
	return true;
}

bool hotspot_history_update(struct hotspot_history *history)
{
	struct hotspot_counter_snapshot snapshot = { .time = units_get_time_ns(CLOCK_MONOTONIC) },
					*latest = &history->latest;
	uint64_t poll_cycle = reader_get_poll_cycle(history->layout->process);
	bool is_new_cycle = poll_cycle != history->poll_cycle;
	if (!is_new_cycle && snapshot.time - latest->time < SNAPSHOT_VALIDITY_NS)
		return false;
	history->poll_cycle = poll_cycle;

	if (!read_counters(history, &snapshot)) {
		/*
		 * The process has exited, so its last samples can be symbolized only from the
		 * caches.
		 */
		bool has_recent_unload =
			snapshot.time - history->classes.changed_ns < QUIET_PERIOD_NS;
		history->classes.number += has_recent_unload;
		history->code.number += has_recent_unload ||
					snapshot.time - history->code.changed_ns < QUIET_PERIOD_NS;
		latest->time = snapshot.time;
		return false;
	}

	/*
	 * The code of an unloaded class is invalid even before it is freed: it points to freed
	 * methods.
	 */
	bool unloaded = snapshot.classes_freed != latest->classes_freed;
	bool freed = unloaded || snapshot.code_freed != latest->code_freed;
	bool has_generation_ended =
		advance_generation(&history->code, freed, snapshot.time, is_new_cycle);
	has_generation_ended |=
		advance_generation(&history->classes, unloaded, snapshot.time, is_new_cycle);
	/*
	 * This thread may have been preempted while reading, so timestamp the snapshot afterwards.
	 */
	*latest = snapshot;
	snapshot.time = units_get_time_ns(CLOCK_MONOTONIC);
	if (!history->snapshot_count ||
	    snapshot.time >=
		    SNAPSHOT_INTERVAL_NS + history->snapshots[(history->snapshot_count - 1) %
							      HOTSPOT_SNAPSHOT_COUNT]
						   .time)
		history->snapshots[history->snapshot_count++ % HOTSPOT_SNAPSHOT_COUNT] = snapshot;
	return has_generation_ended;
}

void hotspot_history_init(struct hotspot_history *history, const struct hotspot_layout *layout)
{
	history->layout = layout;
	history->unloaded_classes_address = find_counter(layout, "java.cls.unloadedClasses");
	/* Fall back to the collection count, because only garbage collections unload classes. */
	if (!history->unloaded_classes_address)
		history->unloaded_classes_address = hotspot_read_field(layout, 0, VM_HEAP) +
						    hotspot_get_offset(layout, HEAP_COLLECTIONS);
	hotspot_history_update(history);
}

/*
 * Return the last snapshot that predates @time, or else the counter values of a newly started JVM.
 */
static struct hotspot_counter_snapshot find_snapshot_before(const struct hotspot_history *history,
							    int64_t time)
{
	uint32_t last_id = 0;
	for (size_t age = 1; age <= MIN(history->snapshot_count, HOTSPOT_SNAPSHOT_COUNT); age++) {
		const struct hotspot_counter_snapshot *snapshot =
			&history->snapshots[(history->snapshot_count - age) %
					    HOTSPOT_SNAPSHOT_COUNT];
		if (snapshot->time <= time)
			return *snapshot;
		last_id = snapshot->last_id;
	}
	return (struct hotspot_counter_snapshot){ .last_id = last_id -
							     MIN(last_id, RECENT_COMPILATIONS) };
}

bool hotspot_history_may_have_unloaded_classes(const struct hotspot_history *history, int64_t time)
{
	return find_snapshot_before(history, time).classes_freed != history->latest.classes_freed;
}

bool hotspot_history_may_have_replaced_code(const struct hotspot_history *history, int64_t time,
					    uint32_t id)
{
	struct hotspot_counter_snapshot before = find_snapshot_before(history, time);
	const struct hotspot_counter_snapshot *latest = &history->latest;
	/* The sweeper needs two more passes to free running code, unless its class was unloaded. */
	bool is_sweep_incomplete =
		hotspot_has_field(history->layout, VM_SWEEPS) && latest->sweeps - before.sweeps < 2;
	if (before.classes_freed == latest->classes_freed &&
	    (before.code_freed == latest->code_freed || is_sweep_incomplete))
		return false;
	return id > find_snapshot_before(history, time - COMPILE_TIME_MAX_NS).last_id;
}
