/* Load every BPF program of the daemon, and print the verifier's result for each. */
#include <stdio.h>
#include <string.h>

#include "daemon/bpf/objects.h"
#include "daemon/supervisor/bpf_objects.h"
#include "daemon/supervisor/hooks.h"
#include "daemon/supervisor/loader.h"
#include "daemon/supervisor/malloc_program.h"
#include "libutil/array.h"
#include "libutil/error.h"

#define NAME(name) #name,

int main(void)
{
	static const char *const names[] = { BPF_OBJECTS(NAME) };
	struct loader *loader;
	struct error err;
	if (loader_create(false, &loader, &err) < 0) {
		fprintf(stderr, "%s\n", err.message);
		return 1;
	}
	struct hook_config config = { .period_ns = 1000000, .stratum_rate = 1 };
	int hook_result = loader_attach_hooks(
		loader, &config,
		HOOKS_WAITS | HOOKS_MEMORY | HOOKS_MEMORY_SAMPLES | HOOKS_MEMORY_COUNTERS, &err);
	printf("hooks: %s\n", hook_result < 0 ? err.message : "loaded");
	cleanup(bpf_object__close_p) struct bpf_object *malloc_program = NULL;
	if (hook_result == 0)
		hook_result = malloc_program_load(loader_get_hooks(loader), &malloc_program);
	printf("malloc: %s\n", hook_result < 0 ? strerror(-hook_result) : "loaded");
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		struct address_space_key key = {};
		struct program_setting setting = {};
		int ret = i ? loader_set_runtime_program(loader, names[i], &key, &setting) : 0;
		printf("%s: %s\n", names[i], ret < 0 ? strerror(-ret) : "loaded");
	}
	loader_destroy(loader);
	return 0;
}
