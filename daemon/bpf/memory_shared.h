/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The events that the memory hooks send through the hook ring. Times are on CLOCK_MONOTONIC, and
 * pids are those in the daemon's namespace. doc/internals/memory.md describes the method.
 */
#ifndef BPF_MEMORY_SHARED_H
#define BPF_MEMORY_SHARED_H
#include <linux/types.h>

#define MEMORY_PAGE_SHIFT 12
/* The shortest sampling period of pages. */
#define PAGE_PERIOD_SHIFT_MIN 18
#define OOM_CGROUP_NAMES_SIZE 2048

enum memory_event_type {
	MEMORY_EVENT_TOUCHED,	/* a sample: the page at @address has become resident */
	MEMORY_EVENT_RELEASED,	/* the pages of the range are unmapped or replaced */
	MEMORY_EVENT_MOVED,	/* the pages of the range are now at @new_address */
	MEMORY_EVENT_USAGE,	/* only @counters is set */
	MEMORY_EVENT_ALLOCATED, /* a sample: an allocation function has returned @address */
	MEMORY_EVENT_FREED,	/* the allocation at @address is freed */
};

struct memory_counters {
	__u64 anon_bytes, shared_bytes, swap_bytes;
};

/* A sample is a part of a struct hook_event. Any other event is a COPY_MEMORY_EVENT record. */
struct memory_event {
	__u64 time;
	__u32 pid, type;
	union {
		struct {
			__u64 address, size;
			union {
				__u64 weight_bytes; /* of a sample */
				__u64 new_address;
			};
		};
		struct memory_counters counters;
	};
};

struct oom_event {
	__u64 time;
	struct memory_counters counters; /* of the victim */
	__u64 limit_bytes;		 /* of the cgroup; 0 if the machine ran out of memory */
	__u32 pid, cgroup_depth;
	/* @cgroup_depth NUL-terminated components of that cgroup's path, from the innermost. */
	char cgroup_names[OOM_CGROUP_NAMES_SIZE];
};

#endif
