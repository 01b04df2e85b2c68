/*
 * Off-CPU time in a store. A wait holds only what the kernel reported. Reports derive the thread's
 * state from that and from the stack, so a better rule also improves old recordings.
 */
#ifndef WAIT_H
#define WAIT_H
#include <stdint.h>

#include "libdb/format/wait_kinds.h"

/* What ended a wait. These values are part of the on-disk format. */
enum waker_kind {
	WAKER_UNKNOWN = 0,    /* the wakeup was not captured */
	WAKER_PENDING = 1,    /* the wait had not ended at the segment's last commit */
	WAKER_TASK = 2,	      /* has a task, and a stack unless that is 0 */
	WAKER_INTERRUPT = 3,  /* has no task; its stack, unless 0, is the interrupt handler's */
	WAKER_CPU_HOLDER = 4, /* for a runnable thread: the task that had the CPU; no stack */
	WAKER_IDLE_CPU = 5,   /* for a runnable thread: the CPU on which it resumed was idle */
	WAKER_KIND_COUNT
};

struct waker {
	uint8_t kind; /* enum waker_kind */
	bool is_truncated;
	uint32_t task;
	uint32_t stack; /* the stack node of the innermost frame */
};

struct wait_info {
	uint32_t task;
	uint32_t stack; /* the stack node of the innermost frame, which is in the scheduler */
	uint32_t cpu;	/* on which the thread last ran or resumed */
	uint8_t kind;	/* enum wait_kind */
	uint8_t object; /* enum wait_object */
	bool is_truncated;
	struct waker waker;
};

/* The part of one or more equal waits that lies in one time bucket. */
struct wait_row {
	struct wait_info info;
	/* The start of the bucket in Unix time. With a single bucket, the start of this part. */
	int64_t second;
	/* The samples really taken. A wait that spans several rows counts in the first one read. */
	uint64_t sample_count;
	uint64_t microseconds;
	/*
	 * The samples that count in an earlier row, but would count here if the range began here.
	 */
	uint64_t continued_count;
};

#endif
