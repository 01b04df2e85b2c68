/*
 * agent_jit opagent|vtune: a JIT that reports and runs functions with $SECRET in their name, line
 * table or code bytes, and one function without it.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "agents/opagent.h"
#include "agents/vtune.h"

#define CODE_SIZE 128
#define CONSTANT_OFFSET 16

/* push %rbp; mov %rsp, %rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
static const uint8_t loop[] = { 0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3 };

static op_agent_t agent;
static unsigned int (*notify)(unsigned int event, void *data);

static void run_function(const char *name, const char *file, const char *constant)
{
	static unsigned int id;
	uint8_t *code = mmap(NULL, CODE_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(code, loop, sizeof(loop));
	snprintf((char *)code + CONSTANT_OFFSET, CODE_SIZE - CONSTANT_OFFSET, "%s", constant);
	if (agent) {
		op_write_native_code(agent, name, (uintptr_t)code, code, CODE_SIZE);
		op_write_debug_line_info(agent, code, 1,
					 &(struct debug_line_info){ (uintptr_t)code, 1, file });
	} else {
		const struct vtune_line line = { CODE_SIZE, 1 };
		notify(VTUNE_LOAD_V2, &(struct vtune_method){ ++id, 0, name, code, CODE_SIZE, 1,
							      &line, .v2.file = file });
	}
	((void (*)(long))code)(100000000);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		return 2;
	if (strcmp(argv[1], "opagent") == 0)
		agent = op_open_agent();
	else
		notify = dlsym(dlopen(getenv("INTEL_JIT_PROFILER64"), RTLD_LAZY), "NotifyEvent");

	const char *secret = getenv("SECRET");
	char name[100], url[100];
	snprintf(name, sizeof(name), "in_name(\"%s\")", secret);
	snprintf(url, sizeof(url), "https://user:%s@example.org/a.src", secret);
	run_function(name, "a.src", secret);
	run_function("in_lines", url, "");
	run_function("in_code", "a.src", url);
	run_function("in_plain", "a.src", "an ordinary constant");
	return 0;
}
