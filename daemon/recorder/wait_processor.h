/*
 * Adds off-CPU time to the current segment. A wait arrives either as a sample, when its thread
 * resumes, or from a sweep, which opens it until the thread resumes.
 */
#ifndef WAIT_PROCESSOR_H
#define WAIT_PROCESSOR_H
#include "daemon/recorder/hook_stacks.h"

/* Set the first group of fields, and zero the rest. If all are zero, it does nothing. */
struct wait_processor {
	struct hook_stacks *stacks;
	volatile struct hook_control *control; /* NULL if off-CPU time is not recorded */

	struct map threads; /* struct thread_wait, by tid */
	/* The events that a sweep has read and not yet opened, by tid. */
	struct map pending_claims;
	/* An earlier segment or recorder has stored the time of claimed waits before this time. */
	int64_t claims_start_ns;
	bool has_claims;    /* a sweep has opened the waits since @claims_start_ns */
	int64_t gap_end_ns; /* the end of the last interval that no segment covers */
	int64_t sweep_ns;   /* the wall time spent on sweeps; the owner resets it */
};

void wait_processor_free(struct wait_processor *waits);

/* Drop the open waits of the previous segment. The current one began at @start_ns. */
void wait_processor_begin_segment(struct wait_processor *waits, int64_t start_ns, bool follows_gap);

/* End the open wait of the thread @tid, which exited at @time, if its resume event is missing. */
void wait_processor_handle_exit(struct wait_processor *waits, uint32_t tid, int64_t time);

/* Any open wait may have ended unnoticed, so have the next sweep claim all of them again. */
void wait_processor_handle_lost_events(struct wait_processor *waits);

/* Process @event, a resume or a wakeup, which is the current event of @waits->stacks. */
void wait_processor_handle_event(struct wait_processor *waits, const struct hook_event *event);

/* Attach the runtimes of the process of @event, and return it; NULL unless it is a target. */
struct process *wait_processor_prepare_process(struct wait_processor *waits,
					       const struct hook_event *event);

/* Capture the blocked thread of @event, a HOOK_EVENT_CLAIMED, and open its wait. */
void wait_processor_open_wait(struct wait_processor *waits, const struct hook_event *event);

#endif
