#include "libdb/control.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "libdb/format/session_name.h"
#include "libutil/buffer.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/message.h"
#include "libutil/procfs.h"
#include "libutil/units.h"

#define RUN_DIR "run"
#define POLL_INTERVAL_MS 1000
#define NOTIFY_DELAY_NS (3 * NSEC_PER_SEC)
#define NOTIFY_REPEAT_NS (30 * NSEC_PER_SEC)
#define UNRESPONSIVE_TIMEOUT_NS (20 * NSEC_PER_SEC)
#define PROGRESS_TEXT_SIZE 400
/*
 * The timeout for the daemon's exit. All data is committed by then, but a thread blocked on an
 * unresponsive file server can keep the process alive.
 */
#define EXIT_TIMEOUT_MS 10000

static int open_run_dir(int store_fd)
{
	return openat(store_fd, RUN_DIR, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* The address goes through /proc/self/fd because the store's path may not fit in sun_path. */
static struct sockaddr_un make_socket_address(int run_dir_fd, const char *session)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%.*s.sock",
		 run_dir_fd, STORE_SESSION_NAME_MAX, session);
	return address;
}

static int describe_missing_daemon(const char *session, struct error *err)
{
	return error_set(err, ESRCH,
			 "no daemon is recording session '%s'; start one with sysprofd --start",
			 session);
}

static int connect_to_daemon(int store_fd, const char *session, struct error *err)
{
	autoclose int run_dir_fd = open_run_dir(store_fd);
	/* A blocking connect() would wait indefinitely when the daemon's backlog is full. */
	int type = SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK;
	autoclose int fd = run_dir_fd < 0 ? -1 : socket(AF_UNIX, type, 0);
	struct sockaddr_un address = make_socket_address(run_dir_fd, session);
	if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
		return take_fd(&fd);
	if (errno == EAGAIN)
		return error_set(err, ETIMEDOUT,
				 "the daemon of session '%s' does not accept connections", session);
	if (store_fd < 0 || errno == ENOENT || errno == ECONNREFUSED)
		return describe_missing_daemon(session, err);
	return error_sys(err, errno, "cannot connect to the daemon of session '%s'", session);
}

/* Returns 0 if the daemon is outside the caller's pid namespace. */
static pid_t get_peer_pid(int socket)
{
	struct ucred peer = {};
	getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	return peer.pid;
}

static int send_request(int store_fd, const char *session, enum control_request request,
			struct error *err)
{
	autoclose int fd = connect_to_daemon(store_fd, session, err);
	if (fd < 0)
		return fd;
	/* A daemon that rejects the connection still sends a reply with the reason. */
	if (message_send(fd, &(char){ request }, 1, -1) == -ECONNRESET)
		return describe_missing_daemon(session, err);
	return take_fd(&fd);
}

/* @attached_fd is as in message_receive(). */
static int receive_reply(int socket, struct control_reply *reply, int *attached_fd,
			 struct error *err)
{
	memset(reply, 0, sizeof(*reply));
	ssize_t size = message_receive(socket, reply, sizeof(*reply) - 1, attached_fd);
	/*
	 * ECONNRESET means that the daemon closed the socket with the request unread. A reply may
	 * still be queued.
	 */
	bool was_reset = size == -ECONNRESET;
	if (was_reset)
		size = message_receive(socket, reply, sizeof(*reply) - 1, attached_fd);
	if (was_reset && size <= 0)
		return error_set(err, ESRCH,
				 "the daemon has exited and reset the control connection");
	if (size < (ssize_t)sizeof(reply->result))
		return error_set(err, EPIPE,
				 "the daemon exited before it replied to the control request");
	return reply->result < 0 ? error_set(err, -(int64_t)reply->result, "%s", reply->text) : 0;
}

/* A request that is waiting for its reply. Timestamps use CLOCK_MONOTONIC. */
struct pending_request {
	int store_fd;
	const char *session;
	enum control_request kind;
	const struct control_wait_options *options;
	int socket_fd;
	pid_t daemon_pid;
	int daemon_pidfd;

	/* socket of the outstanding CONTROL_PROGRESS request, or negative */
	int progress_fd;
	int64_t send_time_ns, response_time_ns, notify_time_ns;
	char progress[PROGRESS_TEXT_SIZE], notified_progress[PROGRESS_TEXT_SIZE];
};

static void pending_request_close(struct pending_request *request)
{
	close_fd(&request->socket_fd);
	close_fd(&request->progress_fd);
	close_fd(&request->daemon_pidfd);
}

/*
 * Any reply proves that the daemon is responsive, including an error from a version that lacks
 * CONTROL_PROGRESS.
 */
