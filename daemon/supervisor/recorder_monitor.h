/*
 * The supervisor's health check of the recorder. Durations are counted in the supervisor's
 * one-second ticks, which excludes any time during which the supervisor itself was paused.
 */
#ifndef RECORDER_MONITOR_H
#define RECORDER_MONITOR_H
#include <sys/types.h>

#include "daemon/ipc/status.h"

enum recorder_health {
	RECORDER_RUNNING,
	RECORDER_STOPPED, /* by a signal, so SIGCONT resumes it */
	/* Frozen, stopped by a debugger, or hung along with its watchdog. */
	RECORDER_UNRESPONSIVE,
};

/* For each new recorder, set @status, @pid and @broker_cpu_clock, and zero the other fields. */
struct recorder_monitor {
	const struct shared_status *status;
	pid_t pid;
	clockid_t broker_cpu_clock;

	uint64_t heartbeat, progress;
	unsigned int ticks_since_heartbeat; /* since @heartbeat changed */
	unsigned int stalled_ticks;	    /* since the work item numbered @progress began */
	int64_t broker_cpu_time;	    /* when @stalled_ticks was last reset */
};

/*
 * Update @monitor and return the recorder's health. Call this once per tick. With
 * @is_client_waiting, a stopped recorder is reported immediately. @is_channel_blocked means that
 * the supervisor is not reading the recorder's messages, which can stall the recorder.
 */
enum recorder_health recorder_monitor_check_health(struct recorder_monitor *monitor,
						   bool is_client_waiting, bool is_channel_blocked);

/* Return a description of why the recorder is not draining the rings, or NULL if it is healthy. */
const char *recorder_monitor_get_problem(const struct recorder_monitor *monitor);

/*
 * Return whether the recorder's exit with @wait_status is attributed to the input it was reading.
 */
bool recorder_monitor_is_input_failure(const struct recorder_monitor *monitor, int wait_status);

#endif
