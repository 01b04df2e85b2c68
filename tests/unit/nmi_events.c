/*
 * Linked into a copy of sysprofd, this replaces the page-faults event with a hardware watchpoint.
 * The kernel handles a debug exception in kernel code as an NMI, so this produces PMU-like samples
 * on machines without a PMU.
 */
#include <linux/hw_breakpoint.h>

#include "daemon/supervisor/events.h"
#include "tests/programs/watched_address.h"

/* The linker's --wrap option requires these names. */
int __real_event_open_fd(struct perf_event_attr *attr, int pid, int cpu, unsigned long flags);
int __wrap_event_open_fd(struct perf_event_attr *attr, int pid, int cpu, unsigned long flags);

int __wrap_event_open_fd(struct perf_event_attr *attr, int pid, int cpu, unsigned long flags)
{
	if (attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_PAGE_FAULTS) {
		attr->type = PERF_TYPE_BREAKPOINT;
		attr->config = 0;
		attr->bp_type = HW_BREAKPOINT_W;
		attr->bp_addr = WATCHED_ADDRESS;
		attr->bp_len = HW_BREAKPOINT_LEN_1;
	}
	return __real_event_open_fd(attr, pid, cpu, flags);
}
