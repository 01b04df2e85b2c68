/* spin SECONDS: use that much CPU time, 75% in hot_a() and 25% in hot_b(). */
#include <stdlib.h>
#include <time.h>

#define BURN(iterations)                                                                           \
	for (unsigned long i = 0, x = 1; i < (iterations); i++) {                                  \
		x = x * 2862933555777941757ULL + 3037000493ULL;                                    \
		__asm__ volatile("" : "+r"(x));                                                    \
	}

__attribute__((noinline, aligned(64))) void hot_a(unsigned long iterations)
{
	BURN(3 * iterations);
}

__attribute__((noinline, aligned(64))) void hot_b(unsigned long iterations)
{
	BURN(iterations);
}

int main(int argc, char **argv)
{
	double seconds = argc > 1 ? atof(argv[1]) : 1;
	/* A random iteration count prevents aliasing with the sampling period. */
	while (clock() < seconds * CLOCKS_PER_SEC) {
		unsigned long iterations = 1000000 + rand() % 2000000;
		hot_a(iterations);
		hot_b(iterations);
	}
	return 0;
}
