#include "daemon/recorder/clock_monitor.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "daemon/target/access.h"
#include "daemon/target/scheduler.h"
#include "libutil/clocks.h"
#include "libutil/error.h"
#include "libutil/procfs.h"

#define FAR_FUTURE_S (1LL << 33)
#define CLOCK_JUMP_MIN_NS (NSEC_PER_SEC / 10)
/* How long the main thread waits for the monitor thread to report a change that both have seen. */
#define REPORT_TIMEOUT_S 1

int clock_monitor_open(struct clock_monitor *monitor, struct error *err)
{
	int pipe_fds[2];
	if (pipe2(pipe_fds, O_NONBLOCK) < 0)
		return error_sys(err, errno, "cannot create the clock monitor's pipe");
	*monitor = (struct clock_monitor){ .change_fd = pipe_fds[0],
					   .write_fd = pipe_fds[1],
					   .timer_fd = timerfd_create(CLOCK_REALTIME, 0) };
	/* The timer never expires, but is cancelled whenever CLOCK_REALTIME is set. */
	if (timerfd_settime(monitor->timer_fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET,
			    &(struct itimerspec){ .it_value.tv_sec = FAR_FUTURE_S }, NULL) < 0)
		return error_sys(err, errno,
				 "cannot create a timerfd to detect changes of CLOCK_REALTIME");
	return 0;
}

/* Returns zeros if the kernel keeps no scheduler statistics. */
static struct procfs_schedstat read_schedstat(int schedstat_fd)
{
	char text[96] = "";
	struct procfs_schedstat schedstat = {};
	if (pread(schedstat_fd, text, sizeof(text) - 1, 0) > 0)
		procfs_parse_schedstat(text, &schedstat);
	return schedstat;
}

/* Block until the next change, and describe it in @change. Returns false if @timer_fd fails. */
static bool wait_for_change(int timer_fd, int schedstat_fd, struct clock_change *change)
{
	int64_t suspended_ns = clocks_get_suspended_ns();
	struct procfs_schedstat before = read_schedstat(schedstat_fd);
	uint64_t expiration_count;
	if (read(timer_fd, &expiration_count, sizeof(expiration_count)) < 0 && errno != ECANCELED)
		return false;
	struct scheduler clocks;
	change->realtime_offset_ns = scheduler_read_clocks(&clocks);
	struct procfs_schedstat after = read_schedstat(schedstat_fd);

	/* A stop signal or a preemption adds a timeslice, and a delay of unknown length. */
	change->is_exact = after.timeslice_count == before.timeslice_count + 1 &&
			   clocks_get_suspended_ns() - suspended_ns < CLOCK_JUMP_MIN_NS;
	change->time = clocks.now_ns;
	if (change->is_exact)
		change->time -= after.run_delay_ns - before.run_delay_ns;
	return true;
}

static void *run_monitor_thread(void *argument)
{
	struct clock_monitor *monitor = argument;
	int schedstat_fd = access_open_file(monitor->access, BROKER_SCHEDSTAT, gettid());
	sem_post(&monitor->start_semaphore);
	/* If the pipe is full, clock_monitor_read_change() reports the change after its timeout. */
	for (struct clock_change change = {};
	     wait_for_change(monitor->timer_fd, schedstat_fd, &change);)
		(void)!write(monitor->write_fd, &change, sizeof(change));
	return NULL;
}

int clock_monitor_start(struct clock_monitor *monitor, struct target_access *access,
			struct error *err)
{
	monitor->access = access;
	sem_init(&monitor->start_semaphore, 0, 0);
	pthread_t thread;
	int error_code = pthread_create(&thread, NULL, run_monitor_thread, monitor);
	if (error_code)
		return error_sys(err, error_code,
				 "cannot start the recorder's clock monitor thread");
	pthread_detach(thread);
	sem_wait(&monitor->start_semaphore);
	return 0;
}

static bool is_clock_jump(const struct scheduler *scheduler, int64_t realtime_offset_ns)
{
	return llabs(realtime_offset_ns - scheduler->realtime_offset_ns) > CLOCK_JUMP_MIN_NS;
}

/* Fill @monitor->next_change if it is empty. Returns false if no change arrives in @timeout_s. */
static bool peek_change(struct clock_monitor *monitor, time_t timeout_s)
{
	struct pollfd poll_fd = { monitor->change_fd, POLLIN, 0 };
	return monitor->next_change.time ||
	       (ppoll(&poll_fd, 1, &(struct timespec){ .tv_sec = timeout_s }, NULL) > 0 &&
		read(monitor->change_fd, &monitor->next_change, sizeof(monitor->next_change)) > 0);
}

bool clock_monitor_read_change(struct clock_monitor *monitor, const struct scheduler *scheduler,
			       int64_t current_offset_ns, struct clock_change *change)
{
	bool has_jumped = is_clock_jump(scheduler, current_offset_ns);
	while (peek_change(monitor, has_jumped ? REPORT_TIMEOUT_S : 0)) {
		*change = monitor->next_change;
		/* A later change is for the next cycle, unless its time is a late upper bound. */
		if (change->time > scheduler->now_ns &&
		    (!has_jumped ||
		     llabs(change->realtime_offset_ns - current_offset_ns) > CLOCK_JUMP_MIN_NS))
			break;
		change->time = MIN(change->time, scheduler->now_ns);
		monitor->next_change.time = 0;
		if (is_clock_jump(scheduler, change->realtime_offset_ns))
			return true;
	}
	*change = (struct clock_change){ scheduler->now_ns, current_offset_ns, false };
	return has_jumped;
}
