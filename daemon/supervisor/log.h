/* The daemon's log, which goes to stderr, or to syslog once the daemon has detached. */
#ifndef LOG_H
#define LOG_H

void log_redirect_to_syslog(void);

/* Log a fatal error. */
__attribute__((format(printf, 1, 2))) void log_error(const char *format, ...);

/* Log a recoverable problem. Limited to 20 messages per minute. */
__attribute__((format(printf, 1, 2))) void log_warning(const char *format, ...);

/* Log an event that must be auditable, such as a deletion. Never rate-limited. */
__attribute__((format(printf, 1, 2))) void log_notice(const char *format, ...);

/*
 * Log an informational message. It is omitted if the log is a stderr that is not a terminal, so
 * that cron sends no mail. Limited to 20 messages per minute.
 */
__attribute__((format(printf, 1, 2))) void log_info(const char *format, ...);

/*
 * Log to the descriptor in $SYSPROFD_LOG_FD, if that is set. libsysreport uses this to keep the log
 * separate from the profiled command's stderr.
 */
void log_redirect_to_caller(void);

#endif
