/*
 * Workloads that are prone to sampling bias. Each mode prints lines of "NAME SECONDS" with the CPU
 * time of each function, and the total CPU time that the kernel accounted.
 *
 *   timing periodic PERIOD_NS SECONDS    ten jobs take turns, each for a tenth of the period
 *   timing threads COUNT MICROSECONDS    run_main_loop() uses a quarter, short threads the rest
 *   timing processes COUNT MICROSECONDS  the same with child processes
 *   timing orphans COUNT MICROSECONDS    the same with children that nobody reaps
 *   timing phases COUNT MICROSECONDS     each thread runs two functions, for 4/7 and 3/7
 *   timing syscalls SECONDS              one thread in user code, and one in the kernel
 *   timing switches COUNT                two threads wake each other through pipes
 *   timing exec SECONDS                  a non-leader thread executes "timing user SECONDS"
 *   timing user SECONDS                  run_main_loop() uses all of the time
 *   timing stop SECONDS SECONDS          the same, but the process stops between the two parts
 *   timing bpf SECONDS                   run_main_loop() uses a quarter, BPF map lookups the rest
 */
#include <err.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NOIPA __attribute__((noipa))
#define JOB_COUNT 10
#define ALWAYS_INLINE static inline __attribute__((always_inline))

static int64_t task_ns;

static int64_t read_clock(clockid_t clock)
{
	struct timespec time;
	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void print_seconds(const char *name, double nanoseconds)
{
	printf("%s %.6f\n", name, nanoseconds / 1e9);
}

ALWAYS_INLINE void run_spin_loop(int iteration_count)
{
	for (volatile int i = 0; i < iteration_count; i = i + 1)
		continue;
}

/* Returns the CPU time that it used, which is at least @duration_ns. */
ALWAYS_INLINE int64_t use_cpu(int64_t duration_ns)
{
	int64_t start = read_clock(CLOCK_THREAD_CPUTIME_ID), used_ns;
	do {
		run_spin_loop(20000);
		used_ns = read_clock(CLOCK_THREAD_CPUTIME_ID) - start;
	} while (used_ns < duration_ns);
	return used_ns;
}

NOIPA void run_main_loop(int64_t duration_ns)
{
	print_seconds("run_main_loop", use_cpu(duration_ns));
}

NOIPA void *run_short_task(void *)
{
	use_cpu(task_ns);
	return NULL;
}

static int get_current_job(int64_t period_ns)
{
	return read_clock(CLOCK_MONOTONIC) % period_ns * JOB_COUNT / period_ns;
}

/* Every iteration of every job costs the same, so the counts are in proportion to CPU time. */
#define DEFINE_JOB(index)                                                                          \
	NOIPA void job##index(int64_t period_ns, uint64_t *iteration_count)                        \
	{                                                                                          \
		while (get_current_job(period_ns) == (index))                                      \
			++*iteration_count;                                                        \
	}
#define FOR_EACH_JOB(APPLY)                                                                        \
	APPLY(0) APPLY(1) APPLY(2) APPLY(3) APPLY(4) APPLY(5) APPLY(6) APPLY(7) APPLY(8) APPLY(9)
#define LIST_JOB(index) job##index,

FOR_EACH_JOB(DEFINE_JOB)

static void run_periodic_jobs(int64_t period_ns, int64_t duration_ns)
{
	static void (*const jobs[])(int64_t, uint64_t *) = { FOR_EACH_JOB(LIST_JOB) };
	uint64_t iteration_counts[JOB_COUNT] = {}, total_count = 0;
	for (int turn = 1; turn % 101 || read_clock(CLOCK_THREAD_CPUTIME_ID) < duration_ns;
	     turn++) {
		int job = get_current_job(period_ns);
		jobs[job](period_ns, &iteration_counts[job]);
	}
	for (int job = 0; job < JOB_COUNT; job++)
		total_count += iteration_counts[job];
	double iteration_ns = (double)read_clock(CLOCK_THREAD_CPUTIME_ID) / total_count;
	for (int job = 0; job < JOB_COUNT; job++)
		printf("job%d %.6f\n", job, iteration_counts[job] * iteration_ns / 1e9);
}

static pthread_t start_thread(void *(*function)(void *), void *argument)
{
	pthread_t thread;
	if (pthread_create(&thread, NULL, function, argument) != 0)
		errx(1, "cannot create a thread");
	return thread;
}

static void run_child_process(void)
{
	pid_t pid = fork();
	if (pid < 0)
		err(1, "cannot fork a child process");
	if (pid == 0) {
		run_short_task(NULL);
		_exit(0);
	}
	waitpid(pid, NULL, 0);
}

static void run_short_tasks(const char *mode, int count, int64_t duration_ns)
{
	task_ns = duration_ns;
	run_main_loop(count * duration_ns / 3);
	if (strcmp(mode, "orphans") == 0)
		signal(SIGCHLD, SIG_IGN);
	for (int i = 0; i < count; i++) {
		if (strcmp(mode, "threads") == 0)
			pthread_join(start_thread(run_short_task, NULL), NULL);
		else
			run_child_process();
	}
}

NOIPA int64_t run_first_phase(void)
{
	return use_cpu(task_ns * 4 / 7);
}

NOIPA int64_t run_second_phase(void)
{
	return use_cpu(task_ns * 3 / 7);
}

static void *run_phases(void *argument)
{
	int64_t *totals_ns = argument;
	totals_ns[0] += run_first_phase();
	totals_ns[1] += run_second_phase();
	return NULL;
}

static void run_two_phase_threads(int count, int64_t duration_ns)
{
	int64_t totals_ns[2] = {};
	task_ns = duration_ns;
	for (int i = 0; i < count; i++)
		pthread_join(start_thread(run_phases, totals_ns), NULL);
	print_seconds("run_first_phase", totals_ns[0]);
	print_seconds("run_second_phase", totals_ns[1]);
}

NOIPA void *read_zeros(void *)
{
	static char buffer[1 << 20];
	printf("reader_tid %d\n", gettid());
	int fd = open("/dev/zero", O_RDONLY);
	while (read_clock(CLOCK_THREAD_CPUTIME_ID) < task_ns)
		if (read(fd, buffer, sizeof(buffer)) < 0)
			err(1, "cannot read /dev/zero");
	print_seconds("read_zeros", read_clock(CLOCK_THREAD_CPUTIME_ID));
	return NULL;
}

static void run_system_calls(int64_t duration_ns)
{
	task_ns = duration_ns / 2;
	pthread_t reader = start_thread(read_zeros, NULL);
	run_main_loop(task_ns);
	pthread_join(reader, NULL);
}

struct relay {
	int input_fd, output_fd, count;
};

static void *relay_bytes(void *argument)
{
	const struct relay *relay = argument;
	char byte = 0;
	for (int i = 0; i < relay->count; i++)
		if (write(relay->output_fd, &byte, 1) != 1 || read(relay->input_fd, &byte, 1) != 1)
			err(1, "cannot relay a byte between the pipes");
	return NULL;
}

static void run_context_switches(int count)
{
	int forward[2], backward[2];
	if (pipe(forward) < 0 || pipe(backward) < 0)
		err(1, "cannot create a pipe");
	struct relay peer = { forward[0], backward[1], count };
	pthread_t thread = start_thread(relay_bytes, &peer);
	relay_bytes(&(struct relay){ backward[0], forward[1], count });
	pthread_join(thread, NULL);
}

NOIPA void look_up_elements(int64_t duration_ns)
{
	static char key[256], value[16 << 10];
	int64_t start = read_clock(CLOCK_THREAD_CPUTIME_ID);
	/* Before Linux 5.11, all of a user's maps count against this limit, the profiler's too. */
	setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY });
	union bpf_attr request = { .map_type = BPF_MAP_TYPE_HASH,
				   .key_size = sizeof(key),
				   .value_size = sizeof(value),
				   .max_entries = 1 };
	int map_fd = syscall(SYS_bpf, BPF_MAP_CREATE, &request, sizeof(request));
	memset(&request, 0, sizeof(request));
	request.map_fd = map_fd;
	request.key = (uintptr_t)key;
	request.value = (uintptr_t)value;
	if (map_fd < 0 || syscall(SYS_bpf, BPF_MAP_UPDATE_ELEM, &request, sizeof(request)) < 0)
		err(1, "the bpf system call failed");
	while (read_clock(CLOCK_THREAD_CPUTIME_ID) - start < duration_ns)
		for (int i = 0; i < 1000; i++)
			syscall(SYS_bpf, BPF_MAP_LOOKUP_ELEM, &request, sizeof(request));
	print_seconds("look_up_elements", read_clock(CLOCK_THREAD_CPUTIME_ID) - start);
}