static void receive_progress(struct pending_request *request)
{
	struct control_reply reply;
	bool has_text = receive_reply(request->progress_fd, &reply, NULL, NULL) == 0 && *reply.text;
	snprintf(request->progress, sizeof(request->progress), "%.*s", PROGRESS_TEXT_SIZE - 1,
		 has_text ? reply.text : "the daemon to finish the request");
	request->response_time_ns = units_get_time_ns(CLOCK_MONOTONIC);
	close_fd(&request->progress_fd);
}

static void notify_progress(struct pending_request *request, int64_t now)
{
	int64_t interval = strcmp(request->progress, request->notified_progress) == 0
				   ? NOTIFY_REPEAT_NS
				   : NOTIFY_DELAY_NS;
	if (!request->options->notify || now - request->notify_time_ns < interval)
		return;
	char text[PROGRESS_TEXT_SIZE + 16];
	snprintf(text, sizeof(text), "waiting for %s", request->progress);
	request->options->notify(text, request->options->context);
	request->notify_time_ns = now;
	memcpy(request->notified_progress, request->progress, sizeof(request->progress));
}

/* Check the daemon's state and the timeouts. Returns 0 to continue waiting, or -ETIMEDOUT. */
static int check_daemon(struct pending_request *request, struct error *err)
{
	pid_t pid = request->daemon_pid;
	if (procfs_read_state(pid) == 'T' &&
	    (request->kind != CONTROL_STOP ||
	     syscall(SYS_pidfd_send_signal, request->daemon_pidfd, SIGCONT, NULL, 0) < 0))
		return error_set(err, ETIMEDOUT,
				 "the daemon (pid %d) is stopped; resume it with kill -CONT %d",
				 pid, pid);

	int64_t now = units_get_time_ns(CLOCK_MONOTONIC);
	if (now - request->response_time_ns >= NOTIFY_DELAY_NS || !*request->progress)
		snprintf(request->progress, sizeof(request->progress),
			 "the daemon (pid %d) to respond", pid);
	if (now - request->response_time_ns >= UNRESPONSIVE_TIMEOUT_NS)
		return error_set(err, ETIMEDOUT, "the daemon (pid %d) has not responded for %lld s",
				 pid, UNRESPONSIVE_TIMEOUT_NS / NSEC_PER_SEC);
	if (now - request->send_time_ns >= request->options->timeout_seconds * NSEC_PER_SEC)
		return error_set(err, ETIMEDOUT, "timed out after %d s of waiting for %s",
				 request->options->timeout_seconds, request->progress);
	notify_progress(request, now);
	return 0;
}

/* Progress is polled on a second connection, so that every request has exactly one reply. */
static int wait_for_reply(struct pending_request *request, struct error *err)
{
	for (;;) {
		struct pollfd poll_fds[] = { { request->socket_fd, POLLIN, 0 },
					     { request->progress_fd, POLLIN, 0 } };
		poll(poll_fds, ARRAY_SIZE(poll_fds), POLL_INTERVAL_MS);
		if (poll_fds[0].revents)
			return 0;
		if (poll_fds[1].revents) {
			receive_progress(request);
			continue;
		}
		int ret = check_daemon(request, err);
		if (ret < 0)
			return ret;
		if (request->progress_fd < 0)
			request->progress_fd = send_request(request->store_fd, request->session,
							    CONTROL_PROGRESS, NULL);
	}
}

static void wait_for_exit(struct pending_request *request)
{
	struct pollfd poll_fds = { request->daemon_pidfd, POLLIN, 0 };
	snprintf(request->progress, sizeof(request->progress), "the daemon (pid %d) to exit",
		 request->daemon_pid);
	for (int waited_ms = 0; waited_ms < EXIT_TIMEOUT_MS; waited_ms += POLL_INTERVAL_MS) {
		if (poll(&poll_fds, 1, POLL_INTERVAL_MS) > 0)
			return;
		notify_progress(request, units_get_time_ns(CLOCK_MONOTONIC));
	}
}

