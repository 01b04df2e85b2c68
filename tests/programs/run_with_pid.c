/* run_with_pid PID PROGRAM [ARGUMENT...]: runs PROGRAM as a child that has the unused PID. */
#include <linux/sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	if (argc < 3)
		return EXIT_FAILURE;
	pid_t pid = strtol(argv[1], NULL, 10);
	struct clone_args arguments = { .exit_signal = SIGCHLD,
					.set_tid = (uintptr_t)&pid,
					.set_tid_size = 1 };
	pid_t child = syscall(SYS_clone3, &arguments, sizeof(arguments));
	if (child == 0)
		execv(argv[2], argv + 2);
	if (child <= 0) {
		perror(child ? "clone3" : argv[2]);
		return EXIT_FAILURE;
	}
	int status;
	return waitpid(child, &status, 0) == child && status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
