#include "pp/top/temporary_recording.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "libdb/store_path.h"
#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/message.h"

#define LOG_SIZE_MAX (1 << 20)
/* A load that is still running can create a cache file while the store is being removed. */
#define REMOVAL_ATTEMPT_COUNT 10

/* The monitor blocks all signals, so that one for every `systop` process leaves it to clean up. */
static void set_signals_blocked(bool is_blocked)
{
	sigset_t signals;
	sigfillset(&signals);
	sigprocmask(is_blocked ? SIG_BLOCK : SIG_UNBLOCK, &signals, nullptr);
}

/* The system's configuration file applies, apart from the store and its limits. */
[[noreturn]] static void exec_daemon(const char *directory)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	set_signals_blocked(false);
	unsetenv("SYSPROFD_LOG_FD");
	const char *program = file_find_program("sysprofd", BINDIR) ?: "sysprofd";
	execl(program, program, "--foreground", "--session-dir", directory, "--session=current",
	      "--max-size=256M", nullptr);
	dprintf(STDERR_FILENO, "cannot run %s: %m\n", program);
	_exit(EXIT_FAILURE);
}

/* Send the last line of the daemon's log, which is on stderr. */
static void send_failure(int socket_fd)
{
	cleanup(buffer_free) struct buffer log = {};
	lseek(STDERR_FILENO, 0, SEEK_SET);
	file_read_to_end(STDERR_FILENO, &log, LOG_SIZE_MAX);
	while (log.size && log.data[log.size - 1] == '\n')
		log.size--;
	const char *text = buffer_get_text(&log), *line_break = strrchr(text, '\n');
	text = line_break ? line_break + 1 : text;
	message_send(socket_fd, text, strlen(text) + 1, -1);
}

/* Run the daemon until it exits, or until the other end of @socket_fd is shut down. */
static void run_daemon(const char *directory, int socket_fd)
{
	pid_t pid = fork();
	if (pid == 0)
		exec_daemon(directory);
	if (pid < 0) {
		dprintf(STDERR_FILENO, "cannot fork the daemon: %m\n");
		return;
	}
	autoclose int pidfd = pidfd_open(pid, 0);
	struct pollfd poll_fds[] = { { socket_fd, POLLIN, 0 }, { pidfd, POLLIN, 0 } };
	TEMP_FAILURE_RETRY(poll(poll_fds, ARRAY_SIZE(poll_fds), -1));
	/*
	 * After SIGTERM the daemon would first index every sampled binary. Its recorder and its
	 * workers exit when it does, and are reparented to this process.
	 */
	kill(pid, SIGKILL);
	while (TEMP_FAILURE_RETRY(wait(nullptr)) > 0)
		continue;
}

[[noreturn]] static void run_monitor(const char *directory, int socket_fd)
{
	setsid();
	prctl(PR_SET_NAME, "systop-monitor");
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	signal(SIGCHLD, SIG_DFL);
	file_replace_with_null(STDIN_FILENO);
	file_replace_with_null(STDOUT_FILENO);
	int log_fd = file_create_memfd("log", "", 0);
	if (log_fd < 0 || dup2(log_fd, STDERR_FILENO) < 0)
		file_replace_with_null(STDERR_FILENO);
	run_daemon(directory, socket_fd);
	send_failure(socket_fd);
	for (int attempt = 0; attempt < REMOVAL_ATTEMPT_COUNT; attempt++) {
		file_remove_tree_contents(directory);
		if (rmdir(directory) == 0 || errno == ENOENT)
			break;
	}
	_exit(EXIT_SUCCESS);
}

static int fork_monitor(struct temporary_recording *recording, struct error *err)
{
	int socket_fds[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, socket_fds) < 0)
		return error_sys(err, errno, "cannot create a socket for the temporary recording");
	autoclose int parent_fd = socket_fds[0], child_fd = socket_fds[1];
	int ret = store_path_create_temporary(recording->directory, err);
	if (ret < 0)
		return ret;
	pid_t pid = fork();
	if (pid < 0) {
		ret = error_sys(err, errno, "cannot fork for the temporary recording");
		rmdir(recording->directory);
		return ret;
	}
	if (pid == 0) {
		close_fd(&parent_fd);
		run_monitor(recording->directory, child_fd);
	}
	recording->monitor_pid = pid;
	recording->monitor_fd = take_fd(&parent_fd);
	return 0;
}

int temporary_recording_start(struct temporary_recording *recording, struct error *err)
{
	sigset_t previous_signals;
	sigprocmask(SIG_BLOCK, nullptr, &previous_signals);
	set_signals_blocked(true);
	int ret = fork_monitor(recording, err);
	sigprocmask(SIG_SETMASK, &previous_signals, nullptr);
	return ret;
}

int temporary_recording_check(const struct temporary_recording *recording, struct error *err)
{
	char text[sizeof(err->message)] = "";
	if (!recording->monitor_pid ||
	    recv(recording->monitor_fd, text, sizeof(text) - 1, MSG_DONTWAIT | MSG_PEEK) < 0)
		return 0;
	return error_set(err, EIO, "the temporary recording has ended%s%s", *text ? ": " : "",
			 text);
}

void temporary_recording_stop(struct temporary_recording *recording)
{
	if (!recording->monitor_pid)
		return;
	close_fd(&recording->monitor_fd);
	TEMP_FAILURE_RETRY(waitpid(recording->monitor_pid, nullptr, 0));
	recording->monitor_pid = 0;
}
