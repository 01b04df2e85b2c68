/* Scenarios in which native threads wait. README.md describes the commands. */
#include <error.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

/* The test compiles with -fno-optimize-sibling-calls, so each of these has a frame. */
#define THREAD_FUNCTION(name) [[gnu::noinline]] static void *name(void *)

static pthread_mutex_t source_account = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t target_account = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t index_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_barrier_t first_locks_taken;

static pthread_t start_thread(void *(*function)(void *))
{
	pthread_t thread;
	int ret = pthread_create(&thread, nullptr, function, nullptr);
	if (ret)
		error(1, ret, "pthread_create");
	return thread;
}

THREAD_FUNCTION(transfer_funds)
{
	pthread_mutex_lock(&source_account);
	pthread_barrier_wait(&first_locks_taken);
	pthread_mutex_lock(&target_account);
	return nullptr;
}

THREAD_FUNCTION(refund_payment)
{
	pthread_mutex_lock(&target_account);
	pthread_barrier_wait(&first_locks_taken);
	pthread_mutex_lock(&source_account);
	return nullptr;
}

THREAD_FUNCTION(read_index)
{
	pthread_rwlock_rdlock(&index_lock);
	return nullptr;
}

THREAD_FUNCTION(lock_file)
{
	flock(open("lock", O_RDWR | O_CREAT, 0600), LOCK_EX);
	flock(open("lock", O_RDWR), LOCK_EX);
	return nullptr;
}

THREAD_FUNCTION(read_pipe)
{
	int fds[2];
	char byte;
	if (pipe(fds) < 0 || read(fds[0], &byte, 1) < 0)
		error(1, 0, "cannot read from a pipe");
	return nullptr;
}

THREAD_FUNCTION(sleep_repeatedly)
{
	while (usleep(20'000) == 0)
		continue;
	return nullptr;
}

THREAD_FUNCTION(join_thread)
{
	pthread_join(start_thread(sleep_repeatedly), nullptr);
	return nullptr;
}

THREAD_FUNCTION(wait_for_process)
{
	for (;;) {
		pid_t pid = fork();
		if (pid == 0)
			_exit(usleep(200'000));
		waitpid(pid, nullptr, 0);
	}
}

THREAD_FUNCTION(wait_for_condition)
{
	pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
	pthread_mutex_lock(&mutex);
	while (pthread_cond_wait(&condition, &mutex) == 0)
		continue;
	return nullptr;
}

THREAD_FUNCTION(run_event_loop)
{
	struct epoll_event event;
	epoll_wait(epoll_create1(0), &event, 1, -1);
	return nullptr;
}

int main(void)
{
	for (char line[100]; fgets(line, sizeof(line), stdin);) {
		if (strcmp(line, "deadlock\n") == 0) {
			pthread_barrier_init(&first_locks_taken, nullptr, 2);
			start_thread(transfer_funds);
			start_thread(refund_payment);
		} else if (strcmp(line, "primitives\n") == 0) {
			pthread_rwlock_wrlock(&index_lock);
			start_thread(read_index);
			start_thread(lock_file);
			start_thread(read_pipe);
			start_thread(join_thread);
			start_thread(wait_for_process);
			start_thread(wait_for_condition);
			start_thread(run_event_loop);
		} else {
			error(1, 0, "unknown scenario: %s", line);
		}
		puts("started");
		fflush(stdout);
	}
	return 0;
}
