/*
 * flooding_jit NAME COUNT: register COUNT functions of 128 KB of incompressible code with
 * libopagent, as NAME_0, NAME_1 and so on, and run each for 5 ms of CPU time.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "agents/opagent.h"

#define FUNCTION_SIZE (128 << 10)

/* mov $200000, %ecx; 1: dec %ecx; jnz 1b; ret */
static const char loop[] = "\xb9\x40\x0d\x03\x00\xff\xc9\x75\xfc\xc3";

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	long count = strtol(argv[2], NULL, 10);
	op_agent_t agent = op_open_agent();
	char *code = mmap(NULL, count * FUNCTION_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (!agent || code == MAP_FAILED)
		return 1;
	srand48(getpid());
	for (long i = 0; i < count; i++, code += FUNCTION_SIZE) {
		for (size_t j = 0; j < FUNCTION_SIZE / sizeof(int); j++)
			((int *)code)[j] = mrand48();
		memcpy(code, loop, sizeof(loop));
		char name[64];
		snprintf(name, sizeof(name), "%s_%ld", argv[1], i);
		if (op_write_native_code(agent, name, (unsigned long)code, code, FUNCTION_SIZE) < 0)
			return 1;
		for (clock_t end = clock() + CLOCKS_PER_SEC / 200; clock() < end;)
			((void (*)(void))code)();
	}
	return op_close_agent(agent) < 0;
}
