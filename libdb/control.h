/*
 * The control interface of the daemon that records a session: run/SESSION.lock and
 * run/SESSION.sock.
 */
#ifndef CONTROL_H
#define CONTROL_H
#include <stdint.h>

struct buffer;
struct error;

/* A request message consists of one of these bytes. */
enum control_request {
	CONTROL_FLUSH = 'd',  /* commit all buffered samples and their symbols */
	CONTROL_STOP = 'q',   /* flush and exit; restricted to the daemon's user and root */
	CONTROL_STATUS = 's', /* the reply is a JSON status */
	/* the reply describes what pending flush and stop requests are waiting for */
	CONTROL_PROGRESS = 'p',
	CONTROL_PREVIEW = 'v', /* the reply has a file with the uncommitted samples attached */
};

#define CONTROL_TEXT_MAX 16384

/*
 * The reply message. @text is the result or an error message, and is transmitted only up to its
 * terminator.
 */
struct control_reply {
	int32_t result;
	char text[CONTROL_TEXT_MAX];
};

/* A flush may have to wait until the symbols of large programs are indexed. */
#define CONTROL_DEFAULT_TIMEOUT_S 300

struct control_wait_options {
	int timeout_seconds;
	/* Optional callback that receives a description of what a slow request is waiting for. */
	void (*notify)(const char *text, void *context);
	void *context;
};

/*
 * Send the request @kind to the daemon of @session in the store directory @store_fd, and wait for
 * its completion. The reply text is appended to @reply unless that is NULL. CONTROL_STOP resumes a
 * stopped daemon.
 *
 * Returns 0, -ESRCH if no daemon is running, -EACCES if the caller lacks permission, or -ETIMEDOUT
 * if the timeout expires or the daemon is stopped or unresponsive.
 */
int control_execute_request(int store_fd, const char *session, enum control_request kind,
			    const struct control_wait_options *options, struct buffer *reply,
			    struct error *err);

/*
 * Like control_execute_request() with CONTROL_PREVIEW. Returns a descriptor for the contents of a
 * preview (see preview.h), which the caller closes, or -errno.
 */
int control_request_preview(int store_fd, const char *session,
			    const struct control_wait_options *options, struct error *err);

/*
 * Acquire the exclusive recording lock of @session. Returns a descriptor, or -EBUSY with the
 * holder's pid in @err. The kernel releases the lock when the descriptor is closed or the process
 * exits, so it cannot become stale.
 */
int control_lock_session(int store_fd, const char *session, struct error *err);

/*
 * Return whether another process holds the lock of @session. The holder must not call this: closing
 * the file would release its POSIX lock.
 */
bool control_is_locked(int store_fd, const char *session);

/*
 * Return whether @lock_fd, from control_lock_session(), still refers to the lock file of @session.
 */
bool control_lock_is_linked(int store_fd, const char *session, int lock_fd);

/* Return whether the store directory @path contains a control socket for @session. */
bool control_socket_exists(const char *path, const char *session);

/*
 * Create the control socket of @session, whose lock the caller holds. Returns a listening
 * descriptor or -errno.
 */
int control_create_listener(int store_fd, const char *session, struct error *err);

/* Delete the lock file of @session, which the caller has locked and will not record again. */
void control_unlink_lock(int store_fd, const char *session);

/* Unlink the control socket of @session. */
void control_unlink_socket(int store_fd, const char *session);

#endif
