/*
 * many_libraries LIBRARY...: load all libraries, then call run_loop() in each. $FLUSH_COMMAND runs
 * after both steps, so that the recorder can reread the mappings if it has lost records.
 */
#include <dlfcn.h>
#include <stdlib.h>

#define LIBRARIES_MAX 10000

#ifdef LIBRARY
void run_loop(void)
{
	for (int i = 0; i < 400000; i++)
		__asm__ volatile("");
}
#else
int main(int argc, char **argv)
{
	/* On the stack, this array would be copied into each sample and fill the ring buffers. */
	static void (*functions[LIBRARIES_MAX + 1])(void);
	if (argc - 1 > LIBRARIES_MAX)
		return 2;
	for (int i = 1; i < argc; i++) {
		void *library = dlopen(argv[i], RTLD_NOW);
		if (!library)
			abort();
		functions[i] = dlsym(library, "run_loop");
	}
	const char *flush_command = getenv("FLUSH_COMMAND");
	if (!flush_command || system(flush_command) != 0)
		return 1;
	for (int i = 1; i < argc; i++)
		functions[i]();
	return system(flush_command) != 0;
}
#endif
