/*
 * Tracks when a JVM may have freed code or classes.
 *
 * Memory is read well after the sample, and by then an address may hold another method. Re-reading
 * everything for each sample would be too expensive and would still not prove validity. Instead,
 * the JVM's counters of reclaimed code and unloaded classes are polled, which costs a few reads per
 * poll cycle. While they are unchanged, the caches are valid and current memory matches the memory
 * at the time of the sample. When they change, a new generation starts: cached entries are
 * revalidated before their next use, and new entries symbolize a sample only if they are known to
 * predate it.
 */
#ifndef HOTSPOT_HISTORY_H
#define HOTSPOT_HISTORY_H
#include "daemon/runtime/hotspot/layout.h"

#define HOTSPOT_SNAPSHOT_COUNT 64

struct hotspot_counter_snapshot {
	int64_t time;
	uint32_t code_freed, classes_freed, sweeps;
	uint32_t last_id; /* Highest compilation ID queued so far. */
};

/*
 * Garbage collectors free memory some time after they update the counters, so after a change the
 * generation is incremented again at increasing intervals.
 */
struct hotspot_generation {
	uint32_t number, grace_cycles;
	int64_t changed_ns, next_recheck_ns;
};

struct hotspot_history {
	const struct hotspot_layout *layout;
	uint64_t unloaded_classes_address; /* Address of the class unload counter. */
	uint32_t highest_id;		   /* Highest compilation ID among the blobs read. */
	struct hotspot_generation code, classes;
	uint64_t poll_cycle;
	struct hotspot_counter_snapshot latest, snapshots[HOTSPOT_SNAPSHOT_COUNT];
	size_t snapshot_count; /* Total count; @snapshots is a ring buffer. */
};

void hotspot_history_init(struct hotspot_history *history, const struct hotspot_layout *layout);

/*
 * Read the JVM's counters, unless the latest snapshot is still valid, and return whether a new
 * generation started. Call this once per poll cycle and after reading JVM memory.
 */
bool hotspot_history_update(struct hotspot_history *history);

/* Return whether the compilation with ID @id may have replaced code that ran at @time. */
bool hotspot_history_may_have_replaced_code(const struct hotspot_history *history, int64_t time,
					    uint32_t id);

/* Return whether a class that was in use at @time may have been unloaded. */
bool hotspot_history_may_have_unloaded_classes(const struct hotspot_history *history, int64_t time);

#endif