static int execute_request(int store_fd, const char *session, enum control_request kind,
			   const struct control_wait_options *options, struct buffer *reply,
			   int *attached_fd, struct error *err)
{
	int ret = store_validate_session_name(session, err);
	if (ret < 0)
		return ret;
	int64_t now = units_get_time_ns(CLOCK_MONOTONIC);
	cleanup(pending_request_close) struct pending_request request = {
		.store_fd = store_fd,
		.session = session,
		.kind = kind,
		.options = options,
		.socket_fd = send_request(store_fd, session, kind, err),
		.daemon_pidfd = -1,
		.progress_fd = -1,
		.send_time_ns = now,
		.response_time_ns = now,
		.notify_time_ns = now,
	};
	if (request.socket_fd < 0)
		return request.socket_fd;
	request.daemon_pid = get_peer_pid(request.socket_fd);
	if (kind == CONTROL_STOP)
		request.daemon_pidfd = syscall(SYS_pidfd_open, request.daemon_pid, 0);
	ret = wait_for_reply(&request, err);
	if (ret < 0)
		return ret;

	struct control_reply response;
	ret = receive_reply(request.socket_fd, &response, attached_fd, err);
	if (request.daemon_pidfd >= 0 && ret != -EACCES && ret != -EPIPE)
		wait_for_exit(&request);
	if (ret == -ESRCH)
		return describe_missing_daemon(session, err);
	if (ret == 0 && reply)
		buffer_add(reply, response.text, strlen(response.text));
	return ret;
}

int control_execute_request(int store_fd, const char *session, enum control_request kind,
			    const struct control_wait_options *options, struct buffer *reply,
			    struct error *err)
{
	return execute_request(store_fd, session, kind, options, reply, NULL, err);
}

int control_request_preview(int store_fd, const char *session,
			    const struct control_wait_options *options, struct error *err)
{
	autoclose int fd = -1;
	int ret = execute_request(store_fd, session, CONTROL_PREVIEW, options, NULL, &fd, err);
	if (ret == 0 && fd < 0)
		return error_set(err, EPROTO, "the daemon's reply contains no preview");
	return ret < 0 ? ret : take_fd(&fd);
}

int control_lock_session(int store_fd, const char *session, struct error *err)
{
	char name[NAME_MAX];
	snprintf(name, sizeof(name), "%s.lock", session);
	mkdirat(store_fd, RUN_DIR, 0750);
	autoclose int run_dir_fd = open_run_dir(store_fd);
	/* The group gets no access, because any process that can read the file can lock it. */
	autoclose int fd = run_dir_fd < 0 ? -1
					  : openat(run_dir_fd, name,
						   O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (fd < 0)
		return error_sys(err, errno, "cannot create " RUN_DIR "/%s", name);

	for (;;) {
		struct flock lock = { .l_type = F_WRLCK };
		if (fcntl(fd, F_SETLK, &lock) == 0)
			return take_fd(&fd);
		if ((errno != EAGAIN && errno != EACCES) || fcntl(fd, F_GETLK, &lock) < 0)
			return error_sys(err, errno, "cannot lock " RUN_DIR "/%s", name);
		if (lock.l_type != F_UNLCK)
			return error_set(err, EBUSY,
					 "session '%s' is being recorded by pid %d; stop it with "
					 "sysprofd --stop, or choose another --session",
					 session, lock.l_pid);
	}
}

bool control_is_locked(int store_fd, const char *session)
{
	char path[PATH_MAX];
	snprintf(path, sizeof(path), RUN_DIR "/%s.lock", session);
	autoclose int fd = openat(store_fd, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct flock lock = { .l_type = F_WRLCK };
	return fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool control_lock_is_linked(int store_fd, const char *session, int lock_fd)
{
	char path[PATH_MAX];
	snprintf(path, sizeof(path), RUN_DIR "/%s.lock", session);
	return file_is_at_path(lock_fd, store_fd, path);
}

bool control_socket_exists(const char *path, const char *session)
{
	char socket_path[2 * PATH_MAX];
	snprintf(socket_path, sizeof(socket_path), "%s/" RUN_DIR "/%s.sock", path, session);
	return access(socket_path, F_OK) == 0 || (errno != ENOENT && errno != ENOTDIR);
}

int control_create_listener(int store_fd, const char *session, struct error *err)
{
	control_unlink_socket(store_fd, session);
	autoclose int run_dir_fd = open_run_dir(store_fd);
	autoclose int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = make_socket_address(run_dir_fd, session);
	/* connect() requires write permission on the socket, so grant it to the group too. */
	mode_t mask = umask(0117);
	bool is_bound = fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0;
	umask(mask);
	if (!is_bound || listen(fd, SOMAXCONN) < 0)
		return error_sys(err, errno, "cannot create " RUN_DIR "/%s.sock", session);
	return take_fd(&fd);
}

void control_unlink_lock(int store_fd, const char *session)
{
	char path[PATH_MAX];
	snprintf(path, sizeof(path), RUN_DIR "/%s.lock", session);
	unlinkat(store_fd, path, 0);
}

void control_unlink_socket(int store_fd, const char *session)
{
	autoclose int run_dir_fd = open_run_dir(store_fd);
	struct sockaddr_un address = make_socket_address(run_dir_fd, session);
	unlink(address.sun_path);
}
