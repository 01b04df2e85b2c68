#include "daemon/supervisor/priority.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "libutil/cleanup.h"
#include "libutil/procfs.h"
#include "libutil/units.h"

/*
 * This has the scheduler weight of 28 threads at nice 0. LimitNICE= in dist/sysprofd.service.in
 * permits it.
 */
#define RAISED_NICE (-15)
#define CPU_BUDGET_FRACTION 0.1
#define CREDIT_MAX_SECONDS 1.0
/*
 * From Linux 6.12 on, a thread with a short time slice runs sooner after a wakeup. This needs no
 * privilege and does not increase its CPU share. Older kernels ignore the request, and already give
 * priority to waking threads.
 */
#define TIME_SLICE_NS 100000
#define FLAG_RESET_ON_FORK 1

/* The first version of the kernel's struct sched_attr, which older C libraries lack. */
struct scheduler_attributes {
	uint32_t size, policy;
	uint64_t flags;
	int32_t nice;
	uint32_t realtime_priority;
	uint64_t runtime, deadline, period;
};

/* Threads and processes that @tid creates later start at nice 0 instead of a negative @nice. */
static bool set_thread_nice(pid_t tid, int nice)
{
	struct scheduler_attributes attributes = { .size = sizeof(attributes),
						   .policy = SCHED_OTHER,
						   .flags = FLAG_RESET_ON_FORK,
						   .nice = nice,
						   .runtime = TIME_SLICE_NS };
	return syscall(SYS_sched_setattr, tid, &attributes, 0) == 0;
}

static void set_process_nice(pid_t pid, int nice)
{
	cleanup(array_free) struct pid_list tids = {};
	procfs_list_tasks(pid, &tids);
	array_for_each(tid, &tids.entries)
		set_thread_nice(*tid, nice);
}

/* Read "/autogroup-N nice M" from @fd and return N, or 0 on failure. */
static long read_autogroup_id(int fd)
{
	char text[64] = "";
	const char *dash = pread(fd, text, sizeof(text) - 1, 0) > 0 ? strchr(text, '-') : NULL;
	return dash ? strtol(dash + 1, NULL, 10) : 0;
}

/*
 * With autogroups, a thread's nice value applies only within its session, so set the group's too.
 */
static void set_autogroup_nice(pid_t recorder_pid, int nice)
{
	char path[64];
	snprintf(path, sizeof(path), "/proc/%d/autogroup", recorder_pid);
	autoclose int fd = open(path, O_RDWR | O_CLOEXEC);
	autoclose int self_fd = open("/proc/self/autogroup", O_RDONLY | O_CLOEXEC);
	/* Until its setsid(), the recorder is in the autogroup of the user's other processes. */
	if (fd >= 0 && self_fd >= 0 && read_autogroup_id(fd) != read_autogroup_id(self_fd))
		dprintf(fd, "%d", nice);
}

static int count_allowed_cpus(void)
{
	cpu_set_t cpus;
	if (sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
		return sysconf(_SC_NPROCESSORS_ONLN);
	return CPU_COUNT(&cpus);
}

void priority_init(struct priority *priority)
{
	*priority = (struct priority){};
	if (getpriority(PRIO_PROCESS, 0) != 0 || sched_getscheduler(0) != SCHED_OTHER)
		return;
	/* RLIMIT_NICE may permit only a part of the range. */
	int nice = RAISED_NICE;
	while (!set_thread_nice(0, nice) && nice < 0)
		nice++;
	*priority = (struct priority){ .is_enabled = true,
				       .raised_nice = nice,
				       .cpu_budget = CPU_BUDGET_FRACTION * count_allowed_cpus(),
				       .credit_seconds = CREDIT_MAX_SECONDS };
}

void priority_create_autogroup(const struct priority *priority)
{
	if (priority->is_enabled)
		setsid();
}

void priority_apply_to_threads(const struct priority *priority, pid_t recorder_pid)
{
	if (!priority->is_enabled)
		return;
	int nice = priority->is_over_budget ? priority->normal_nice : priority->raised_nice;
	set_process_nice(getpid(), nice);
	if (!recorder_pid)
		return;
	set_process_nice(recorder_pid, nice);
	set_autogroup_nice(recorder_pid, nice);
}

static int64_t read_cpu_time(pid_t pid)
{
	clockid_t clock;
	struct timespec time;
	if (!pid || clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) < 0)
		return 0;
	return time.tv_sec * NSEC_PER_SEC + time.tv_nsec;
}

void priority_update(struct priority *priority, pid_t recorder_pid, int64_t now)
{
	if (priority->raised_nice == priority->normal_nice)
		return;
	int64_t cpu_time_ns =
		units_get_time_ns(CLOCK_PROCESS_CPUTIME_ID) + read_cpu_time(recorder_pid);
	if (priority->last_update_ns) {
		/* The sum decreases when a recorder is replaced. */
		double used_seconds = MAX(cpu_time_ns - priority->cpu_time_ns, 0) / 1e9;
		double refill_seconds =
			priority->cpu_budget * (now - priority->last_update_ns) / 1e9;
		priority->credit_seconds =
			MIN(priority->credit_seconds + refill_seconds - used_seconds,
			    CREDIT_MAX_SECONDS);
		priority->credit_seconds = MAX(priority->credit_seconds, -CREDIT_MAX_SECONDS);
	}
	priority->last_update_ns = now;
	priority->cpu_time_ns = cpu_time_ns;

	bool is_over_budget =
		priority->credit_seconds < (priority->is_over_budget ? CREDIT_MAX_SECONDS / 2 : 0);
	if (is_over_budget != priority->is_over_budget) {
		priority->is_over_budget = is_over_budget;
		priority_apply_to_threads(priority, recorder_pid);
	}
}
