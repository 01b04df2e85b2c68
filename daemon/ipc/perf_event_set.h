/*
 * The open perf events of a recording. The supervisor opens them (supervisor/perf_events.h), and
 * the recorder inherits their descriptors and reads their counts.
 */
#ifndef PERF_EVENT_SET_H
#define PERF_EVENT_SET_H
#include "daemon/ipc/ring_sources.h"
#include "libutil/array.h"

struct loader;

struct perf_event_handle {
	int fd;
	uint64_t source; /* see ring.h; 0 for a sideband event */
	bool is_sampler; /* belongs to a sampled event, and is enabled only during sampling */
	bool starts_at_exec;
	/* Not attached to a task. Reading a CPU's first such event returns its time enabled. */
	bool is_cpu_wide;
	uint64_t last_count; /* a cgroup timer's count at the last restart check */
};

/* The result of read() on a sampling event. @lost_count is set only with PERF_FORMAT_LOST. */
struct perf_event_values {
	uint64_t count, running_ns, lost_count;
};

/* The times, on CLOCK_MONOTONIC, at which a clock event's timers are restarted. */
struct timer_restart {
	int64_t last_ns, next_ns;
};

struct cpu_events {
	uint32_t cpu, hybrid_pmu;
	/* A dummy event of this process, so that the ring survives task exit and hotplug. */
	int ring_fd;
	void *ring;
	/* Empty while the CPU is offline. The first is a sideband event. */
	ARRAY(struct perf_event_handle) handles;
};

struct perf_events {
	/* Set by the caller before perf_events_open(). */
	enum run_scope scope;
	int target; /* a pid, or the descriptor of a cgroup's directory */
	bool has_callgraph;
	struct loader *loader; /* NULL without BPF */
	struct event events[STORE_EVENTS_MAX];
	uint32_t event_count;

	ARRAY(struct cpu_events) cpus;
	size_t ring_size;
	/* Bytes of user stack that the kernel copies for events without BPF. */
	uint32_t stack_copy_size;
	struct ring_sources sources;
	/* PERF_FORMAT_LOST (Linux 6.0) and PERF_SAMPLE_CGROUP, or 0 where the kernel lacks them. */
	uint64_t lost_format, cgroup_field;
	/* The uevent sequence number and the total suspend time at the last hotplug check. */
	int64_t uevent_count, suspended_ns;
	struct timer_restart restarts[STORE_EVENTS_MAX];
	bool uses_cpu_timers;  /* time-based events are CPU-wide even when the target is a task */
	bool is_kernel_denied; /* kernel code is excluded for lack of permission */
};

/*
 * Return whether @event is sampled per CPU instead of per task. A per-task timer starts from zero
 * in each child, and so misses tasks that run for less than one period. A CPU-wide timer samples
 * them; the recorder then discards the samples of tasks outside the target.
 */
static inline bool perf_events_is_cpu_wide(const struct perf_events *perf_events,
					   const struct event *event)
{
	return !run_scope_is_per_task(perf_events->scope) ||
	       (event->interval_ns && perf_events->uses_cpu_timers);
}

/* Return whether @event runs the stack capture program. Tracepoints reject its program type. */
static inline bool perf_events_uses_stack_capture(const struct perf_events *perf_events,
						  const struct event *event)
{
	return perf_events->loader && event->encodings[0].type != PERF_TYPE_TRACEPOINT;
}

/* Return whether the rings receive samples of @event from tasks outside the target. */
static inline bool perf_events_samples_other_tasks(const struct perf_events *perf_events,
						   const struct event *event)
{
	return run_scope_is_per_task(perf_events->scope) && !perf_events->loader &&
	       perf_events_is_cpu_wide(perf_events, event);
}

/*
 * Read the sampling event @handle into @values, which interrupts its CPU. Returns false on failure.
 */
bool perf_events_read_values(const struct perf_event_handle *handle,
			     struct perf_event_values *values);

/*
 * Return the number of samples lost to ring overflow since the events were opened. Requires a
 * nonzero @perf_events->lost_format.
 */
uint64_t perf_events_get_lost_count(const struct perf_events *perf_events);

/*
 * Without BPF, CPU-wide timers also sample tasks outside the target, and the kernel includes those
 * samples in its lost count. In that configuration, return the number of samples expected from the
 * target tasks' CPU time and event counts. Otherwise return INT64_MAX.
 */
int64_t perf_events_estimate_sample_count(const struct perf_events *perf_events);

#endif
