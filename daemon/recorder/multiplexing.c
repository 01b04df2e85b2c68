#include "daemon/recorder/multiplexing.h"

#include "daemon/target/segment_output.h"
#include "libutil/units.h"

/*
 * Reading an event interrupts its CPU, so reads are rate-limited. The limit does not apply at
 * startup, because the first samples need a scale.
 */
#define UPDATE_INTERVAL_NS (200 * NSEC_PER_MSEC)
/*
 * The kernel rotates events at every tick, so one time slice would dominate a shorter measurement.
 */
#define REFERENCE_MIN_NS (40 * NSEC_PER_MSEC)
#define UNSCHEDULED_TIMEOUT_NS (500 * NSEC_PER_MSEC)
/* Smaller scales are noise: an event and its reference are read at slightly different times. */
#define SCALE_MIN 1.02

/*
 * The reference is a software event on the same CPU and tasks, which is never rotated out. The
 * event's own time_enabled is unsuitable, because a per-task event also counts the time on other
 * CPUs.
 */
struct cpu_times {
	uint64_t running_ns[STORE_EVENTS_MAX], reference_ns[STORE_EVENTS_MAX];
	uint32_t event_mask;
};

static bool read_cpu_times(const struct perf_events *perf_events, const struct cpu_events *cpu,
			   struct cpu_times *times)
{
	*times = (struct cpu_times){};
	array_for_each(perf_event, &cpu->handles) {
		uint32_t event_index = source_get_event(perf_event->source);
		enum source_kind kind = source_get_kind(perf_event->source);
		if (!perf_event->is_sampler || !perf_events->events[event_index].is_hardware ||
		    kind == SOURCE_TASK_TIME)
			continue;
		struct perf_event_values values;
		if (!perf_events_read_values(perf_event, &values))
			return false;
		if (kind == SOURCE_TIME_REFERENCE) {
			times->reference_ns[event_index] += values.running_ns;
		} else {
			times->running_ns[event_index] += values.running_ns;
			times->event_mask |= 1U << event_index;
		}
	}
	return true;
}

static void update_schedule(struct event_schedule *schedule, uint64_t running_ns,
			    uint64_t reference_ns, const char *event_name,
			    struct segment_output *output)
{
	int64_t running_delta_ns = running_ns - schedule->running_ns;
	int64_t reference_delta_ns = reference_ns - schedule->reference_ns;
	if (running_delta_ns <= 0) {
		if (reference_delta_ns < UNSCHEDULED_TIMEOUT_NS)
			return;
		segment_output_add_diagnostic(
			output,
			"the event '%s' was not counted for some time: the PMU had no free "
			"counter; specify fewer --event options",
			event_name);
		*schedule = (struct event_schedule){ running_ns, reference_ns, schedule->scale };
		return;
	}
	if (reference_delta_ns < REFERENCE_MIN_NS)
		return;
	double scale = (double)reference_delta_ns / running_delta_ns;
	*schedule =
		(struct event_schedule){ running_ns, reference_ns, scale < SCALE_MIN ? 1 : scale };
	if (schedule->scale > 1)
		segment_output_add_diagnostic(
			output,
			"the event '%s' was multiplexed: its counts are estimates, scaled by "
			"the time that it was on the PMU",
			event_name);
}

static struct cpu_schedules *get_cpu_schedules(struct multiplexing *multiplexing, uint32_t cpu)
{
	size_t cpu_count = (size_t)cpu + 1;
	if (!array_reserve(&multiplexing->cpus, cpu_count) || !multiplexing->cpus.items)
		return NULL;
	while (multiplexing->cpus.count < cpu_count)
		multiplexing->cpus.items[multiplexing->cpus.count++] = (struct cpu_schedules){};
	return &multiplexing->cpus.items[cpu];
}

static bool has_hardware_event(const struct perf_events *perf_events)
{
	for (uint32_t i = 0; i < perf_events->event_count; i++)
		if (perf_events->events[i].is_hardware)
			return true;
	return false;
}

void multiplexing_update(struct multiplexing *multiplexing, const struct perf_events *perf_events,
			 int64_t now_ns, struct segment_output *output)
{
	if (!multiplexing->first_update_ns)
		multiplexing->first_update_ns = now_ns;
	bool is_starting = now_ns - multiplexing->first_update_ns < UPDATE_INTERVAL_NS;
	if (!has_hardware_event(perf_events) ||
	    (!is_starting && now_ns - multiplexing->last_update_ns < UPDATE_INTERVAL_NS))
		return;
	multiplexing->last_update_ns = now_ns;

	array_for_each(cpu, &perf_events->cpus) {
		struct cpu_schedules *schedules = get_cpu_schedules(multiplexing, cpu->cpu);
		struct cpu_times times;
		if (!schedules || !read_cpu_times(perf_events, cpu, &times))
			continue;
		for (uint32_t i = 0; i < perf_events->event_count; i++)
			if (times.event_mask >> i & 1)
				update_schedule(&schedules->events[i], times.running_ns[i],
						times.reference_ns[i], perf_events->events[i].name,
						output);
	}
}
