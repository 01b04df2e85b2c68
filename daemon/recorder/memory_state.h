/* The memory tracker's state for one address space, shared by memory_tracker.c and page_audit.c. */
#ifndef MEMORY_STATE_H
#define MEMORY_STATE_H
#include "daemon/recorder/live_samples.h"
#include "daemon/recorder/usage_monitor.h"

/* Each kind has its own pair of events and its own tables of live samples. */
enum memory_kind {
	MEMORY_PAGES,	    /* EVENT_MEMORY_TOUCHED and EVENT_MEMORY_RELEASED */
	MEMORY_ALLOCATIONS, /* EVENT_MALLOC_ALLOCATED and EVENT_MALLOC_FREED */
	MEMORY_KIND_COUNT
};

struct memory_state {
	uint64_t serial; /* unique among the address spaces of a recorder */
	struct usage_state usage;
	struct live_samples samples[MEMORY_KIND_COUNT];
	/* When its pages were last audited, or first sampled, and its usage at that time. */
	int64_t audited_ns;
	struct memory_sizes audited_sizes;
	int64_t last_touch_ns;
};

#endif
