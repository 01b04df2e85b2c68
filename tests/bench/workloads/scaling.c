/*
 * Usage: scaling KIND COUNT
 *
 * Runs COUNT concurrent `threads` or `processes`, or COUNT generated functions that are described
 * in a perf `map` or a jitdump (`dump`) file. The work per task or function does not depend on
 * COUNT.
 */
#include <pthread.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "agents/jitdump_format.h"

#define CODE_SIZE 16
#define BATCH 1000

static pthread_barrier_t *barrier;

static uint64_t get_time_ns(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

/* Use two milliseconds of CPU time in many different libc functions. */
static void *run_task(void *result)
{
	pthread_barrier_wait(barrier);
	for (uint64_t end = get_time_ns(CLOCK_THREAD_CPUTIME_ID) + 2000000;
	     get_time_ns(CLOCK_THREAD_CPUTIME_ID) < end;) {
		char text[64];
		regex_t pattern;
		snprintf(text, sizeof(text), "^(%g|[a-f]+%lx)*$", (double)end / 7, end);
		if (regcomp(&pattern, text, REG_EXTENDED) == 0) {
			(void)regexec(&pattern, text, 0, NULL, 0);
			regfree(&pattern);
		}
	}
	pthread_barrier_wait(barrier);
	return result;
}

static int run_tasks(long count, int processes)
{
	pthread_barrierattr_t shared;
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	barrier = mmap(NULL, sizeof(*barrier), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	pthread_barrier_init(barrier, &shared, count);
	for (long i = 1; i < count; i++) {
		pthread_t thread;
		if (processes && fork() == 0)
			return !run_task("");
		if (!processes && pthread_create(&thread, NULL, run_task, NULL))
			return 1;
	}
	run_task(NULL);
	while (wait(NULL) > 0)
		;
	return 0;
}

static void write_symbol(FILE *out, int dump, const uint8_t *code, long number)
{
	char name[64];
	size_t size = snprintf(name, sizeof(name), "Module%ld.method%ld", number / 50, number) + 1;
	if (!dump) {
		fprintf(out, "%lx %x %s\n", (uintptr_t)code, CODE_SIZE, name);
		return;
	}
	struct jitdump_load load = { { JITDUMP_LOAD, sizeof(load) + size + CODE_SIZE,
				       get_time_ns(CLOCK_MONOTONIC) },
				     .address = (uintptr_t)code,
				     .size = CODE_SIZE };
	fwrite(&load, sizeof(load), 1, out);
	fwrite(name, size, 1, out);
	fwrite(code, CODE_SIZE, 1, out);
}

static void call_functions(uint8_t *code, long count)
{
	for (long i = 0; i < count; i++)
		((void (*)(long))(code + i * CODE_SIZE))(4000);
}

/* Each function runs once after it is generated, and once more at the end. */
static int run_code(long count, int dump)
{
	/* push %rbp; mov %rsp, %rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
	static const char loop[CODE_SIZE] = "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3";
	char path[64];
	snprintf(path, sizeof(path), dump ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
	FILE *out = fopen(path, "w+");
	uint8_t *code = mmap(NULL, count * CODE_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (!out || code == MAP_FAILED)
		return 1;
	if (dump) {
		struct jitdump_header header = { JITDUMP_MAGIC, 1, 40, 62, 0, getpid(), 0, 0 };
		fwrite(&header, sizeof(header), 1, out);
		if (mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(out), 0) == MAP_FAILED)
			return 1;
	}
	for (long i = 0; i < count; i++) {
		write_symbol(out, dump, memcpy(code + i * CODE_SIZE, loop, CODE_SIZE), i);
		if ((i + 1) % BATCH == 0 && fflush(out) == 0)
			call_functions(code + (i + 1 - BATCH) * CODE_SIZE, BATCH);
	}
	call_functions(code, count);
	return 0;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	long count = atol(argv[2]);
	if (strcmp(argv[1], "map") == 0 || strcmp(argv[1], "dump") == 0)
		return run_code(count, strcmp(argv[1], "dump") == 0);
	return run_tasks(count, strcmp(argv[1], "processes") == 0);
}
