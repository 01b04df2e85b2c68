/*
 * equal_threads THREAD_COUNT GROUP_SIZE MICROSECONDS: run THREAD_COUNT threads, GROUP_SIZE at a
 * time. Each uses MICROSECONDS of CPU time in run_first_half(), and then in run_second_half().
 */
#include <err.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#define GROUP_SIZE_MAX 256

static int64_t half_ns;

static inline __attribute__((always_inline)) void spin_until(int64_t thread_cpu_ns)
{
	struct timespec time;
	do {
		for (volatile int i = 0; i < 20000; i = i + 1)
			continue;
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	} while (time.tv_sec * 1000000000LL + time.tv_nsec < thread_cpu_ns);
}

__attribute__((noipa)) void run_first_half(void)
{
	spin_until(half_ns);
}

__attribute__((noipa)) void run_second_half(void)
{
	spin_until(2 * half_ns);
}

static void *run_thread(void *)
{
	run_first_half();
	run_second_half();
	return NULL;
}

int main(int argc, char **argv)
{
	int group_size = argc == 4 ? atoi(argv[2]) : 0;
	if (group_size < 1 || group_size > GROUP_SIZE_MAX)
		errx(2, "usage: equal_threads THREAD_COUNT GROUP_SIZE MICROSECONDS");
	half_ns = atoll(argv[3]) * 1000;
	for (int group = 0; group < atoi(argv[1]) / group_size; group++) {
		pthread_t threads[GROUP_SIZE_MAX];
		for (int i = 0; i < group_size; i++)
			if (pthread_create(&threads[i], NULL, run_thread, NULL) != 0)
				errx(1, "cannot create thread %d of group %d", i, group);
		for (int i = 0; i < group_size; i++)
			pthread_join(threads[i], NULL);
	}
	return 0;
}
