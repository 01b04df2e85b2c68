/* Detecting that a CPU went offline or came online, which invalidates its perf events. */
#include <unistd.h>

#include "daemon/supervisor/cpus.h"
#include "daemon/supervisor/perf_events.h"
#include "libutil/clocks.h"
#include "libutil/units.h"

#define UEVENT_COUNT_PATH "/sys/kernel/uevent_seqnum"
#define CLOCK_READ_COUNT 10
#define CLOCK_READ_INTERVAL_US 10000

/*
 * An event's time enabled stops advancing once its CPU has been offline. Without a stable TSC it
 * can also pause until the CPU's next timer tick (see kernel/sched/clock.c), so poll it for several
 * ticks.
 */
static bool has_event_clock_stopped(int event_fd)
{
	struct {
		uint64_t count, time_enabled;
	} first, later;
	if (read(event_fd, &first, sizeof(first)) != sizeof(first))
		return false;
	for (int i = 0; i < CLOCK_READ_COUNT; i++) {
		if (read(event_fd, &later, sizeof(later)) != sizeof(later) ||
		    later.time_enabled != first.time_enabled)
			return false;
		usleep(CLOCK_READ_INTERVAL_US);
	}
	return true;
}

/*
 * Reading an event interrupts its CPU, so the events are checked only after a uevent or a suspend.
 * A suspend takes CPUs offline without a uevent.
 */
static bool has_uevent_or_suspend_occurred(struct perf_events *perf_events)
{
	int64_t uevent_count = cpus_read_number(UEVENT_COUNT_PATH, 0);
	int64_t suspended_ns = clocks_get_suspended_ns();
	bool is_unchanged = uevent_count && uevent_count == perf_events->uevent_count &&
			    llabs(suspended_ns - perf_events->suspended_ns) < NSEC_PER_MSEC;
	perf_events->uevent_count = uevent_count;
	perf_events->suspended_ns = suspended_ns;
	return !is_unchanged;
}

static const struct perf_event_handle *find_cpu_wide_event(const struct cpu_events *cpu)
{
	array_for_each(handle, &cpu->handles)
		if (handle->is_cpu_wide)
			return handle;
	return NULL;
}

bool perf_events_have_cpus_changed(struct perf_events *perf_events)
{
	struct cpu_list online_cpus, sampled_cpus = {};
	if ((run_scope_is_per_task(perf_events->scope) && !perf_events->uses_cpu_timers) ||
	    !has_uevent_or_suspend_occurred(perf_events) ||
	    cpus_read_list(CPUS_ONLINE, &online_cpus, NULL) < 0)
		return false;
	array_for_each(cpu, &perf_events->cpus) {
		const struct perf_event_handle *handle = find_cpu_wide_event(cpu);
		if (!handle)
			continue;
		if (has_event_clock_stopped(handle->fd))
			return true;
		sampled_cpus.bits[cpu->cpu / 64] |= 1ULL << cpu->cpu % 64;
	}
	return memcmp(&online_cpus, &sampled_cpus, sizeof(online_cpus)) != 0;
}
