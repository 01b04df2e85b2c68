/* timing SIZE COUNT: make COUNT calls, half of malloc(SIZE) and half of free(), and time them. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define BATCH_SIZE 4

static double get_cpu_ns(void)
{
	struct timespec time;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return 1e9 * time.tv_sec + time.tv_nsec;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return EXIT_FAILURE;
	long size = atol(argv[1]), call_count = 0;
	double start_ns = get_cpu_ns();
	for (long limit = atol(argv[2]); call_count < limit; call_count += 2 * BATCH_SIZE) {
		void *volatile blocks[BATCH_SIZE];
		for (int i = 0; i < BATCH_SIZE; i++)
			blocks[i] = malloc(size);
		for (int i = 0; i < BATCH_SIZE; i++)
			free(blocks[i]);
	}
	printf("ns per call: %.1f\n", (get_cpu_ns() - start_ns) / call_count);
}
