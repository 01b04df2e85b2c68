/* Passes the events of the memory hooks to the memory tracker. */
#ifndef MEMORY_EVENTS_H
#define MEMORY_EVENTS_H
#include "daemon/recorder/hook_stacks.h"
#include "daemon/recorder/memory_tracker.h"

/* Unwind and add the sample @event, a HOOK_EVENT_MEMORY, which is the current event of @stacks. */
void memory_events_add_sample(struct memory_tracker *tracker, struct hook_stacks *stacks,
			      const struct hook_event *event);

/* Apply @event, which has no stack, to the processes of @processor. */
void memory_events_apply(struct memory_tracker *tracker, const struct sample_processor *processor,
			 const struct memory_event *event);

/* Add the OOM kill @event, if its victim is a target of @processor. */
void memory_events_add_oom_kill(struct memory_tracker *tracker,
				const struct sample_processor *processor,
				const struct oom_event *event);

#endif
