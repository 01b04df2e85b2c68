/* Internal declarations shared by the perf_events*.c files. */
#ifndef PERF_EVENTS_PRIVATE_H
#define PERF_EVENTS_PRIVATE_H
#include <time.h>

#include "daemon/ipc/perf_event_set.h"
#include "daemon/supervisor/events.h"

struct cpu_list;

/* Every event in a ring must use the same clock and end its records in the same fields. */
static inline struct perf_event_attr perf_events_get_base_attr(void)
{
	return (struct perf_event_attr){
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_DUMMY,
		.sample_type = RING_COMMON_FIELDS,
		.sample_id_all = 1,
		.use_clockid = 1,
		.clockid = CLOCK_MONOTONIC,
		.exclude_kernel = 1,
		.exclude_hv = 1,
	};
}

/* Describe in @err why opening @event_name failed with the positive errno @code. Returns -@code. */
int perf_events_describe_error(const struct perf_events *perf_events, int code,
			       const char *event_name, struct error *err);

/* Choose ->ring_size and ->stack_copy_size, and map a ring for each CPU in @list. */
int perf_events_create_rings(struct perf_events *perf_events, const struct cpu_list *list,
			     struct error *err);

/* Map a ring for each CPU in @list that has none. Returns -ENOBUFS at the locked memory limit. */
int perf_events_add_rings(struct perf_events *perf_events, const struct cpu_list *list,
			  struct error *err);

/* Close the events of @cpu, and leave its ring mapped. */
void perf_events_close_on_cpu(struct cpu_events *cpu);

/* Close all events and unmap all rings. */
void perf_events_close_rings(struct perf_events *perf_events);

#endif
