/*
 * wait_times MODE [ARGUMENT...]: threads that wait in known ways, and that print their own account
 * of it as one JSON object. The table at the end lists the modes.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))
#define SMALL_STACK_SIZE (64 << 10)

static double read_clock(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double read_runnable_seconds(void)
{
	char text[128] = "";
	FILE *file = fopen("/proc/thread-self/schedstat", "r");
	if (!file || !fgets(text, sizeof(text), file))
		exit(1);
	fclose(file);
	return strtod(strchr(text, ' '), NULL) / 1e9;
}

/* Return a clock that advances only while the thread is blocked. */
static double read_blocked_seconds(void)
{
	for (;;) {
		double runnable = read_runnable_seconds();
		double off_cpu = read_clock(CLOCK_MONOTONIC) - read_clock(CLOCK_THREAD_CPUTIME_ID);
		if (read_runnable_seconds() == runnable)
			return off_cpu - runnable;
	}
}

FUNCTION static void compute(double seconds)
{
	double end = read_clock(CLOCK_THREAD_CPUTIME_ID) + seconds;
	while (read_clock(CLOCK_THREAD_CPUTIME_ID) < end)
		for (volatile int i = 0; i < 20000; i++)
			;
}

static void transfer_byte(int output, int input)
{
	char byte = 0;
	if ((output >= 0 && write(output, &byte, 1) != 1) ||
	    (input >= 0 && read(input, &byte, 1) != 1))
		exit(1);
}

static pthread_t start_thread(void *(*function)(void *), void *argument)
{
	pthread_t thread;
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, SMALL_STACK_SIZE);
	if (pthread_create(&thread, &attributes, function, argument) != 0)
		exit(1);
	return thread;
}

static int requests[2], responses[2], sockets[2];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static long round_count;
static useconds_t unit_us;

FUNCTION static void hold_mutex(void)
{
	pthread_mutex_lock(&mutex);
	transfer_byte(responses[1], -1);
	usleep(2 * unit_us);
	pthread_mutex_unlock(&mutex);
}

FUNCTION static void write_pipe(void)
{
	usleep(unit_us);
	transfer_byte(responses[1], -1);
}

FUNCTION static void *serve_split(void *)
{
	for (long i = 0; i < round_count; i++) {
		transfer_byte(-1, requests[0]);
		hold_mutex();
		transfer_byte(-1, requests[0]);
		write_pipe();
		transfer_byte(-1, sockets[1]);
		usleep(3 * unit_us);
		transfer_byte(sockets[1], -1);
	}
	return NULL;
}

FUNCTION static void take_mutex(void)
{
	pthread_mutex_lock(&mutex);
	pthread_mutex_unlock(&mutex);
}

FUNCTION static void read_pipe(void)
{
	transfer_byte(requests[1], responses[0]);
}

FUNCTION static void call_upstream(void)
{
	transfer_byte(sockets[0], sockets[0]);
}

FUNCTION static void sleep_one_unit(void)
{
	usleep(unit_us);
}

/* The steps of one round, and the states in which they wait. */
static const struct {
	void (*run)(void);
	int state;
} steps[] = {
	{ read_pipe, 0 },     { take_mutex, 1 },     { read_pipe, 0 },
	{ call_upstream, 2 }, { sleep_one_unit, 3 },
};

FUNCTION static void *measure_split(void *)
{
	double start = read_clock(CLOCK_MONOTONIC) - read_runnable_seconds(), seconds[4] = {};
	double blocked = read_blocked_seconds();
	for (long i = 0; i < round_count; i++) {
		for (size_t j = 0; j < sizeof(steps) / sizeof(*steps); j++) {
			steps[j].run();
			double previous = blocked;
			blocked = read_blocked_seconds();
			seconds[steps[j].state] += blocked - previous;
		}
		compute(unit_us / 1e6);
	}
	printf("{\"tid\": %d, \"lifetime\": %f, \"running\": %f, \"runnable\": %f, \"pipe\": %f, "
	       "\"lock\": %f, \"network\": %f, \"sleep\": %f}\n",
	       gettid(), read_clock(CLOCK_MONOTONIC) - start, read_clock(CLOCK_THREAD_CPUTIME_ID),
	       read_runnable_seconds(), seconds[0], seconds[1], seconds[2], seconds[3]);
	return NULL;
}

/* split ROUNDS UNIT_US: one thread alternates between five states. */
static void run_split(long rounds, long unit)
{
	round_count = rounds;
	unit_us = unit;
	start_thread(serve_split, NULL);
	pthread_join(start_thread(measure_split, NULL), NULL);
}

static bool is_main_thread_blocked(void)
{
	char text[128] = "";
	FILE *file = fopen("/proc/self/stat", "r");
	if (!file || !fgets(text, sizeof(text), file))
		exit(1);
	fclose(file);
	return strstr(text, ") S ");
}

FUNCTION static void *echo_bytes(void *long_wait_ms)
{
	for (long i = 0; i < round_count; i++) {
		transfer_byte(-1, requests[0]);
		if (long_wait_ms && i == round_count / 2) {
			/* This thread may have preempted the reader. */
			while (!is_main_thread_blocked())
				usleep(1000);
			usleep((long)long_wait_ms * 1000);
		}
		transfer_byte(responses[1], -1);
	}
	return NULL;
}

FUNCTION static void read_pipe_once(void)
{
	transfer_byte(requests[1], responses[0]);
}

/* switch ROUNDS LONG_WAIT_MS: two threads wake each other, with one long wait in the middle. */
static void run_switch(long rounds, long long_wait_ms)
{
	round_count = rounds;
	pthread_t thread = start_thread(echo_bytes, (void *)long_wait_ms);
	for (long i = 0; i < rounds; i++)
		(i == rounds / 2 ? read_pipe_once : read_pipe)();
	pthread_join(thread, NULL);
	printf("{\"cpu\": %f}\n", read_clock(CLOCK_PROCESS_CPUTIME_ID));
}

/* compute MILLISECONDS: use that much CPU time. */
static void run_compute(long milliseconds, long)
{
	compute((double)milliseconds / 1e3);
	printf("{\"tid\": %d, \"runnable\": %f}\n", gettid(), read_runnable_seconds());
}

FUNCTION static void *sleep_repeatedly(void *index)
{
	usleep((long)index * 7919 % unit_us);
	for (;;)
		usleep(unit_us);
}

/* threads COUNT INTERVAL_US: threads that sleep periodically, until standard input ends. */
static void run_threads(long thread_count, long interval_us)
{
	unit_us = interval_us;
	for (long i = 0; i < thread_count; i++)
		start_thread(sleep_repeatedly, (void *)i);
	puts("{}");
	fflush(stdout);
	while (getchar() != EOF)
		;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(long, long);
	} modes[] = { { "split", run_split },
		      { "switch", run_switch },
		      { "compute", run_compute },
		      { "threads", run_threads } };
	if (argc < 3 || pipe(requests) < 0 || pipe(responses) < 0 ||
	    socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) < 0)
		return 2;
	for (size_t i = 0; i < sizeof(modes) / sizeof(*modes); i++) {
		if (strcmp(argv[1], modes[i].name) == 0) {
			modes[i].run(strtol(argv[2], NULL, 10),
				     argc > 3 ? strtol(argv[3], NULL, 10) : 0);
			return 0;
		}
	}
	return 2;
}