static void *execute_user_mode(void *seconds)
{
	execl("/proc/self/exe", "timing", "user", seconds, NULL);
	err(1, "cannot execute /proc/self/exe");
}

static int64_t get_children_cpu_ns(void)
{
	struct rusage usage;
	getrusage(RUSAGE_CHILDREN, &usage);
	return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000000LL +
	       (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000;
}

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: timing MODE NUMBER [NUMBER]");
	const char *mode = argv[1];
	double first = strtod(argv[2], NULL), second = argc > 3 ? strtod(argv[3], NULL) : 0;
	if (strcmp(mode, "periodic") == 0) {
		run_periodic_jobs(first, second * 1e9);
	} else if (strcmp(mode, "syscalls") == 0) {
		run_system_calls(first * 1e9);
	} else if (strcmp(mode, "switches") == 0) {
		run_context_switches(first);
	} else if (strcmp(mode, "phases") == 0) {
		run_two_phase_threads(first, second * 1e3);
	} else if (strcmp(mode, "exec") == 0) {
		pthread_join(start_thread(execute_user_mode, argv[2]), NULL);
	} else if (strcmp(mode, "user") == 0) {
		run_main_loop(first * 1e9);
	} else if (strcmp(mode, "stop") == 0) {
		run_main_loop(first * 1e9);
		raise(SIGSTOP);
		run_main_loop(second * 1e9);
	} else if (strcmp(mode, "bpf") == 0) {
		run_main_loop(first * 0.25e9);
		look_up_elements(first * 0.75e9);
	} else {
		run_short_tasks(mode, first, second * 1e3);
	}
	print_seconds("total", read_clock(CLOCK_PROCESS_CPUTIME_ID) + get_children_cpu_ns());
	return 0;
}
