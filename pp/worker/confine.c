#include "pp/worker/confine.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "libpp/symbols/protocol.h"
#include "libutil/cleanup.h"
#include "libutil/cursor.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/message.h"
#include "libutil/sandbox.h"
#include "libutil/units.h"

#define MEMORY_MAX (4ULL << 30)
/* Limits the wall time of a parser that is using CPU time to 20 times its timeout. */
#define TIMEOUT_CHECKS_MAX 40

static int supervisor_fd = -1;

void confine_exit_with_error(const char *format, ...)
{
	char line[512];
	va_list args;
	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	for (char *position = line; *position; position++)
		if ((unsigned char)*position < ' ')
			*position = '?';
	dprintf(STDERR_FILENO, "%s\n", line);
	_exit(1);
}

int confine_open_file(const char *root, const char *path)
{
	char request[2 * PATH_MAX];
	size_t size = snprintf(request, sizeof(request), "%s%c%s", root, 0, path) + 1;
	int fd = -1;
	if (size <= sizeof(request) && message_send(supervisor_fd, request, size, -1) == 0)
		message_receive(supervisor_fd, request, 1, &fd);
	return fd;
}

/*
 * A build id can be forged, so accept only files owned by root, the caller or the binary's owner.
 */
static bool has_trusted_owner(int fd)
{
	struct stat file, binary;
	return fstat(fd, &file) == 0 && fstat(WORKER_BINARY_FD, &binary) == 0 &&
	       (file.st_uid == 0 || file.st_uid == geteuid() || file.st_uid == binary.st_uid);
}

static int open_file_for_parser(const char *root, const char *path, bool has_process_root)
{
	autoclose int root_fd = -1;
	if (has_process_root && strcmp(root, CONFINE_PROCESS_ROOT) == 0)
		root_fd = dup(WORKER_EXTRA_FD);
	else if (*root)
		root_fd = open(root, O_PATH | O_DIRECTORY);
	if (*root && root_fd < 0)
		return -1;
	autoclose int fd = file_open_regular(*root ? root_fd : AT_FDCWD, path, 0);
	char magic[SELFMAG];
	bool is_valid = fd >= 0 && (!has_process_root || has_trusted_owner(fd)) &&
			file_read_at(fd, magic, SELFMAG, 0) == 0 &&
			memcmp(magic, ELFMAG, SELFMAG) == 0;
	return is_valid ? take_fd(&fd) : -1;
}

static void exit_with_aborted_status(int signal_number)
{
	const char *line = signal_number == SIGALRM
				   ? "parsing the file timed out\n"
				   : "the parser was killed: CPU time or memory limit exceeded "
				     "(RLIMIT_CPU or the OOM killer)\n";
	_exit(write(STDERR_FILENO, line, strlen(line)) < 0 ? 2 : WORKER_EXIT_ABORTED);
}

static struct {
	unsigned int check_seconds, check_count;
	clockid_t parser_cpu_clock;
	int64_t parser_cpu_time_ns;
} timeout;

static void check_timeout(int signal_number, siginfo_t *info, [[maybe_unused]] void *context)
{
	int64_t cpu_time = units_get_time_ns(timeout.parser_cpu_clock);
	if (info->si_code != SI_KERNEL || cpu_time <= timeout.parser_cpu_time_ns ||
	    ++timeout.check_count == TIMEOUT_CHECKS_MAX)
		exit_with_aborted_status(signal_number);
	timeout.parser_cpu_time_ns = cpu_time;
	alarm(timeout.check_seconds);
}

/*
 * RLIMIT_CPU limits the parser's computation. This timeout detects a blocked parser. It is extended
 * while the parser uses CPU time, because parsing takes much longer on an overloaded machine.
 */
static void start_timeout(pid_t parser_pid, unsigned int timeout_seconds)
{
	int error_number = clock_getcpuclockid(parser_pid, &timeout.parser_cpu_clock);
	if (error_number)
		confine_exit_with_error("cannot read the parser's CPU time: %s",
					strerror(error_number));
	timeout.check_seconds = (timeout_seconds + 1) / 2;
	struct sigaction action = { .sa_sigaction = check_timeout,
				    .sa_flags = SA_SIGINFO | SA_RESTART };
	sigaction(SIGALRM, &action, NULL);
	alarm(timeout.check_seconds);
}

[[noreturn]] static void supervise_parser(pid_t parser_pid, int socket_fd, bool has_process_root)
{
	char request[2 * PATH_MAX];
	for (ssize_t size;
	     (size = message_receive(socket_fd, request, sizeof(request), NULL)) > 0;) {
		struct cursor in = cursor_create(request, size);
		const char *root = cursor_read_string(&in), *path = cursor_read_string(&in);
		autoclose int fd = open_file_for_parser(root, path, has_process_root);
		message_send(socket_fd, "", 1, fd);
	}
	int status;
	if (waitpid(parser_pid, &status, 0) < 0)
		confine_exit_with_error("cannot wait for the parser: %m");
	if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
		exit_with_aborted_status(SIGKILL);
	if (WIFSIGNALED(status))
		confine_exit_with_error("the file is damaged: the parser was terminated by SIG%s",
					sigabbrev_np(WTERMSIG(status)));
	_exit(WEXITSTATUS(status));
}

static void set_resource_limit(int resource, rlim_t max_value)
{
	struct rlimit current;
	if (getrlimit(resource, &current) == 0 && current.rlim_cur < max_value)
		max_value = current.rlim_cur;
	if (setrlimit(resource, &(struct rlimit){ max_value, max_value }) < 0)
		confine_exit_with_error("cannot set resource limit %d to %llu: %m", resource,
					(unsigned long long)max_value);
}

void confine_enter_sandbox(unsigned int timeout_seconds, bool has_process_root)
{
	/* Do not inherit the caller's other descriptors, signal mask or SIGCHLD disposition. */
	closefrom(WORKER_EXTRA_FD + 1);
	sigset_t empty_set;
	sigemptyset(&empty_set);
	sigprocmask(SIG_SETMASK, &empty_set, NULL);
	signal(SIGCHLD, SIG_DFL);
	/* Fill closed protocol descriptors with /dev/null, so that their numbers are not reused. */
	for (int fd = 0; fd <= WORKER_EXTRA_FD; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) != fd)
			confine_exit_with_error("cannot open /dev/null: %m");

	int socket_fds[2];
	pid_t supervisor_pid = getpid(), parser_pid;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, socket_fds) < 0 || (parser_pid = fork()) < 0)
		confine_exit_with_error("cannot start the parser: %m");
	close(socket_fds[parser_pid != 0]);
	if (parser_pid) {
		start_timeout(parser_pid, timeout_seconds);
		supervise_parser(parser_pid, socket_fds[0], has_process_root);
	}

	supervisor_fd = socket_fds[1];
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != supervisor_pid)
		_exit(1);
	if (has_process_root)
		close(WORKER_EXTRA_FD);
	set_resource_limit(RLIMIT_CORE, 0);
	set_resource_limit(RLIMIT_CPU, timeout_seconds);
	set_resource_limit(RLIMIT_FSIZE, WORKER_MESSAGE_MAX);
#ifndef __SANITIZE_ADDRESS__
	set_resource_limit(RLIMIT_DATA, MEMORY_MAX);
#endif
	struct error err;
	if (sandbox_enter(0, &err) < 0)
		confine_exit_with_error("%s", err.message);
}
