/* chains CASE MILLISECONDS [DEPTH]: use CPU time at the end of the call chain named CASE. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include <pthread.h>

#define FRAME __attribute__((noipa))
/* Prevents the preceding call from being compiled as a tail call. */
#define PREVENT_TAIL_CALL() __asm__ volatile("" ::: "memory")
#define UNTIL_DONE while (clock() < deadline)

static clock_t deadline;
static int depth;
static volatile unsigned long sink;

FRAME static void leaf(void)
{
	for (int i = 0; i < 100000; i++)
		sink += i;
}

FRAME static void burn_cpu(void)
{
	UNTIL_DONE
	leaf();
}

/* Consists only of a prologue and an epilogue. */
FRAME static void save_registers(void)
{
	__asm__ volatile("" ::: "ebx", "esi", "edi");
}

/* Saves and overwrites the frame pointer, on which the caller's CFA depends. */
FRAME static void clobber_frame_pointer(void)
{
#ifndef KEEP_FRAME_POINTER
	__asm__ volatile("xor %%ebp, %%ebp" ::: "ebp");
#endif
	save_registers();
	PREVENT_TAIL_CALL();
}

FRAME static void run_edges(void)
{
	volatile char variable[depth + 16];
	variable[0] = 0;
	UNTIL_DONE
	for (int i = 0; i < 100000; i++, variable[0] = 0)
		clobber_frame_pointer();
	sink += variable[0];
}

FRAME static int compare(const void *a, const void *b)
{
	return strcmp(a, b);
}

FRAME static void run_library(void)
{
	static char strings[2000][4];
	UNTIL_DONE
	{
		for (int i = 0; i < 2000; i++)
			strings[i][0] = (char)(i * 7919);
		qsort(strings, 2000, 4, compare);
	}
}

FRAME static void run_vdso(void)
{
	struct timespec now;
	UNTIL_DONE
	for (int i = 0; i < 10000; i++)
		clock_gettime(CLOCK_MONOTONIC, &now);
}

FRAME __attribute__((noreturn)) static void burn_and_exit(void)
{
	burn_cpu();
	_exit(0);
}

FRAME static void run_noreturn(void)
{
	burn_and_exit();
}

FRAME static void handle_signal(int number)
{
	burn_cpu();
	sink += number;
}

FRAME static void run_signal(void)
{
	sigaction(SIGUSR1,
		  &(struct sigaction){ .sa_handler = handle_signal, .sa_flags = SA_ONSTACK }, 0);
	raise(SIGUSR1);
	PREVENT_TAIL_CALL();
}

FRAME static void run_altstack(void)
{
	static char stack[1 << 16];
	sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) }, NULL);
	run_signal();
	PREVENT_TAIL_CALL();
}

FRAME static void run_vfork(void)
{
	volatile char variable[depth + 16];
	variable[0] = 0;
	UNTIL_DONE
	{
		if (!vfork())
			_exit(0);
		variable[0] = (char)wait(NULL);
	}
	sink += variable[0];
}

/* The CFI of a realigned, variable-size frame requires DWARF expressions. */
FRAME static void run_realigned(void)
{
	volatile char aligned[64] __attribute__((aligned(64))), variable[depth + 16];
	aligned[0] = variable[0] = 0;
	burn_cpu();
	sink += aligned[0] + variable[0];
}

FRAME __attribute__((cold)) static void run_rare_path(void)
{
	burn_cpu();
	PREVENT_TAIL_CALL();
}

FRAME static void run_cold(void)
{
	leaf();
	if (!depth) {
		run_rare_path();
		sink++;
	}
	sink++;
}

FRAME static void recurse(int remaining)
{
	if (remaining > 1)
		recurse(remaining - 1);
	else
		burn_cpu();
	PREVENT_TAIL_CALL();
}

FRAME static void run_deep(void)
{
	recurse(depth);
	PREVENT_TAIL_CALL();
}

FRAME static void run_large(void)
{
	volatile char array[100 << 10];
	array[0] = 0;
	burn_cpu();
	sink += array[0];
}

FRAME static void *in_thread(void *unused)
{
	burn_cpu();
	return unused;
}

FRAME static void run_thread(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, in_thread, NULL);
	pthread_join(thread, NULL);
}

FRAME static void run_context(void)
{
#ifdef __GLIBC__
	static char stack[1 << 16];
	static ucontext_t caller_context, context;
	getcontext(&context);
	context.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	context.uc_link = &caller_context;
	makecontext(&context, burn_cpu, 0);
	swapcontext(&caller_context, &context);
#endif
}

int main(int argc, char **argv)
{
#define CASE(name)                                                                                 \
	{                                                                                          \
		#name, run_##name                                                                  \
	}
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = { CASE(edges),    CASE(library), CASE(vdso),      CASE(noreturn), CASE(signal),
		      CASE(altstack), CASE(vfork),   CASE(realigned), CASE(cold),     CASE(deep),
		      CASE(large),    CASE(thread),  CASE(context) };
	deadline = atoi(argv[2]) * (CLOCKS_PER_SEC / 1000);
	depth = argc > 3 ? atoi(argv[3]) : 0;
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++)
		if (strcmp(argv[1], cases[i].name) == 0)
			cases[i].run();
#ifdef __i386__
	/* The recorder can read the 32-bit vDSO only from a running process. */
	if (getenv("FLUSH_COMMAND"))
		return system(getenv("FLUSH_COMMAND")) != 0;
#endif
	return 0;
}
