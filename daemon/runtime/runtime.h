/*
 * Support for frames that the native unwinder cannot symbolize or unwind: JIT code, interpreters
 * and stack switches. Each runtime defines a struct runtime and has an entry in ipc/runtime_list.h.
 * A runtime never guesses: if a consistency check fails, it leaves the native frames unchanged.
 */
#ifndef RUNTIME_H
#define RUNTIME_H
#include "daemon/runtime/reader.h"
#include "daemon/unwind/walk.h"
#include "libutil/error.h"

struct runtime {
	/*
	 * Whether @file contains this runtime. Called once per image, and only for executables and
	 * for libraries whose base name starts with @library_prefix. Both fields may be NULL.
	 */
	bool (*matches_file)(const struct elf_file *file);
	const char *library_prefix;
	/*
	 * Alternatively, whether a new @mapping indicates this runtime. Must be cheap. May be NULL.
	 */
	bool (*matches_mapping)(struct process *process, struct mapping *mapping);

	/*
	 * Create the *@state for @process, while processing one of its samples or the first sample
	 * of a forked child. @mapping is the mapping that matched. Return -EAGAIN to be retried in
	 * a later poll cycle, or -ESRCH to fail silently. For any other error, the message in @err
	 * becomes a diagnostic.
	 */
	int (*attach)(struct process *process, struct mapping *mapping, void **state,
		      struct error *err);
	void (*detach)(void *state);

	/* The remaining callbacks may be NULL. */

	/*
	 * Replaces attach() for a forked @child that inherited the runtime's mapping from its
	 * parent. Returns the child's state, or NULL if out of memory. @child may have exited, and
	 * the parent has kept running since the fork. The child uses the parent's BPF program.
	 */
	void *(*inherit_state)(void *parent_state, struct process *child);

	/* Called for each further mapping that matches_mapping() accepts after attach(). */
	void (*add_mapping)(void *state, struct process *process, struct mapping *mapping);

	/* Called when a new segment begins, which invalidates all cached frames. */
	void (*invalidate_cache)(void *state);

	/*
	 * Return the size in bytes of a process's caches, and clear them. Between samples, the
	 * least recently used caches are cleared to keep the total for all processes within
	 * @memory_limit.
	 */
	size_t (*get_memory_usage)(const void *state);
	void (*clear_cache)(void *state);
	size_t memory_limit;

	/* Called for each frame before the native unwinder. */
	enum step (*unwind_frame)(void *state, struct walk *walk);

	/*
	 * Called after unwinding, to insert interpreted frames and flag interpreter-internal ones.
	 */
	void (*merge_frames)(void *state, struct walk *walk);
};

/* All runtimes, in the order in which they try to unwind a frame. NULL-terminated. */
extern const struct runtime *const runtime_table[];

/* Call before each walk. Attaches newly loaded runtimes, and notifies them of a new segment. */
void runtime_prepare_process(struct process *process);

/* A runtime BPF program that a process runs. */
struct runtime_program_use {
	const char *name;
	const struct program_setting *setting; /* valid until the process's next sample */
};

/* Write the programs of @process to @programs, and return their number. */
size_t runtime_list_programs(const struct process *process,
			     struct runtime_program_use programs[PROGRAM_LIST_MAX]);

/* The hooks for a walk in a process whose field runtimes is not NULL. */
extern const struct walk_hooks runtime_walk_hooks;

/* The following functions are for use by the callbacks of struct runtime. */

/*
 * Return the state of @runtime in the fork parent of @process, if @process inherited its state from
 * that parent; otherwise NULL. The pointer is valid until the callback returns.
 */
void *runtime_get_parent_state(struct process *process, const struct runtime *runtime);

/*
 * Add a one-line diagnostic to --status and to report headers, and repeat it in each later segment
 * that has samples of @process.
 */
__attribute__((format(printf, 2, 3))) void runtime_add_diagnostic(struct process *process,
								  const char *format, ...);

/* Describes the BPF program NAME.bpf.c. */
struct runtime_bpf_program {
	const char *name;
	const char *feature; /* what the program provides, for diagnostics: "Ruby frames" */
	uint32_t flags;	     /* PROGRAM_* */
	size_t config_size;
	/*
	 * The number of bytes at the end of the configuration that do not affect the format or
	 * meaning of the probe data. Changing them preserves the cookie, so samples already in the
	 * ring buffers remain usable.
	 */
	size_t mutable_size;
};

/*
 * Run @program with @config at every sample of @process from now on. A runtime may have one BPF
 * program, which it must first set in attach(). Returns 0, or an error as attach() does.
 */
int runtime_set_bpf_program(struct process *process, const struct runtime_bpf_program *program,
			    const void *config, struct error *err);

#endif
