#include "daemon/ipc/perf_event_set.h"

#include <unistd.h>

bool perf_events_read_values(const struct perf_event_handle *handle,
			     struct perf_event_values *values)
{
	*values = (struct perf_event_values){};
	return read(handle->fd, values, sizeof(*values)) > 0;
}

uint64_t perf_events_get_lost_count(const struct perf_events *perf_events)
{
	uint64_t lost_count = 0;
	array_for_each(cpu, &perf_events->cpus) {
		array_for_each(handle, &cpu->handles) {
			struct perf_event_values values;
			if (handle->is_sampler && perf_events_read_values(handle, &values))
				lost_count += values.lost_count;
		}
	}
	return lost_count;
}

/* Return the divisor that converts the value of @handle to the target's samples, or 0 if none. */
static uint64_t get_estimate_divisor(const struct perf_events *perf_events,
				     const struct perf_event_handle *handle)
{
	if (!handle->is_sampler || handle->is_cpu_wide)
		return 0;
	const struct event *event = &perf_events->events[source_get_event(handle->source)];
	enum source_kind kind = source_get_kind(handle->source);
	if (kind == SOURCE_TASK_TIME)
		return event->interval_ns;
	return kind == SOURCE_SAMPLER ? event->period : 0;
}

int64_t perf_events_estimate_sample_count(const struct perf_events *perf_events)
{
	bool samples_other_tasks = false;
	for (uint32_t i = 0; i < perf_events->event_count; i++)
		samples_other_tasks |=
			perf_events_samples_other_tasks(perf_events, &perf_events->events[i]);
	if (!samples_other_tasks)
		return INT64_MAX;
	double sample_count = 0;
	array_for_each(cpu, &perf_events->cpus) {
		array_for_each(handle, &cpu->handles) {
			struct perf_event_values values;
			uint64_t divisor = get_estimate_divisor(perf_events, handle);
			if (!divisor)
				continue;
			if (!perf_events_read_values(handle, &values))
				return INT64_MAX;
			bool is_time = source_get_kind(handle->source) == SOURCE_TASK_TIME;
			sample_count +=
				(double)(is_time ? values.running_ns : values.count) / divisor;
		}
	}
	return sample_count;
}
