/* Resolves PyPy code objects by their vmprof ids, which PyPy never reuses. */
#ifndef PYPY_CODE_H
#define PYPY_CODE_H
#include "daemon/runtime/reader.h"

/* Every object starts with a build-specific type id and the garbage collector's flags. */
struct pypy_header {
	uint32_t type, flags;
};

/* Headers of a string and an array. The characters or elements follow the header. */
struct pypy_string {
	struct pypy_header header;
	uint64_t hash, length;
};

struct pypy_array {
	struct pypy_header header;
	uint64_t length;
};

/* The layout of a code object in PyPy for Python 3.9. */
struct pypy_code {
	struct pypy_header header;
	uint64_t name, unused1[7], id, unused2[5], file, first_line;
};

struct pypy_types {
	uint32_t code, string;
};

/* The value of one element of the code object list at the last scan. */
struct pypy_slot {
	uint32_t reference; /* bits 3 to 34 of the weak reference's address */
	uint32_t id;
};

struct pypy_code_cache {
	struct process *process;
	struct pypy_types types;
	uint64_t code_list; /* address of the pointer to the array of weak references */

	/* The remaining fields must be zero-initialized. */
	ARRAY(struct pypy_slot) slots;
	struct map frames;    /* frame cache; the key is the id, plus 1 if inlined */
	int64_t last_scan_ns; /* timestamp of the poll cycle of the last scan */
	int64_t next_full_scan_ns;
	uint32_t highest_id; /* highest id read from @process */
};

/* Free the cached data. @codes remains usable. */
void pypy_code_cache_free(struct pypy_code_cache *codes);

/* Scan for new code objects and update ->highest_id. */
void pypy_code_cache_scan(struct pypy_code_cache *codes);

/* Return the frame of the code object with @id, or 0 if no such object currently exists. */
uint64_t pypy_code_cache_get_frame(struct pypy_code_cache *codes, uint32_t id, bool inlined);

/* Read the target of the weak reference at @reference into @code. Returns its address, or 0. */
uint64_t pypy_code_read(struct process *process, const struct pypy_types *types, uint64_t reference,
			struct pypy_code *code);

/* Read the string at @address into @text, truncated to fit @size. Returns false on failure. */
bool pypy_string_read(struct process *process, const struct pypy_types *types, uint64_t address,
		      char *text, size_t size);

#endif
