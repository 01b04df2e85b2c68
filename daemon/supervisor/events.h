/* Parsing of event specifications, and their translation to perf_event_attr. */
#ifndef EVENTS_H
#define EVENTS_H
#include <linux/perf_event.h>
#include <stdio.h>

#include "daemon/ipc/event.h"
#include "daemon/supervisor/event_spec.h"
#include "libdb/format/model.h"

#define EVENT_DEFAULT "cpu-clock"
#define EVENT_MALLOC "malloc" /* not a perf event; see recording_malloc.h */

struct buffer;
struct error;

/* Split the specification @text into the fields of @spec. Returns 0 or -errno. */
int event_split_spec(const char *text, struct event_spec *spec, struct error *err);

/*
 * Parse the specification @text into @event. @frequency determines the default period of the clock
 * and cycles events. Returns 0 or -errno.
 */
int event_parse_spec(const char *text, uint32_t frequency, struct event *event, struct error *err);

/*
 * Encode @event in @attr for a CPU whose PMU is @hybrid_pmu (see cpus_get_hybrid_pmu()). Returns
 * false if that core type does not support the event.
 */
bool event_encode_attr(const struct event *event, uint32_t hybrid_pmu,
		       struct perf_event_attr *attr);

/* Append to @advice the options that lower the sample rate of the @event_count @events. */
void events_format_rate_advice(const struct event *events, uint32_t event_count,
			       struct buffer *advice);

/* Print the events that are available on this machine to @out. */
void events_print_available(FILE *out);

/* Call perf_event_open(2). Returns a descriptor or -errno. */
int event_open_fd(struct perf_event_attr *attr, int pid, int cpu, unsigned long flags);

#endif
