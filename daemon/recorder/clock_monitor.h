/*
 * Finds the time at which CLOCK_REALTIME was set. The kernel reports such a change only by waking
 * the reader of a timerfd, which may run much later. A dedicated thread therefore blocks on the
 * timerfd, and subtracts the time that it then spent in the run queue.
 */
#ifndef CLOCK_MONITOR_H
#define CLOCK_MONITOR_H
#include <semaphore.h>
#include <stdint.h>

struct error;
struct scheduler;
struct target_access;

struct clock_change {
	int64_t time;		    /* CLOCK_MONOTONIC */
	int64_t realtime_offset_ns; /* CLOCK_REALTIME minus CLOCK_MONOTONIC after the change */
	/* If false, @time is only an upper bound, because the thread was stopped or frozen. */
	bool is_exact;
};

struct clock_monitor {
	int change_fd; /* readable while a change is queued */

	int write_fd, timer_fd;
	struct target_access *access;
	sem_t start_semaphore;
	struct clock_change next_change; /* already read from @change_fd, unless its time is 0 */
};

/* Create the descriptors of @monitor, which the sandbox does not permit. Returns 0 or -errno. */
int clock_monitor_open(struct clock_monitor *monitor, struct error *err);

/* Start the thread. It uses @access only until this returns. Returns 0 or -errno. */
int clock_monitor_start(struct clock_monitor *monitor, struct target_access *access,
			struct error *err);

/*
 * Set @change to the oldest change up to @scheduler->now_ns that makes the offset differ from
 * @scheduler->realtime_offset_ns, and return true. Returns false if there is none.
 * @current_offset_ns is the offset at @scheduler->now_ns.
 */
bool clock_monitor_read_change(struct clock_monitor *monitor, const struct scheduler *scheduler,
			       int64_t current_offset_ns, struct clock_change *change);

#endif
