/*
 * Names, line tables and liveness of scripts. A dead object remains readable and retains its type
 * while the memory that it points to is reused. However, the garbage collector removes a dead
 * script from its isolate's script list before it frees anything, and likewise removes a dead
 * function from its script's function list.
 */
#ifndef V8_SCRIPT_H
#define V8_SCRIPT_H
#include "daemon/runtime/v8/heap.h"

struct v8_script {
	int64_t first_seen_ns; /* When the script was first read. */
	int32_t line_offset;
	uint32_t length;	     /* Number of characters that @line_starts covers. */
	ARRAY(uint32_t) line_starts; /* Character offsets, starting with line 2. */
	char name[];
};

/* Cached result of the last script lookup at one address. */
struct v8_script_entry {
	struct v8_script *script; /* NULL if there is no live script. */
	uint32_t id;
	/* Array of the script's SharedFunctionInfos, indexed by function number. */
	uint64_t functions;

	uint64_t liveness_generation;
	uint64_t list_root; /* Address of the isolate's pointer to the script list. */
	uint32_t index;
};

/* A zeroed table is empty. */
struct v8_scripts {
	struct map by_content, by_address;
	size_t memory_usage;
	int64_t newest_script_ns; /* The latest first_seen_ns of any script. */
	/* Offset of the script list pointer in an isolate; 0 until found. */
	uint32_t root_offset;
	uint64_t liveness_generation; /* Incremented to force revalidation of every script. */
};

void v8_scripts_free(struct v8_scripts *scripts);

/*
 * Return the entry of the script that was live at @pointer at some time since liveness_generation
 * was last incremented, or NULL.
 */
const struct v8_script_entry *v8_script_find(struct v8_scripts *scripts, struct v8_heap *heap,
					     uint64_t pointer);

/* Return the line number of the character offset @position in @script, or 0 if it is unknown. */
uint32_t v8_script_get_line(const struct v8_script *script, int64_t position);

/* Return the 1-based column of @position in its line, or 0 if it is unknown. */
uint32_t v8_script_get_column(const struct v8_script *script, int64_t position);

#endif
