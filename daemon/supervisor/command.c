#include "daemon/supervisor/command.h"

#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "libutil/cleanup.h"
#include "libutil/error.h"
#include "libutil/file.h"
#include "libutil/message.h"
#include "libutil/units.h"

#define COLLECTOR_NAME "libsysprofd-vtune.so"
#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL_BASE 128

/* Runtimes with VTune support load the library that INTEL_JIT_PROFILER64 names. */
static void set_vtune_collector_variable(void)
{
	autofree char *path = file_find_program("../agents/.libs/" COLLECTOR_NAME, "");
	setenv("INTEL_JIT_PROFILER64",
	       path && access(path, R_OK) == 0 ? path : PKGLIBDIR "/" COLLECTOR_NAME, 0);
}

[[noreturn]] static void run_child(int sync_fd, const char *const *arguments)
{
	char start_byte;
	set_vtune_collector_variable();
	if (message_receive(sync_fd, &start_byte, 1, NULL) != 1)
		_exit(EXIT_FAILURE);
	execvp(arguments[0], (char *const *)arguments);
	int exec_errno = errno;
	message_send(sync_fd, &exec_errno, sizeof(exec_errno), -1);
	_exit(exec_errno == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE);
}

/* A mistyped command must not create an empty store, which reports would then use by default. */
static bool is_command_missing(const char *name)
{
	char path[PATH_MAX];
	const char *search_path = getenv("PATH");
	if (strchr(name, '/'))
		return access(name, F_OK) < 0 && errno == ENOENT;
	return search_path && !file_find_next_in_path(&search_path, name, F_OK, path);
}

int command_fork_child(struct command *command, const char *const *arguments, struct error *err)
{
	if (is_command_missing(arguments[0])) {
		command->exit_status = EXIT_NOT_FOUND;
		return error_sys(err, ENOENT, "cannot run %s", arguments[0]);
	}
	int socket_fds[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, socket_fds) < 0)
		return error_sys(err, errno, "cannot create a socket pair to start %s",
				 arguments[0]);
	autoclose int parent_fd = socket_fds[0], child_fd = socket_fds[1];
	pid_t pid = fork();
	if (pid < 0)
		return error_sys(err, errno, "cannot fork a process for %s", arguments[0]);
	if (pid == 0) {
		close(parent_fd);
		run_child(child_fd, arguments);
	}
	*command = (struct command){ .pid = pid, .sync_fd = take_fd(&parent_fd) };
	return 0;
}

int command_start_exec(struct command *command, const char *name, struct error *err)
{
	autoclose int sync_fd = take_fd(&command->sync_fd);
	int exec_errno;
	message_send(sync_fd, "", 1, -1);
	if (message_receive(sync_fd, &exec_errno, sizeof(exec_errno), NULL) != sizeof(exec_errno))
		return 0;
	command_reap_child(command, true);
	return error_sys(err, exec_errno, "cannot run %s", name);
}

bool command_reap_child(struct command *command, bool should_block)
{
	if (!command->pid)
		return true;
	if (should_block)
		close_fd(&command->sync_fd);
	int status;
	struct rusage usage;
	if (TEMP_FAILURE_RETRY(wait4(command->pid, &status, should_block ? 0 : WNOHANG, &usage)) <=
	    0)
		return false;
	command->cpu_ns = (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * NSEC_PER_SEC +
			  (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000;
	command->exit_status =
		WIFSIGNALED(status) ? EXIT_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
	command->pid = 0;
	return true;
}
