/*
 * PyPy exports no symbol for its code objects or its code map, so they are found by pattern
 * matching in its data. Each search returns the number of matches. Its output is valid only if that
 * number is 1.
 */
#ifndef PYPY_SEARCH_H
#define PYPY_SEARCH_H
#include "daemon/runtime/python/pypy_code.h"

/* Run-time addresses of the library: it begins at @start and ends with .data and .bss. */
struct pypy_library {
	struct process *process;
	uint64_t start, data, bss, end;
};

/* Find the type ids, using the code object of a function that is built into every PyPy. */
size_t pypy_search_types(const struct pypy_library *library, struct pypy_types *types);

/* Find the pointer to the list of all code objects. It matches only once Python has created one. */
size_t pypy_search_code_list(const struct pypy_library *library, const struct pypy_types *types,
			     uint64_t *list);

/* Find the head of the code map. It matches only once a trace has been compiled. */
size_t pypy_search_code_map(const struct pypy_library *library, uint64_t *head);

#endif
