/*
 * Loading of the stack capture program and the runtime BPF programs. This module runs with the
 * daemon's privileges.
 */
#ifndef LOADER_H
#define LOADER_H
#include <stdint.h>

#include "daemon/bpf/shared.h"

struct error;
struct loader;
struct perf_event_attr;
struct hook_config;
struct hooks;

/*
 * Load the stack capture program and set *@loader. With @is_task_scope, the program discards
 * samples of tasks that have no per-task perf events. Returns 0 or -errno; -EDEADLK if the programs
 * can deadlock this kernel (usercopy.h).
 */
int loader_create(bool is_task_scope, struct loader **loader, struct error *err);
void loader_destroy(struct loader *loader);

/*
 * Attach the hooks of @groups (hooks.h) with @config. Call this before any runtime program is set,
 * and not again after it has succeeded. Returns 0, or -errno with the cause in @err.
 */
int loader_attach_hooks(struct loader *loader, const struct hook_config *config,
			unsigned int groups, struct error *err);

/* Return the hooks, which @loader owns; NULL if @loader is NULL or they are not attached. */
struct hooks *loader_get_hooks(const struct loader *loader);

/*
 * Return the descriptor of the stack capture program or of its wakeup ring buffer (wakeup.h).
 * @loader keeps ownership.
 */
int loader_get_program_fd(const struct loader *loader);
int loader_get_wakeup_fd(const struct loader *loader);

/* Make the programs on @cpu write to the BPF output event @event_fd. Returns 0 or -errno. */
int loader_set_output(struct loader *loader, uint32_t cpu, int event_fd);

/*
 * Write the clock samples that the kernel drops on @cpu (blocked_samples.h) to the BPF output event
 * @output_fd. This tags @timer_attr, with which the caller must then open the clock's timers.
 * Returns 0 or -errno.
 */
int loader_set_blocked_output(struct loader *loader, uint32_t cpu, int output_fd,
			      struct perf_event_attr *timer_attr);

/* Return whether the program that recovers blocked samples is attached. */
bool loader_handles_blocked_samples(const struct loader *loader);

/*
 * Add the runtime BPF program @name to the list for @key, loading it on first use. Sets
 * @setting->slot. Returns 0 or -errno. Thread-safe.
 */
int loader_set_runtime_program(struct loader *loader, const char *name,
			       const struct address_space_key *key,
			       struct program_setting *setting);

/*
 * Set the list for @executable_key to the programs of @key that have PROGRAM_APPLIES_TO_EXECUTABLE.
 */
int loader_copy_executable_programs(struct loader *loader, const struct address_space_key *key,
				    const struct address_space_key *executable_key);

#endif
