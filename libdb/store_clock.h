/*
 * Segment ages, computed so that an incorrect wall clock cannot increase them.
 *
 * The store clock is monotonic across reboots. Within a boot it is CLOCK_BOOTTIME plus a per-boot
 * offset that is saved in the settings. A new boot continues from the end of the latest segment,
 * because downtime is indistinguishable from a clock jump. Format 1 segments have no boot id, and
 * end at the origin of the store clock.
 */
#ifndef STORE_CLOCK_H
#define STORE_CLOCK_H
#include "libdb/store.h"

struct clock_reading {
	int64_t wall_ms;   /* CLOCK_REALTIME */
	int64_t uptime_ms; /* CLOCK_BOOTTIME */
	uint64_t boot_id;  /* as in struct run_info */
};

/* Return the current clock values of the running kernel, whose boot id is @boot_id. */
struct clock_reading store_clock_read(uint64_t boot_id);

struct aged_segment {
	struct segment_info info;
	int64_t start_ms, end_ms; /* store clock times */
	int64_t age_ms;		  /* lower bound on the time since the segment ended */
	bool is_open;		  /* set by retention if a recorder may still append to it */
};

struct aged_segment_list {
	ARRAY(struct aged_segment) entries;
};

/*
 * Fill the empty @list with all segments in the order of their recording, and their ages at @now.
 * If the store is writable, this also saves the offsets of new boots and deletes unused ones.
 */
int store_clock_list_segments(struct store *store, const struct clock_reading *now,
			      struct aged_segment_list *list, struct error *err);

#endif
