/* Model-specific hardware events, looked up by name through libpfm4. */
#ifndef EVENTS_PFM_H
#define EVENTS_PFM_H
#include "daemon/ipc/event.h"
#include "daemon/supervisor/event_spec.h"
#include <stdio.h>

struct error;

/*
 * Look up @spec and set the description and encodings of @event. Returns 0 or -errno. If the event
 * does not exist, returns -ENOENT without setting @err.
 */
int events_pfm_find_event(const struct event_spec *spec, struct event *event, struct error *err);

/* Print the events and unit masks of each core PMU to @out. */
void events_pfm_print_events(FILE *out);

#endif
