/* Restarting the clock events' timers with new periods (clock_periods.h). */
#include <sys/ioctl.h>

#include "daemon/supervisor/clock_periods.h"
#include "daemon/supervisor/perf_events.h"
#include "daemon/supervisor/perf_events_private.h"

/*
 * A cgroup's timers advance only while its tasks run, so restarting them at every deadline would
 * discard most of a mostly idle cgroup's time. Instead, restart with a probability equal to the
 * fraction of @elapsed_ns for which @timer has run.
 */
static bool is_cgroup_restart_due(struct perf_event_handle *timer, int64_t elapsed_ns)
{
	struct perf_event_values values;
	if (!perf_events_read_values(timer, &values))
		return false;
	double running_fraction = (double)(values.count - timer->last_count) / elapsed_ns;
	timer->last_count = values.count;
	return clock_periods_run_bernoulli_trial(running_fraction);
}

static void restart_event_timers(struct perf_events *perf_events, uint32_t event_index,
				 int64_t elapsed_ns)
{
	uint64_t periods[CLOCK_TIMER_COUNT];
	clock_periods_generate(perf_events->events[event_index].period, CLOCK_CPU_TIMERS, periods);
	array_for_each(cpu, &perf_events->cpus) {
		bool is_due = true;
		array_for_each(handle, &cpu->handles) {
			enum source_kind kind = source_get_kind(handle->source);
			if (source_get_event(handle->source) != event_index ||
			    kind > SOURCE_SECOND_TIMER)
				continue;
			/*
			 * Restart both timers together, because only their combined rate is
			 * correct.
			 */
			if (kind == SOURCE_SAMPLER && perf_events->scope == SCOPE_CGROUP)
				is_due = is_cgroup_restart_due(handle, elapsed_ns);
			if (is_due)
				ioctl(handle->fd, PERF_EVENT_IOC_PERIOD, &periods[kind]);
		}
	}
}

int64_t perf_events_restart_timers(struct perf_events *perf_events, int64_t now)
{
	int64_t deadline = INT64_MAX;
	for (uint32_t i = 0; i < perf_events->event_count; i++) {
		const struct event *event = &perf_events->events[i];
		if (!event->is_clock || !perf_events_is_cpu_wide(perf_events, event))
			continue;
		struct timer_restart *restart = &perf_events->restarts[i];
		if (now >= restart->next_ns) {
			if (restart->last_ns)
				restart_event_timers(perf_events, i, now - restart->last_ns);
			restart->last_ns = now;
			restart->next_ns =
				now + clock_periods_generate_restart_delay(event->period);
		}
		deadline = MIN(deadline, restart->next_ns);
	}
	return deadline;
}
