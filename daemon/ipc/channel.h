/* Messages between the supervisor and its recorder. */
#ifndef CHANNEL_H
#define CHANNEL_H
#include <limits.h>
#include <time.h>

#include "libsym/build_key.h"

enum channel_message_type {
	/* Supervisor to recorder. The recorder also stops when the channel is closed. */
	CHANNEL_FLUSH, /* Commit all samples, and reply with the same @serial. */
	CHANNEL_STOP,
	CHANNEL_PREVIEW, /* Reply with the uncommitted samples. @serial is 0. */
	/* Recorder to supervisor. */
	/* The recorder has scanned the existing processes, so sampling can begin. */
	CHANNEL_READY,
	/* The flush @serial has completed with @result. On failure, @text is the error message. */
	CHANNEL_FLUSHED,
	/* The attached file is a preview (see libdb/preview.h), unless @result is negative. */
	CHANNEL_PREVIEWED,
	/* Save the symbols of the attached file, which has @build_key and @pid maps as @text. */
	CHANNEL_INDEX,
	/* @text describes the data that retention has deleted. */
	CHANNEL_NOTICE,
	/* @text is a warning for the log. */
	CHANNEL_WARNING,
	/* @result and @text describe a fatal error that restarting the recorder would not fix. */
	CHANNEL_FAILED,
	/* The open segment was deleted, so the recorder must be replaced. */
	CHANNEL_SEGMENT_LOST,
	/* The recorder is exiting as requested, but its last commit failed with the error @text. */
	CHANNEL_COMMIT_FAILED,
	/* The watchdog has flushed the pending samples. The recorder may be unable to exit. */
	CHANNEL_EMERGENCY_FLUSHED,
};

struct channel_message {
	uint32_t kind, serial, pid;
	int32_t result;
	char build_key[BUILD_KEY_SIZE];
	/*
	 * The file's mtime and size when @build_key was computed. The size is 0 for an immutable
	 * file.
	 */
	struct timespec mtime;
	int64_t file_size;
	char text[PATH_MAX];
};

/* Send @message with @text, which may be NULL, and @fd, which may be -1. Thread-safe. */
int channel_send_message(int channel_fd, struct channel_message *message, const char *text, int fd);

/* Receive @message like message_receive(), and NUL-terminate its strings. */
ssize_t channel_receive_message(int channel_fd, struct channel_message *message, int *fd);

#endif
