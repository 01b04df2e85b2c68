/*
 * library_user LIBRARY: load the library and print the address of its burn_cpu(). Then, for each
 * line of standard input, call burn_cpu() and print the address again. Built with -DFUNCTION=NAME,
 * this is the library, whose burn_cpu() spends its time in NAME().
 */
#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <time.h>

#ifdef FUNCTION
#define ITERATIONS 150

/* Require both a number of iterations and CPU time: a guest's clock includes steal time. */
__attribute__((noipa)) static void FUNCTION(void)
{
	clock_t end = clock() + ITERATIONS * (CLOCKS_PER_SEC / 1000);
	for (int iteration = 0; iteration < ITERATIONS || clock() < end; iteration++)
		for (size_t i = 0; i < 100000 + sizeof(__func__); i++)
			__asm__ volatile("");
}

int burn_cpu(void);

int burn_cpu(void)
{
	FUNCTION();
	return 0;
}
#else
int main(int argc, char **argv)
{
	void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
	int (*burn_cpu)(void) = library ? dlsym(library, "burn_cpu") : NULL;
	if (!burn_cpu)
		errx(2, "usage: library_user LIBRARY");
	do {
		printf("%p\n", (void *)burn_cpu);
		fflush(stdout);
	} while (getchar() != EOF && burn_cpu() == 0);
	return 0;
}
#endif
