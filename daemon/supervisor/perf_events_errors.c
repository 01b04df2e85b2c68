/* Translating an error of perf_event_open(2) into a message that names the remedy. */
#include <errno.h>

#include "daemon/supervisor/cpus.h"
#include "daemon/supervisor/perf_events.h"
#include "daemon/supervisor/perf_events_private.h"
#include "libutil/error.h"

#define PARANOID_PATH "/proc/sys/kernel/perf_event_paranoid"

int perf_events_describe_error(const struct perf_events *perf_events, int code,
			       const char *event_name, struct error *err)
{
	long long paranoid = cpus_read_number(PARANOID_PATH, 0);
	if ((code == EACCES || code == EPERM) && !run_scope_is_per_task(perf_events->scope))
		return error_set(err, code,
				 "sampling every CPU needs root or %s "
				 "(kernel.perf_event_paranoid is %lld); use sudo, or profile one "
				 "program with sysprofd -- COMMAND",
				 paranoid > 2 ? "CAP_SYS_ADMIN" : "CAP_PERFMON", paranoid);
	if ((code == EACCES || code == EPERM) && paranoid > 2)
		return error_set(err, code,
				 "kernel.perf_event_paranoid is %lld, which forbids profiling; use "
				 "sudo, or set it to 2",
				 paranoid);
	if (code == EACCES || code == EPERM)
		return error_set(
			err, code,
			"no permission to sample '%s' in pid %d; use sudo, or in a container "
			"allow perf_event_open",
			event_name, perf_events->target);
	if (code == EMFILE)
		return error_set(err, code,
				 "there are not enough file descriptors for the event '%s' on each "
				 "CPU and thread; raise `ulimit -Hn`, or use --cgroup",
				 event_name);
	if (perf_events->scope == SCOPE_CGROUP && (code == EBADF || code == ENOENT))
		return error_set(err, code,
				 "cannot sample '%s' in the cgroup given by --cgroup; --cgroup "
				 "must name a cgroup of v2, or of the v1 perf_event hierarchy",
				 event_name);
	if (code == ENOENT || code == EOPNOTSUPP || code == ENODEV)
		return error_set(err, code,
				 "this machine cannot sample '%s'; see sysprofd --list-events",
				 event_name);
	return error_sys(err, code, "cannot open the event '%s'", event_name);
}
