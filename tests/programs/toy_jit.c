/*
 * toy_jit INTERFACE SECONDS: a JIT that runs function A for 3 * SECONDS of CPU time, then B at the
 * same address for SECONDS, and moves each function halfway through its run. A and B have identical
 * bytes, so only their callers run_a() and run_b() identify them.
 *
 * INTERFACE is `map`, `dump`, `ticks` (a jitdump with TSC timestamps), `unwind` (a jitdump of code
 * without a frame pointer), `opagent` or `vtune`. With `unreported`, B has different bytes and no
 * perf map entry. With `fork`, a child runs A while its parent loads B. With `none`, the program
 * reports nothing, and waits for input before it starts. TOY_MEMFD=1 puts the code in a memfd.
 * If $FLUSH_COMMAND is set, it runs shortly before each function is moved or replaced.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

#include "agents/jitdump_format.h"
#include "agents/opagent.h"
#include "agents/vtune.h"

#define PAGE 4096
#define SIZE 64

/* clang-format off */
/* push %rbp; mov %rsp, %rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
static const uint8_t framed[] = { 0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3 };
/* push %rbp; xor %rbp, %rbp; then the same loop */
static const uint8_t frameless[] = { 0x55, 0x48, 0x31, 0xed, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3 };
static const uint8_t eh_frame[] = {
	/* The CIE: PC-relative pointers, CFA = %rsp + 8, return address at CFA - 8. */
	20, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0,
	/* The FDE, whose start address field is 32 bytes after the end of the code. */
	24, 0, 0, 0, 28, 0, 0, 0, 256 - SIZE - 32, 0xff, 0xff, 0xff, SIZE, 0, 0, 0, 0,
	0x41, 0x0e, 16, 0x86, 2, 0x49, 0x0e, 8, 0xc6, 0, 0,
	0, 0, 0, 0,
};
/* clang-format on */

static const char *interface;
static FILE *out;
static op_agent_t agent;
static unsigned int (*notify)(unsigned int event, void *data);

static bool uses_interface(const char *name)
{
	return strcmp(interface, name) == 0;
}

static bool writes_map(void)
{
	return uses_interface("map") || uses_interface("unreported");
}

static double read_clock_seconds(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static struct jitdump_prefix make_prefix(uint32_t id, size_t size)
{
	return (struct jitdump_prefix){ id, size,
					uses_interface("ticks")
						? __rdtsc()
						: read_clock_seconds(CLOCK_MONOTONIC) * 1e9 };
}

static void open_interface(void)
{
	char path[64];
	if (uses_interface("opagent")) {
		agent = op_open_agent();
	} else if (uses_interface("vtune")) {
		notify = dlsym(dlopen(getenv("INTEL_JIT_PROFILER64"), RTLD_LAZY), "NotifyEvent");
	} else if (!uses_interface("none")) {
		snprintf(path, sizeof(path), writes_map() ? "/tmp/perf-%d.map" : "jit-%d.dump",
			 getpid());
		out = fopen(path, "w+");
	}
	if (out && !writes_map()) {
		struct jitdump_header header = { JITDUMP_MAGIC,		 1, 40, 62, 0, getpid(), 0,
						 uses_interface("ticks") };
		fwrite(&header, sizeof(header), 1, out);
		if (mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(out), 0) ==
		    MAP_FAILED)
			abort();
	}
}

static void write_jitdump_records(const char *name, const uint8_t *code, const uint8_t *from)
{
	if (from) {
		struct jitdump_move move = { make_prefix(JITDUMP_MOVE, sizeof(move)),
					     .old_address = (uintptr_t)from,
					     .new_address = (uintptr_t)code, .size = SIZE };
		fwrite(&move, sizeof(move), 1, out);
		return;
	}
	if (uses_interface("unwind")) {
		struct jitdump_unwind unwind = { make_prefix(JITDUMP_UNWIND, 40 + sizeof(eh_frame)),
						 .size = sizeof(eh_frame) };
		fwrite(&unwind, sizeof(unwind), 1, out);
		fwrite(eh_frame, sizeof(eh_frame), 1, out);
	}
	struct jitdump_load load = { make_prefix(JITDUMP_LOAD,
						 sizeof(load) + strlen(name) + 1 + SIZE),
				     .address = (uintptr_t)code, .size = SIZE };
	fwrite(&load, sizeof(load), 1, out);
	fwrite(name, strlen(name) + 1, 1, out);
	fwrite(code, SIZE, 1, out);
}

