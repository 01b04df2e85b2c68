/*
 * Memory in a store: usage from the kernel's counters, OOM kills, and the events whose rows
 * attribute bytes to stacks.
 *
 * Bytes are attributed by pairs of events of UNIT_BYTES. A row of the first event adds bytes to a
 * stack. A row of the second removes them again: it has the task and the stack of the first row,
 * possibly in a later segment, and the time since that row as its age. No row removes the bytes
 * that a process holds when it exits or calls exec.
 */
#ifndef FORMAT_MEMORY_H
#define FORMAT_MEMORY_H
#include "libdb/format/model.h"

/* These names are part of the on-disk format. */
#define EVENT_MEMORY_TOUCHED "memory-touched"
#define EVENT_MEMORY_RELEASED "memory-released"
#define EVENT_MALLOC_ALLOCATED "malloc-allocated"
#define EVENT_MALLOC_FREED "malloc-freed"

/* These values are stored in a fleet, and must not change. */
enum memory_role {
	MEMORY_ROLE_NONE,
	MEMORY_ROLE_TOUCHED,
	MEMORY_ROLE_RELEASED,
	MEMORY_ROLE_ALLOCATED,
	MEMORY_ROLE_FREED,
	MEMORY_ROLE_COUNT
};

/* Return the name of the event that has @role, or "" for MEMORY_ROLE_NONE. */
static inline const char *memory_get_event_name(enum memory_role role)
{
	static const char *const names[MEMORY_ROLE_COUNT] = {
		"",
		EVENT_MEMORY_TOUCHED,
		EVENT_MEMORY_RELEASED,
		EVENT_MALLOC_ALLOCATED,
		EVENT_MALLOC_FREED,
	};
	return names[role];
}

static inline enum memory_role memory_get_event_role(const struct event_info *event)
{
	for (enum memory_role role = MEMORY_ROLE_TOUCHED; role < MEMORY_ROLE_COUNT; role++)
		if (event->unit == UNIT_BYTES &&
		    strcmp(event->name, memory_get_event_name(role)) == 0)
			return role;
	return MEMORY_ROLE_NONE;
}

/* Return whether the sample files of a segment of @run can have only rows of event 0. */
static inline bool run_has_single_cpu_event(const struct run_info *run)
{
	for (uint32_t i = 1; i < run->event_count; i++)
		if (event_is_on_cpu(&run->events[i]))
			return false;
	return run->event_count && event_is_on_cpu(&run->events[0]);
}

/*
 * Return the acquisition time @second of a release, rounded for a segment that starts at
 * @start_second and has buckets of @bucket_seconds. A report subtracts a release if that time is in
 * its range, so the time must stay in the bucket and the segment of the acquiring row. The step of
 * an earlier segment is unknown, so a time that may be in one stays exact.
 */
static inline int64_t memory_round_acquisition_time(int64_t second, int64_t start_second,
						    uint32_t bucket_seconds)
{
	if (second <= start_second)
		return second;
	int64_t rounded = second - second % bucket_seconds;
	return rounded > start_second ? rounded : start_second + 1;
}

struct memory_sizes {
	uint64_t anon_bytes;   /* resident anonymous memory */
	uint64_t shared_bytes; /* resident shared memory and mapped tmpfs files */
	uint64_t swap_bytes;
};

/*
 * The usage of a process from @second until the next record whose task has the same tgid, or until
 * the segment ends.
 */
struct memory_usage {
	int64_t second;		   /* Unix time */
	struct memory_sizes sizes; /* all 0 once the process has exited */
	uint32_t task;		   /* of the process's main thread */
};

struct oom_kill {
	int64_t time_ms;	   /* Unix time */
	struct memory_sizes sizes; /* of the victim */
	uint32_t task;		   /* of the victim's main thread */
	/* The cgroup whose limit was reached, or "" if the machine ran out of memory. */
	const char *limit_cgroup;
	uint64_t limit_bytes; /* 0 if unknown */
};

#endif
