/* Loading and attaching the scheduler and memory hooks (bpf/hooks.bpf.c). This needs privileges. */
#ifndef HOOKS_H
#define HOOKS_H
#include "daemon/bpf/hook_shared.h"
#include "daemon/ipc/hook_maps.h"
#include "daemon/ipc/program_symbols.h"

struct bpf_object;
struct error;
struct hooks;

enum hook_group {
	HOOKS_WAITS = 1,
	HOOKS_MEMORY = 2,	  /* pages and OOM kills; this needs HOOKS_MEMORY_SAMPLES */
	HOOKS_MEMORY_SAMPLES = 4, /* serves capture_memory_sample() of bpf/memory_output.h */
	/* For HOOKS_MEMORY, if the kernel does not trace all TLB flushes. */
	HOOKS_MEMORY_COUNTERS = 8,
	HOOKS_LARGE_RING = 16, /* has no hooks; for samples that come in bursts */
};

/*
 * Attach all hooks of @groups with @config, and set *@hooks. They share the runtime settings and
 * the wakeup ring buffer of the loaded @stack_capture. Returns 0, or -errno with the cause in @err.
 */
int hooks_create(const struct bpf_object *stack_capture, const struct hook_config *config,
		 unsigned int groups, struct hooks **hooks, struct error *err);
void hooks_destroy(struct hooks *hooks);

/*
 * Give @object, which includes bpf/memory_output.h and is not loaded yet, the maps and the
 * constants of @hooks. Returns 0 or -errno.
 */
int hooks_share_maps(const struct hooks *hooks, struct bpf_object *object);

/* Load the runtime BPF program @name for each hook that captures stacks. Returns 0 or -errno. */
int hooks_load_runtime(struct hooks *hooks, const char *name, uint32_t slot);

/* Return the maps that the recorder uses. @hooks keeps ownership, and may be NULL. */
struct hook_maps hooks_get_maps(const struct hooks *hooks);

/* Return the functions of @hooks, which keeps ownership and may be NULL. */
struct program_symbols hooks_get_symbols(const struct hooks *hooks);

/*
 * Return a descriptor, which the caller closes, or -errno. Reading it runs one sweep, and yields a
 * struct hook_event for each claimed wait. @hooks may be NULL. Thread-safe.
 */
int hooks_open_sweep(const struct hooks *hooks);

#endif
