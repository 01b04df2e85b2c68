/*
 * The perf events of a recording, and the per-CPU ring buffers that they write to. Sideband events
 * report forks, execs and mappings; sampling events generate the samples. This module runs with the
 * daemon's privileges.
 */
#ifndef PERF_EVENTS_H
#define PERF_EVENTS_H
#include "daemon/ipc/perf_event_set.h"
#include "daemon/supervisor/events.h"
#include "libutil/array.h"

/*
 * Open all events and map the rings. Only the sideband events are enabled, and for a command only
 * from its exec on. Returns 0 or -errno.
 */
int perf_events_open(struct perf_events *perf_events, struct error *err);
void perf_events_close(struct perf_events *perf_events);

/* Enable or disable the sampling events, according to @is_enabled. */
void perf_events_set_sampling(struct perf_events *perf_events, bool is_enabled);

/*
 * Set new periods (clock_periods.h) on the timers whose restart is due at @now. Returns the
 * CLOCK_MONOTONIC time of the next restart, or INT64_MAX if there is none.
 */
int64_t perf_events_restart_timers(struct perf_events *perf_events, int64_t now);

/*
 * Return whether a CPU has gone offline or come online since the last call. Going offline, even
 * briefly, permanently stops the CPU's events.
 */
bool perf_events_have_cpus_changed(struct perf_events *perf_events);

/* Reopen the CPU-wide events on the online CPUs. Per-task events stay open. Returns 0 or -errno. */
int perf_events_reopen(struct perf_events *perf_events, struct error *err);

/* Return the descriptor of the wakeup ring buffer if every event notifies it; otherwise -1. */
int perf_events_get_wakeup_fd(const struct perf_events *perf_events);

/* Return the number of CPUs that are being sampled. */
uint32_t perf_events_get_cpu_count(const struct perf_events *perf_events);

#endif
