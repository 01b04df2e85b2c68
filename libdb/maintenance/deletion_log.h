/*
 * The store's deletions.log: one timestamped line per deletion, with the reason. It serves machines
 * without syslog, and stores that are examined on another host.
 */
#ifndef DELETION_LOG_H
#define DELETION_LOG_H
#include "libdb/store.h"

#define DELETION_LOG_NAME "deletions.log"
#define DELETION_LOG_OLD_NAME "deletions.log.old"
#define DELETION_LINE_SIZE 768

/*
 * Append @text to the log in the store directory @store_fd. Errors are ignored, so that they cannot
 * prevent a deletion.
 */
void deletion_log_append(int store_fd, const char *text);

/* Copy the last log line, including its timestamp, to @line, or "" if the log is empty. */
void deletion_log_read_last_line(int store_fd, char line[static DELETION_LINE_SIZE]);

/* The totals of a set of deleted segments. A zero-initialized summary is empty. */
struct deletion_summary {
	uint64_t sample_count, segment_count;
	int64_t start_ms, end_ms;
};

void deletion_summary_add(struct deletion_summary *summary, const struct segment_info *segment);

#define DELETION_SUMMARY_SIZE 192

/* Format `N samples in N segments, recorded from TIME to TIME` into @text, and return @text. */
const char *deletion_summary_format(const struct deletion_summary *summary,
				    char text[static DELETION_SUMMARY_SIZE]);

#endif
