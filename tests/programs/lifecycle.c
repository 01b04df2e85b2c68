/*
 * lifecycle SCENARIO [ARGUMENT]: perform process lifecycle events that the recorder must track.
 * Each run_in_*() function uses a fixed amount of CPU time. With -DLIBRARY, this file is the
 * shared library that the scenarios load.
 */
#include <dlfcn.h>
#include <linux/sched.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double get_cpu_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

#define DEFINE_WORKLOAD(name)                                                                      \
	void name(double milliseconds);                                                            \
	__attribute__((noipa)) void name(double milliseconds)                                      \
	{                                                                                          \
		for (double end = get_cpu_ms() + milliseconds; get_cpu_ms() < end;)                \
			for (int i = 0; i < 200000; i++)                                           \
				__asm__ volatile("");                                              \
	}

#ifdef LIBRARY
DEFINE_WORKLOAD(run_in_library)
#else
#ifndef VERSION
#define VERSION run_in_program
#endif
DEFINE_WORKLOAD(VERSION)
DEFINE_WORKLOAD(run_in_fork)
DEFINE_WORKLOAD(run_in_thread)

static void change_cpu(void)
{
	cpu_set_t set;
	CPU_ZERO(&set);
	CPU_SET((sched_getcpu() + 1) % sysconf(_SC_NPROCESSORS_ONLN), &set);
	sched_setaffinity(0, sizeof(set), &set);
}

static void use_library(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);
	if (!library)
		abort();
	change_cpu();
	((void (*)(double))dlsym(library, "run_in_library"))(200);
}

static void *outlive_main(void *unused)
{
	prctl(PR_SET_NAME, "survivor");
	getchar();
	run_in_thread(400);
	puts("done");
	fflush(stdout);
	getchar();
	return unused;
}

/* Run @program for 20 ms with the pid *@pid, or any pid if that is 0, and update *@pid. */
static void run_with_pid(pid_t *pid, const char *program)
{
	struct clone_args arguments = { .exit_signal = SIGCHLD };
	if (*pid) {
		arguments.set_tid = (size_t)pid;
		arguments.set_tid_size = 1;
	}
	pid_t child = syscall(SYS_clone3, &arguments, sizeof(arguments));
	if (child == 0) {
		execl(program, program, "burn_cpu", "20", NULL);
		_exit(1);
	}
	if (child > 0)
		waitpid(child, NULL, 0);
	*pid = child > 0 ? child : 0;
}

int main(int argc, char **argv)
{
	const char *scenario = argc > 1 ? argv[1] : "";
	if (strcmp(scenario, "burn_cpu") == 0) {
		VERSION(atof(argv[2]));
	} else if (strcmp(scenario, "migrate") == 0) {
		change_cpu();
		if (fork() == 0) {
			change_cpu();
			run_in_fork(200);
			execl(argv[2], argv[2], "load", argv[3], NULL);
		}
		wait(NULL);
	} else if (strcmp(scenario, "load") == 0) {
		change_cpu();
		use_library(argv[2]);
	} else if (strcmp(scenario, "load-later") == 0) {
		VERSION(300);
		if (!dlopen(argv[2], RTLD_NOW))
			abort();
		puts("loaded");
		fflush(stdout);
		getchar();
		use_library(argv[2]);
		puts("done");
		fflush(stdout);
		getchar();
	} else if (strcmp(scenario, "exit-main") == 0) {
		pthread_t thread;
		pthread_create(&thread, NULL, outlive_main, NULL);
		pthread_exit(NULL);
	} else if (strcmp(scenario, "reuse") == 0) {
		pid_t pid = 0;
		for (int i = 0; i < 20; i++)
			run_with_pid(&pid, argv[2 + i % 2]);
	}
	return 0;
}
#endif
