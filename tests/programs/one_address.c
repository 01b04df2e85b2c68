/* one_address MICROSECONDS: use that much CPU time in one instruction of spin_forever(). */
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

static void exit_on_signal(int signal_number)
{
	_exit(signal_number != SIGPROF);
}

__attribute__((noinline)) static void spin_forever(void)
{
	for (;;)
		;
}

int main(int argc, char **argv)
{
	int microseconds = argc > 1 ? atoi(argv[1]) : 1;
	struct itimerval timer = { .it_value = { microseconds / 1000000, microseconds % 1000000 } };
	signal(SIGPROF, exit_on_signal);
	setitimer(ITIMER_PROF, &timer, NULL);
	spin_forever();
}
