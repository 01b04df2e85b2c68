/* Converts the events of the hooks to the tasks, stacks and wakers of a segment. */
#ifndef HOOK_STACKS_H
#define HOOK_STACKS_H
#include "daemon/bpf/hook_shared.h"
#include "daemon/recorder/sample_processor.h"

/* Set @processor, and zero the rest. */
struct hook_stacks {
	struct sample_processor *processor;
	struct map frame_classes; /* a cache, by kernel address */
	struct sample sample;	  /* of the current event */
};

/*
 * Begin @stacks->sample from @event. The caller then adds the event's records to it. The other
 * functions apply to this event.
 */
void hook_stacks_begin_event(struct hook_stacks *stacks, const struct hook_event *event);

/* Return whether the thread of the event belongs to the recording's target. */
bool hook_stacks_is_target(struct hook_stacks *stacks);

/* Unwind and intern the thread of @event. Returns false on failure. */
bool hook_stacks_intern_thread(struct hook_stacks *stacks, const struct hook_event *event,
			       struct interned_stack *stack);

/*
 * Intern the waiting thread of @event, and fill @info except its waker. Returns false on failure.
 */
bool hook_stacks_intern_waiter(struct hook_stacks *stacks, const struct hook_event *event,
			       struct wait_info *info);

/* Return the waker that @event, a HOOK_EVENT_WAKING, describes. */
struct waker hook_stacks_intern_waker(struct hook_stacks *stacks, const struct hook_event *event);

/* Return the task that had the CPU while the thread of @event was runnable. */
struct waker hook_stacks_intern_cpu_holder(struct hook_stacks *stacks,
					   const struct hook_event *event);

#endif
