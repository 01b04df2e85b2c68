/* SPDX-License-Identifier: MIT */
/*
 * libopagent: the API through which a JIT compiler reports generated code to sysprofd. The API and
 * ABI are compatible with OProfile's. Link with -lopagent.
 *
 * All functions are thread-safe and may be called after fork(). Arguments are copied before a call
 * returns. Functions with an @agent parameter return 0, or -1 with errno set; a NULL @agent fails
 * with EINVAL.
 */
#ifndef OPAGENT_H
#define OPAGENT_H
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Maps the code from address @vma up to the next entry's address to a source line. */
struct debug_line_info {
	unsigned long vma;
	unsigned int lineno;
	const char *filename;
};

typedef void *op_agent_t;

/*
 * Create the handle for the other functions. Returns NULL with errno set on failure. Succeeds
 * whether or not a profiler is running.
 */
op_agent_t op_open_agent(void);

/* Close @agent. The symbols of code that is still loaded remain valid. */
int op_close_agent(op_agent_t agent);

/*
 * Define the symbol @symbol_name for the @code_size bytes at @vma, replacing any overlapping code.
 * @code points to those bytes or to a copy, for disassembly; it may be NULL. To move code, unload
 * it and write it again.
 */
int op_write_native_code(op_agent_t agent, const char *symbol_name, uint64_t vma, const void *code,
			 unsigned int code_size);

/*
 * Add the @entry_count source lines in @compile_map to code that was already written. @code is the
 * pointer that was passed to op_write_native_code().
 */
int op_write_debug_line_info(op_agent_t agent, const void *code, size_t entry_count,
			     const struct debug_line_info *compile_map);

/* Report that the code starting at @vma has been unloaded. */
int op_unload_native_code(op_agent_t agent, uint64_t vma);

/* Return the major and minor version of this API, which is 1.0. */
int op_major_version(void);
int op_minor_version(void);

#ifdef __cplusplus
}
#endif

#endif
