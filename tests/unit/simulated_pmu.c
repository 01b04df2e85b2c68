/*
 * Simulates a PMU with cpu-clock when linked into a test build of sysprofd. Every hardware event
 * occurs once per nanosecond. The PMU accepts a precise_ip of up to 2, and prints the accepted
 * value. The `instructions` event is multiplexed, and runs for a quarter of the time.
 */
#include <errno.h>
#include <stdarg.h>
#include <sys/syscall.h>

#include "daemon/supervisor/perf_events.h"

#define PRECISE_IP_MAX 2
#define MULTIPLEXING_FACTOR 4

static struct map multiplexed_fds;

/* The linker's --wrap option requires these names. */
long __real_syscall(long number, ...);
long __wrap_syscall(long number, ...);
bool __real_perf_events_read_values(const struct perf_event_handle *counter,
				    struct perf_event_values *values);
bool __wrap_perf_events_read_values(const struct perf_event_handle *counter,
				    struct perf_event_values *values);

static long open_hardware_event(struct perf_event_attr attr, const long *arguments)
{
	if (attr.precise_ip > PRECISE_IP_MAX) {
		errno = EOPNOTSUPP;
		return -1;
	}
	if (attr.sample_type & PERF_SAMPLE_IDENTIFIER)
		printf("precise_ip %u\n", attr.precise_ip);
	fflush(stdout);
	bool is_multiplexed = (uint32_t)attr.config == PERF_COUNT_HW_INSTRUCTIONS;
	if (is_multiplexed)
		attr.sample_period *= MULTIPLEXING_FACTOR;
	attr.type = PERF_TYPE_SOFTWARE;
	attr.config = PERF_COUNT_SW_CPU_CLOCK;
	attr.precise_ip = 0;
	long fd = __real_syscall(SYS_perf_event_open, &attr, arguments[1], arguments[2],
				 arguments[3], arguments[4]);
	if (fd >= 0 && is_multiplexed)
		map_put(&multiplexed_fds, fd, 1);
	return fd;
}

long __wrap_syscall(long number, ...)
{
	long arguments[5];
	va_list list;
	va_start(list, number);
	for (size_t i = 0; i < ARRAY_SIZE(arguments); i++)
		arguments[i] = va_arg(list, long);
	va_end(list);
	const struct perf_event_attr *attr = (void *)arguments[0];
	if (number == SYS_perf_event_open && attr->type == PERF_TYPE_HARDWARE)
		return open_hardware_event(*attr, arguments);
	return __real_syscall(number, arguments[0], arguments[1], arguments[2], arguments[3],
			      arguments[4]);
}

bool __wrap_perf_events_read_values(const struct perf_event_handle *counter,
				    struct perf_event_values *values)
{
	bool is_read = __real_perf_events_read_values(counter, values);
	if (map_get(&multiplexed_fds, counter->fd))
		values->running_ns /= MULTIPLEXING_FACTOR;
	return is_read;
}