/* Report @code to the profiler. Its loop, from offset 4, is toy.src:2, and inlined in VTune's B. */
static void report_code(const char *name, const uint8_t *code, const uint8_t *from)
{
	static unsigned int id;
	if (agent) {
		struct debug_line_info lines[] = { { (uintptr_t)code, 1, "toy.src" },
						   { (uintptr_t)code + 4, 2, "toy.src" } };
		if (from)
			op_unload_native_code(agent, (uintptr_t)from);
		op_write_native_code(agent, name, (uintptr_t)code, code, SIZE);
		op_write_debug_line_info(agent, code, 2, lines);
	} else if (notify) {
		static const struct vtune_line lines[] = { { 4, 1 }, { SIZE, 2 } };
		if (from)
			notify(VTUNE_UNLOAD, &id);
		id += 2;
		notify(VTUNE_LOAD_V2, &(struct vtune_method){ id, 0, name, code, SIZE, 2, lines,
							      .v2.file = "toy.src" });
		if (*name == 'B')
			notify(VTUNE_INLINE,
			       &(struct vtune_method){ id + 1, id, "loop", code + 4, .size = 5 });
	} else if (writes_map()) {
		if (uses_interface("map") || *name == 'A')
			fprintf(out, "%lx %x %s\n", (uintptr_t)code, SIZE, name);
	} else if (out) {
		write_jitdump_records(name, code, from);
	}
	if (out)
		fflush(out);
}

/* Write @code under a W^X policy, so that its page is never both writable and executable. */
static void emit_code(const char *name, uint8_t *code, const uint8_t *from)
{
	mprotect(code, PAGE, PROT_READ | PROT_WRITE);
	memset(code, uses_interface("unreported") && *name == 'B' ? 0x90 : 0xcc, SIZE);
	memcpy(code, uses_interface("unwind") ? frameless : framed, sizeof(framed));
	mprotect(code, PAGE, PROT_READ | PROT_EXEC);
	report_code(name, code, from);
}

#define DEFINE_RUNNER(name, iterations)                                                            \
	__attribute__((noinline)) void name(const uint8_t *code, double seconds)                   \
	{                                                                                          \
		double end = read_clock_seconds(CLOCK_THREAD_CPUTIME_ID) + seconds;                \
		while (read_clock_seconds(CLOCK_THREAD_CPUTIME_ID) < end)                          \
			((void (*)(long))code)(iterations);                                        \
	}
DEFINE_RUNNER(run_a, 2000000)
DEFINE_RUNNER(run_b, 2000001) /* a distinct count prevents code merging */

/* The last tenth follows the flush, so that some samples are unread when the code is replaced. */
[[gnu::always_inline]] static inline void run_with_flush(void (*runner)(const uint8_t *, double),
							 const uint8_t *code, double seconds)
{
	runner(code, 0.9 * seconds);
	const char *flush_command = getenv("FLUSH_COMMAND");
	if (flush_command && system(flush_command) != 0)
		abort();
	runner(code, 0.1 * seconds);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	interface = argv[1];
	double seconds = atof(argv[2]);
	int fd = getenv("TOY_MEMFD") ? memfd_create("code", 0) : -1;
	if (fd >= 0 && ftruncate(fd, 16 * PAGE) < 0)
		return 1;
	uint8_t *region = mmap((void *)0x70000000, 16 * PAGE, PROT_READ | PROT_EXEC,
			       fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
	uint8_t *first = region + 4 * PAGE, *second = region + 8 * PAGE;
	if (uses_interface("none"))
		getchar();
	open_interface();

	emit_code("A", first, NULL);
	if (uses_interface("fork")) {
		if (fork() == 0) {
			run_with_flush(run_a, first, 3 * seconds);
			_exit(0);
		}
		emit_code("B", first, NULL);
		run_b(first, seconds);
		return wait(NULL) < 0;
	}
	run_with_flush(run_a, first, 1.5 * seconds);
	emit_code("A", second, first);
	run_with_flush(run_a, second, 1.5 * seconds);
	emit_code("B", second, NULL);
	run_with_flush(run_b, second, seconds / 2);
	emit_code("B", first, second);
	run_with_flush(run_b, first, seconds / 2);
	return 0;
}
