/* The settings and quotas that apply to the runtime readers of all processes. */
#ifndef SETTINGS_H
#define SETTINGS_H
#include "libutil/map.h"

/* See code_quota.h. A zeroed quota has no limit. */
struct code_quota {
	uint64_t max_size; /* Maximum size of the store, in bytes. */
	bool has_buckets;  /* False when a single command is recorded. */
	/* Owner -> the CLOCK_MONOTONIC time at which the owner's bucket is full again. */
	struct map refill_times;
	uint32_t segment_generation; /* The segment that @segment_size refers to. */
	uint64_t segment_size;
};

struct runtime_settings {
	uint32_t disabled_mask; /* one bit per index in runtime_table */
	struct code_quota code_quota;
};

#endif
