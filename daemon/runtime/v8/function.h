/*
 * Names and lines of JavaScript functions. They are interned by content, so they stay valid when
 * the garbage collector moves objects.
 */
#ifndef V8_FUNCTION_H
#define V8_FUNCTION_H
#include "daemon/runtime/v8/script.h"
#include "daemon/runtime/v8/v8_shared.h"

#define V8_DYNSYM "[javascript]"

struct v8_function {
	uint32_t segment_generation, first_line, first_column;
	/* Symbol entries (not inlined, inlined), valid in @segment_generation. */
	uint64_t entries[2];
	const struct v8_script *script;
	char name[];
};

/* A zeroed table is empty. The table owns its functions. */
struct v8_functions {
	struct v8_scripts scripts;
	struct map by_content, by_id;
	size_t memory_usage;
};

void v8_functions_free(struct v8_functions *functions);

/* Return the live function whose SharedFunctionInfo is at @shared, or NULL. */
struct v8_function *v8_function_find(struct v8_functions *functions, struct v8_heap *heap,
				     uint64_t shared);

/*
 * Make v8_function_find() recheck liveness. It considers a script live if the script was live at
 * any time since the last call of this function.
 */
static inline void v8_functions_expire_liveness(struct v8_functions *functions)
{
	functions->scripts.liveness_generation++;
}

/* Return the function of @identity, or NULL if it was freed or moved before it was first read. */
struct v8_function *v8_function_find_by_identity(struct v8_functions *functions,
						 struct v8_heap *heap,
						 const struct v8_frame_identity *identity);

uint64_t v8_function_get_frame(struct v8_function *function, struct process *process, uint32_t line,
			       bool inlined);

#endif
