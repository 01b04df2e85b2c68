#include "daemon/supervisor/log.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <syslog.h>
#include <unistd.h>

#include "libutil/units.h"

#define LINES_PER_MINUTE_MAX 20

struct rate_limit {
	int64_t minute, line_count;
};

static bool uses_syslog;
static int caller_fd = -1;

void log_redirect_to_caller(void)
{
	const char *fd_text = getenv("SYSPROFD_LOG_FD");
	caller_fd = fd_text ? strtol(fd_text, NULL, 10) : -1;
	if (caller_fd <= STDERR_FILENO || fcntl(caller_fd, F_SETFD, FD_CLOEXEC) < 0)
		caller_fd = -1;
	unsetenv("SYSPROFD_LOG_FD");
}

void log_redirect_to_syslog(void)
{
	openlog("sysprofd", LOG_PID, LOG_DAEMON);
	uses_syslog = true;
	caller_fd = -1;
}

__attribute__((format(printf, 2, 0))) static void write_log_line(int priority, const char *format,
								 va_list args)
{
	char line[1024];
	vsnprintf(line, sizeof(line), format, args);
	/* Paths and names come from profiled programs, so replace control characters. */
	for (char *position = line; *position; position++)
		if (iscntrl((unsigned char)*position))
			*position = '?';
	if (caller_fd >= 0)
		dprintf(caller_fd, "%s%s\n", priority == LOG_ERR ? "error: " : "", line);
	else if (uses_syslog)
		syslog(priority, "%s", line);
	else
		fprintf(stderr, "sysprofd: %s\n", line);
}

static bool check_rate_limit(struct rate_limit *rate_limit)
{
	int64_t minute = units_get_time_ns(CLOCK_MONOTONIC) / (60 * NSEC_PER_SEC);
	if (minute != rate_limit->minute)
		*rate_limit = (struct rate_limit){ minute, 0 };
	return rate_limit->line_count++ < LINES_PER_MINUTE_MAX;
}

void log_error(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	write_log_line(LOG_ERR, format, args);
	va_end(args);
}

void log_notice(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	write_log_line(LOG_NOTICE, format, args);
	va_end(args);
}

void log_warning(const char *format, ...)
{
	static struct rate_limit rate_limit;
	if (!check_rate_limit(&rate_limit))
		return;
	va_list args;
	va_start(args, format);
	write_log_line(LOG_WARNING, format, args);
	va_end(args);
}

void log_info(const char *format, ...)
{
	static struct rate_limit rate_limit;
	if (caller_fd >= 0 || (!uses_syslog && !isatty(STDERR_FILENO)) ||
	    !check_rate_limit(&rate_limit))
		return;
	va_list args;
	va_start(args, format);
	write_log_line(LOG_INFO, format, args);
	va_end(args);
}
