#include "daemon/supervisor/recorder_monitor.h"

#include <signal.h>
#include <sys/wait.h>

#include "libutil/procfs.h"
#include "libutil/units.h"

/* The heartbeat has a period of two ticks, so a stopped recorder is detected after 3 to 6 s. */
#define STOPPED_TICKS 5
#define UNRESPONSIVE_TICKS 20
/* Less than the watchdog's timeout for a blocked work item, which is at least six ticks. */
#define STALLED_TICKS 4
/* Even an idle recorder drains the rings for each flush. */
#define DRAIN_INTERVAL_MAX_NS (30 * NSEC_PER_SEC)
/* A broker that has used this much CPU time is working, not blocked on a file system. */
#define BROKER_BUSY_CPU_NS (50 * NSEC_PER_MSEC)

static void count_stalled_ticks(struct recorder_monitor *monitor, bool is_channel_blocked)
{
	uint64_t progress = monitor->status->progress;
	bool is_stalled = progress % 2 && progress == monitor->progress && !is_channel_blocked;
	monitor->progress = progress;
	if (!is_stalled) {
		monitor->stalled_ticks = 0;
		return;
	}
	int64_t cpu_time = units_get_time_ns(monitor->broker_cpu_clock);
	if (!monitor->stalled_ticks || cpu_time - monitor->broker_cpu_time >= BROKER_BUSY_CPU_NS) {
		monitor->broker_cpu_time = cpu_time;
		monitor->stalled_ticks = 0;
	}
	monitor->stalled_ticks++;
}

enum recorder_health recorder_monitor_check_health(struct recorder_monitor *monitor,
						   bool is_client_waiting, bool is_channel_blocked)
{
	count_stalled_ticks(monitor, is_channel_blocked);
	uint64_t heartbeat = monitor->status->heartbeat;
	monitor->ticks_since_heartbeat =
		heartbeat == monitor->heartbeat ? monitor->ticks_since_heartbeat + 1 : 0;
	monitor->heartbeat = heartbeat;
	bool is_heartbeat_late = monitor->ticks_since_heartbeat >= STOPPED_TICKS;
	if (!is_heartbeat_late && !is_client_waiting)
		return RECORDER_RUNNING;

	/* There is no heartbeat while the recorder opens the store, which can take long. */
	if (heartbeat && monitor->ticks_since_heartbeat >= UNRESPONSIVE_TICKS)
		return RECORDER_UNRESPONSIVE;
	char state = procfs_read_state(monitor->pid);
	if (state == 't' && is_heartbeat_late && heartbeat)
		return RECORDER_UNRESPONSIVE;
	return state == 'T' ? RECORDER_STOPPED : RECORDER_RUNNING;
}

const char *recorder_monitor_get_problem(const struct recorder_monitor *monitor)
{
	if (procfs_read_state(monitor->pid) == 'T')
		return "the recorder is stopped";
	if (monitor->stalled_ticks >= STALLED_TICKS &&
	    monitor->progress == monitor->status->progress)
		return "the recorder has stalled on a file or the memory of a process";
	bool is_heartbeat_late = monitor->ticks_since_heartbeat >= STOPPED_TICKS &&
				 monitor->heartbeat == monitor->status->heartbeat;
	int64_t drained_until_ns = monitor->status->drained_until_ns;
	if (is_heartbeat_late ||
	    (drained_until_ns &&
	     drained_until_ns < units_get_time_ns(CLOCK_MONOTONIC) - DRAIN_INTERVAL_MAX_NS))
		return "the recorder does not respond";
	return NULL;
}

bool recorder_monitor_is_input_failure(const struct recorder_monitor *monitor, int wait_status)
{
	switch (monitor->status->halt_reason) {
	case HALT_FAULT:
		return true;
	case HALT_STALL:
		/*
		 * A shorter stall means that the recorder was blocked on a paused or busy
		 * supervisor.
		 */
		return monitor->stalled_ticks >= STALLED_TICKS;
	case HALT_OTHER_THREAD:
		return false;
	default:
		/*
		 * Some crashes, such as a stack overflow, kill the recorder before the watchdog
		 * runs.
		 */
		return !WIFSIGNALED(wait_status) || WTERMSIG(wait_status) != SIGKILL;
	}
}
