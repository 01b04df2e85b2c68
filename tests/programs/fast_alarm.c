/* A library for LD_PRELOAD that makes alarm() expire 20 times sooner. */
#include <stddef.h>
#include <sys/time.h>
#include <unistd.h>

unsigned int alarm(unsigned int seconds)
{
	struct itimerval timer = { .it_value = { seconds / 20, seconds % 20 * 50000 } };
	setitimer(ITIMER_REAL, &timer, NULL);
	return 0;
}
