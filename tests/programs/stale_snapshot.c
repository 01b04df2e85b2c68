/*
 * Wait for input, and write a perf map in HotSpot's format for one function. Then replace the
 * function with a nearly identical one, and run that for a minute of CPU time.
 */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define CODE_SIZE 64

/* push %rbp; mov %rsp, %rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
static const uint8_t loop[] = { 0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3 };

int main(void)
{
	getchar();
	uint8_t *code = mmap(NULL, CODE_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(code, loop, sizeof(loop));
	char path[64];
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w");
	fprintf(map, "0x%016lx 0x%016x void Old.run()\n", (uintptr_t)code, CODE_SIZE);
	fclose(map);

	code[sizeof(loop)] = 0xcc;
	while (clock() < 60 * CLOCKS_PER_SEC)
		((void (*)(long))code)(1000000);
	return 0;
}
