#include "daemon/recorder/watchdog.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#include "libutil/array.h"
#include "libutil/units.h"

#define TICK_S 2
/*
 * Timeouts count watchdog ticks rather than elapsed time, so that a process stopped by a signal is
 * not treated as hung.
 */
#define BLOCKED_TICKS_MAX 3
#define WORK_ITEM_TICKS_MAX 15
#define WORK_ITEM_CPU_MAX_NS (5 * NSEC_PER_SEC)
/* A thread that gets less CPU time than this in one tick counts as blocked. */
#define RUNNABLE_CPU_MIN_NS (2 * NSEC_PER_MSEC)
#define HALT_SIGNAL SIGUSR1

static struct {
	struct shared_status *status;
	void (*emergency_flush)(void *context);
	void *context;
	pthread_t watched_thread;
	clockid_t watched_cpu_clock;
	sem_t halt_semaphore;
} watchdog;

static void handle_halt_signal([[maybe_unused]] int signal)
{
	if (!pthread_equal(pthread_self(), watchdog.watched_thread)) {
		watchdog.status->halt_reason = HALT_OTHER_THREAD;
		_exit(WATCHDOG_EXIT_STATUS);
	}
	if (watchdog.status->halt_reason == HALT_NONE)
		watchdog.status->halt_reason = HALT_FAULT;
	sem_post(&watchdog.halt_semaphore);
	for (;;)
		sleep(TICK_S);
}

static bool wait_for_halt(void)
{
	struct timespec deadline = { .tv_sec = units_get_time_ns(CLOCK_MONOTONIC) / NSEC_PER_SEC +
					       TICK_S };
	return sem_clockwait(&watchdog.halt_semaphore, CLOCK_MONOTONIC, &deadline) == 0;
}

/* The work item that the watched thread was processing at the last tick. */
struct work_item {
	uint64_t progress;
	int tick_count, blocked_tick_count;
	int64_t first_cpu_time, last_cpu_time;
};

/* Account for one tick, and return whether the watched thread has stalled. */
static bool update_work_item(struct work_item *item)
{
	uint64_t progress = __atomic_load_n(&watchdog.status->progress, __ATOMIC_RELAXED);
	if (progress % 2 == 0)
		return false;
	int64_t cpu_time = units_get_time_ns(watchdog.watched_cpu_clock);
	if (progress != item->progress) {
		*item = (struct work_item){ progress, 0, 0, cpu_time, cpu_time };
		return false;
	}
	bool is_blocked = cpu_time - item->last_cpu_time < RUNNABLE_CPU_MIN_NS;
	item->blocked_tick_count = is_blocked ? item->blocked_tick_count + 1 : 0;
	item->last_cpu_time = cpu_time;
	return item->blocked_tick_count == BLOCKED_TICKS_MAX ||
	       ++item->tick_count == WORK_ITEM_TICKS_MAX ||
	       cpu_time - item->first_cpu_time >= WORK_ITEM_CPU_MAX_NS;
}

static void *run_watchdog_thread(void *unused)
{
	struct work_item item = {};
	do {
		__atomic_add_fetch(&watchdog.status->heartbeat, 1, __ATOMIC_RELAXED);
		if (update_work_item(&item)) {
			watchdog.status->halt_reason = HALT_STALL;
			/*
			 * A thread that is blocked in the kernel halts only when it returns to user
			 * space.
			 */
			pthread_kill(watchdog.watched_thread, HALT_SIGNAL);
			wait_for_halt();
			break;
		}
	} while (!wait_for_halt());
	/*
	 * Outside a work item, the fault may have been caused by the data that the flush would
	 * write.
	 */
	if (watchdog.status->progress % 2)
		watchdog.emergency_flush(watchdog.context);
	_exit(WATCHDOG_EXIT_STATUS);
	return unused;
}

int watchdog_start(struct shared_status *status, void (*emergency_flush)(void *context),
		   void *context)
{
	watchdog.status = status;
	watchdog.emergency_flush = emergency_flush;
	watchdog.context = context;
	watchdog.watched_thread = pthread_self();
	pthread_getcpuclockid(watchdog.watched_thread, &watchdog.watched_cpu_clock);
	sem_init(&watchdog.halt_semaphore, 0, 0);

	static const int signals[] = {
		HALT_SIGNAL,
#ifndef __SANITIZE_ADDRESS__ /* ASan's handlers report these signals in more detail */
		SIGSEGV,     SIGBUS, SIGFPE, SIGILL, SIGABRT,
#endif
	};
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		sigaction(signals[i], &(struct sigaction){ .sa_handler = handle_halt_signal },
			  NULL);
	pthread_t thread;
	return -pthread_create(&thread, NULL, run_watchdog_thread, NULL);
}
