/* Waits for about 0.3 s on one line and 0.1 s on another, and prints both durations in seconds. */
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static double get_seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

__attribute__((noipa)) static void wait_twice(void)
{
	double start = get_seconds();
	usleep(300000); /* long wait */
	double middle = get_seconds();
	usleep(100000); /* short wait */
	printf("%f %f\n", middle - start, get_seconds() - middle);
}

int main(void)
{
	wait_twice();
	return 0;
}
