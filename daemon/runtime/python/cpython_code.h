/* Resolves CPython code objects to function names and line numbers. Not thread-safe. */
#ifndef CPYTHON_CODE_H
#define CPYTHON_CODE_H
#include "daemon/runtime/python/cpython_shared.h"
#include "daemon/runtime/reader.h"
#include "daemon/target/sample.h"

struct cpython_reader {
	struct process *process;
	const struct cpython_layout *layout;
	uint64_t code_type; /* the address of PyCode_Type */
	uint32_t uid;	    /* cached code is never shared between users */
};

enum cpython_lookup_result {
	CPYTHON_FUNCTION,
	CPYTHON_INTERNAL, /* a frame that Python omits from tracebacks */
	CPYTHON_STALE,	  /* the code object has been freed or replaced since the sample */
};

/* Set *@frame to the function and line of @captured, a frame in the probe data of @sample. */
enum cpython_lookup_result cpython_code_resolve_frame(struct cpython_reader *reader,
						      const struct sample *sample,
						      const struct cpython_frame *captured,
						      uint64_t *frame);

/* Clear the code cache that all processes share. */
void cpython_code_clear_cache(void);

#endif
