#include "libpp/symbols/spawn.h"

#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "libutil/buffer.h"
#include "libutil/cleanup.h"
#include "libutil/error.h"
#include "libutil/file.h"

#define WORKER_FD_COUNT (WORKER_EXTRA_FD + 1)

static int spawn_with_fds(pid_t *pid, char *const argv[], const int fds[WORKER_FD_COUNT])
{
	cleanup(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
	posix_spawn_file_actions_init(&actions);
	/*
	 * Duplicate each descriptor above all sources first, so that no dup2() overwrites a source.
	 */
	int temporary_fd_base = WORKER_FD_COUNT, ret = 0;
	for (int i = 0; i < WORKER_FD_COUNT; i++)
		temporary_fd_base = fds[i] >= temporary_fd_base ? fds[i] + 1 : temporary_fd_base;
	for (int i = 0; i < WORKER_FD_COUNT && !ret; i++)
		ret = fds[i] < 0 ? 0
				 : posix_spawn_file_actions_adddup2(&actions, fds[i],
								    temporary_fd_base + i);
	for (int i = 0; i < WORKER_FD_COUNT && !ret; i++)
		ret = fds[i] < 0 ? posix_spawn_file_actions_addclose(&actions, i)
				 : posix_spawn_file_actions_adddup2(&actions, temporary_fd_base + i,
								    i);
	if (ret)
		return ret;
	return posix_spawn(pid, argv[0], &actions, NULL, argv, environ);
}

int spawn_worker(const char *subcommand, const char *argument, const struct buffer *input,
		 int binary_fd, int extra_fd, struct error *err)
{
	autofree char *program = file_find_program(WORKER_NAME, PKGLIBEXECDIR);
	if (!program || input->failed)
		return error_no_memory(err);
	autoclose int stdin_fd = memfd_create("request", MFD_CLOEXEC);
	autoclose int stdout_fd = memfd_create("response", MFD_CLOEXEC);
	autoclose int stderr_fd = memfd_create("stderr", MFD_CLOEXEC);
	if (stdin_fd < 0 || stdout_fd < 0 || stderr_fd < 0 ||
	    file_write(stdin_fd, input->data, input->size) < 0 || lseek(stdin_fd, 0, SEEK_SET) < 0)
		return error_sys(err, errno, "cannot create a memfd for the symbol worker");

	pid_t pid;
	int ret = spawn_with_fds(&pid,
				 (char *[]){ program, (char *)subcommand, (char *)argument, NULL },
				 (int[]){ stdin_fd, stdout_fd, stderr_fd, binary_fd, extra_fd });
	if (ret)
		return error_sys(err, ret, "cannot run %s", program);

	/*
	 * If the caller ignores SIGCHLD, there is no exit status; stderr output then indicates
	 * failure.
	 */
	int status = 0;
	bool has_status = TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid;
	char line[400] = "";
	bool has_error_output = pread(stderr_fd, line, sizeof(line) - 1, 0) > 0;
	line[strcspn(line, "\n")] = 0;
	bool was_aborted = WIFSIGNALED(status) || WEXITSTATUS(status) == WORKER_EXIT_ABORTED;
	if (has_status ? status != 0 : has_error_output)
		return error_set(err, was_aborted ? ECANCELED : EBADMSG, "%s",
				 *line ? line : WORKER_NAME " was killed");
	lseek(stdout_fd, 0, SEEK_SET);
	return take_fd(&stdout_fd);
}
