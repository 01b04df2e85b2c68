/* SPDX-License-Identifier: MIT */
/*
 * Writer for this process's jitdump file, which is created on first use and again after a fork.
 * Call the other functions between writer_lock() and writer_unlock(). They return a negative errno
 * on failure.
 */
#ifndef AGENTS_WRITER_H
#define AGENTS_WRITER_H
#include <stddef.h>
#include <stdint.h>

#define WRITER_LINES_MAX 65536 /* longer line tables are omitted */

/* The source line of the code from @address up to the next entry. @line is 0 if unknown. */
struct writer_line {
	uint64_t address;
	uint32_t line;
	const char *file; /* may be NULL */
};

struct writer_code {
	const char *name;
	uint64_t address;
	uint32_t size;
	const void *bytes; /* may be NULL, or unreadable */
	const struct writer_line *lines;
	size_t line_count;
};

/* Thread cancellation is disabled while the lock is held. writer_unlock() restores errno. */
void writer_lock(void);
void writer_unlock(void);

int writer_open(void);

/* Record that @code was loaded. Returns a handle for writer_unload_code(). */
int64_t writer_load_code(const struct writer_code *code);

/*
 * Record that the code at @address was unloaded, provided that it is still the code of
 * @load_handle. A @load_handle of 0 matches any code.
 */
int writer_unload_code(uint64_t address, int64_t load_handle);

/* Add @code->lines to the loaded code that contains @code->address. */
int writer_add_lines(const struct writer_code *code);

/* Record a function that is inlined into loaded code. @depth is 1 for a direct callee. */
int writer_add_inline(const struct writer_code *code, uint32_t depth);

#endif
