/* Encoding and printing of the report of `sysprofd --status`. */
#ifndef STATUS_REPORT_H
#define STATUS_REPORT_H
#include "daemon/supervisor/recording.h"

#define STATUS_REPORT_DEGRADED 1

struct buffer;

/*
 * Write the status of @recording as JSON to the @size bytes at @text. @problem is NULL unless the
 * daemon is degraded. Runs in the daemon.
 */
void status_report_encode_json(const struct recording *recording, pid_t recorder_pid,
			       int64_t start_ns, const char *problem, char *text, size_t size);

/*
 * Append to @response the JSON status of a daemon that timed out with the message @problem. Runs in
 * the client.
 */
void status_report_encode_unresponsive(const char *problem, struct buffer *response);

/*
 * Print the daemon's JSON @response and the size of the store @path. @response is NULL if no daemon
 * is running. Runs in the client. Returns 0, STATUS_REPORT_DEGRADED or -errno.
 */
int status_report_print(const struct options *options, const char *path, const char *response,
			struct error *err);

#endif
