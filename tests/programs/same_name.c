/* Compile with -DUNIT=1, with -DUNIT=2, and without UNIT, to get two static burn_cpu(). */
#ifdef UNIT
#include <time.h>

__attribute__((constructor)) static void burn_cpu(void)
{
	for (clock_t end = clock() + UNIT * CLOCKS_PER_SEC / 20; clock() < end;)
		for (volatile int i = 0; i < 100000; i++)
			;
}
#else
int main(void)
{
	return 0;
}
#endif
