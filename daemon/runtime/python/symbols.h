/* Dynamic symbols and diagnostic prefixes shared by the CPython and PyPy runtimes. */
#ifndef PYTHON_SYMBOLS_H
#define PYTHON_SYMBOLS_H
#include "daemon/runtime/reader.h"
#include "libutil/error.h"

/* Prefix for the diagnostics about an unsupported interpreter. */
#define PYTHON_FUNCTIONS "Python functions"
#define NO_PYTHON_PREFIX "no " PYTHON_FUNCTIONS ": "

static inline uint64_t python_add_function(struct process *process, const char *name,
					   const char *file, uint32_t first_line, uint32_t flags)
{
	struct dynsym_entry entry = {
		.name = name, .file = file, .first_line = first_line, .flags = flags
	};
	return reader_add_symbol(process, "[python]", &entry);
}

/*
 * A placeholder frame. Omitting an unresolved function would attribute its callees to its caller.
 */
static inline uint64_t python_get_unknown_frame(struct process *process)
{
	return python_add_function(process, "[unknown Python function]", NULL, 0, 0);
}

#endif
