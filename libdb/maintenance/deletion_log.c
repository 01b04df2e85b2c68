#include "libdb/maintenance/deletion_log.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "libutil/file.h"
#include "libutil/time_format.h"
#include "libutil/units.h"

/* The log is rotated at this size, which takes over a month at one line per hour. */
#define LOG_SIZE_MAX (192 << 10)

static int open_log(int store_fd, int flags)
{
	return openat(store_fd, DELETION_LOG_NAME, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
		      0640);
}

static void replace_control_characters(char *text)
{
	for (; *text; text++)
		if (!isascii(*text) || iscntrl(*text))
			*text = '?';
}

void deletion_log_append(int store_fd, const char *text)
{
	autoclose int fd = open_log(store_fd, O_WRONLY | O_APPEND | O_CREAT);
	if (fd >= 0 && lseek(fd, 0, SEEK_END) >= LOG_SIZE_MAX &&
	    renameat(store_fd, DELETION_LOG_NAME, store_fd, DELETION_LOG_OLD_NAME) == 0) {
		close_fd(&fd);
		fd = open_log(store_fd, O_WRONLY | O_APPEND | O_CREAT);
	}
	if (fd < 0)
		return;

	char line[DELETION_LINE_SIZE], date[TIME_TEXT_SIZE];
	snprintf(line, sizeof(line), "%s %s",
		 time_format_timestamp(units_get_time_ns(CLOCK_REALTIME) / NSEC_PER_SEC, date),
		 text);
	replace_control_characters(line);
	size_t length = strlen(line);
	line[length] = '\n';
	file_write(fd, line, length + 1);
}

void deletion_log_read_last_line(int store_fd, char line[static DELETION_LINE_SIZE])
{
	*line = 0;
	autoclose int fd = open_log(store_fd, O_RDONLY);
	off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
	if (size <= 0)
		return;
	char tail[DELETION_LINE_SIZE];
	size_t length = MIN(size, DELETION_LINE_SIZE);
	if (file_read_at(fd, tail, length, size - length) < 0)
		return;
	tail[length - 1] = 0;
	const char *newline = strrchr(tail, '\n');
	snprintf(line, DELETION_LINE_SIZE, "%s", newline ? newline + 1 : tail);
	replace_control_characters(line);
}

void deletion_summary_add(struct deletion_summary *summary, const struct segment_info *segment)
{
	if (!summary->segment_count || segment->start_ms < summary->start_ms)
		summary->start_ms = segment->start_ms;
	if (!summary->segment_count || segment->end_ms > summary->end_ms)
		summary->end_ms = segment->end_ms;
	summary->segment_count++;
	summary->sample_count += segment->sample_count;
}

const char *deletion_summary_format(const struct deletion_summary *summary,
				    char text[static DELETION_SUMMARY_SIZE])
{
	char start[TIME_TEXT_SIZE], end[TIME_TEXT_SIZE];
	snprintf(text, DELETION_SUMMARY_SIZE,
		 "%" PRIu64 " samples in %" PRIu64 " segment%s, recorded from %s to %s",
		 summary->sample_count, summary->segment_count,
		 summary->segment_count == 1 ? "" : "s",
		 time_format_timestamp(summary->start_ms / 1000, start),
		 time_format_timestamp(summary->end_ms / 1000, end));
	return text;
}
