/* The choice of the time that an explanation examines, and of the resolution for each part. */
#ifndef EXPLAIN_PLAN_H
#define EXPLAIN_PLAN_H
#include "libpp/explain/query.h"

/* A longer range is scanned for incidents, and has no baseline of its own. */
#define PLAN_SCAN_SECONDS 3600

/* A part of the examined time whose segments either are all rolled up, or are all not. */
struct epoch {
	struct time_range range;
	bool is_rolled_up;
	/* If not empty, each of these segments is one bucket. The plan owns them. */
	struct segment_list segments;
};

struct plan {
	/* The recorded extent of each specification. @baseline is empty unless there are two. */
	struct time_range baseline, range;
	bool is_scan;
	ARRAY(struct epoch) epochs; /* They cover @range and some time around it, in time order. */
	struct load_inputs inputs[2];
};

/*
 * Fill the zero-initialized @plan, which the caller frees even on failure. This flushes a running
 * recorder. Returns 0 or -errno; -ENODATA if nothing was recorded in a selected range.
 */
int plan_create(struct plan *plan, struct explain_context *context);
void plan_free(struct plan *plan);

/* Return the epoch that contains @time, or else the nearest one. */
const struct epoch *plan_find_epoch(const struct plan *plan, int64_t time);

#endif
