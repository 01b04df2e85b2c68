#include "daemon/runtime/v8/function.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "daemon/runtime/reader.h"
#include "libdb/format/dynsym_identity.h"
#include "libutil/cleanup.h"

#define SCOPE_LOCAL_COUNT 24
/* With this many locals or more, their names are in one hash table. */
#define SCOPE_INLINE_NAMES_MAX 75
#define SCOPE_HAS_CLASS_VARIABLE (1 << 10)
#define SCOPE_HAS_NAME (3 << 12)
#define SCOPE_HAS_INFERRED_NAME (1 << 14)

/*
 * A ScopeInfo contains the names and details of its locals, followed by optional fields selected by
 * flags: a class variable, the function's name with a slot number, and the name that V8 inferred.
 */
static bool read_scope(struct v8_heap *heap, uint64_t pointer, struct buffer *name, int32_t *start)
{
	const struct v8_layout *layout = heap->build->layout;
	struct v8_object scope;
	if (!v8_heap_read_object(heap, pointer, V8_SCOPE_INFO, &scope))
		return false;
	uint32_t flags = v8_object_get_u32(&scope, layout->scope_flags);
	uint64_t local_count = (uint32_t)v8_object_get_smi(&scope, SCOPE_LOCAL_COUNT);
	uint64_t skipped_words = (local_count < SCOPE_INLINE_NAMES_MAX ? local_count : 1) +
				 local_count + !!(flags & SCOPE_HAS_CLASS_VARIABLE);
	uint64_t words[4] = {}, *next = words;
	size_t word_count =
		(flags & SCOPE_HAS_NAME ? 2 : 0) + !!(flags & SCOPE_HAS_INFERRED_NAME) + 1;
	if (!v8_heap_read_object_bytes(heap, &scope, layout->scope_locals + 8 * skipped_words,
				       words, 8 * word_count))
		return false;
	if (flags & SCOPE_HAS_NAME) {
		v8_heap_read_name(heap, *next, name);
		next += 2;
	}
	if (flags & SCOPE_HAS_INFERRED_NAME) {
		if (!name->size)
			v8_heap_read_name(heap, *next, name);
		next++;
	}
	*start = layout->scope_position ? v8_object_get_smi(&scope, layout->scope_position)
					: (int32_t)(*next >> 32);
	return true;
}

/* Name anonymous functions after their source location, so that reports list them separately. */
static void format_anonymous_name(struct buffer *name, const struct v8_script *script,
				  uint32_t line)
{
	const char *slash = strrchr(script->name, '/');
	const char *file = slash ? slash + 1 : script->name;
	if (*file && line)
		buffer_printf(name, "(anonymous %s:%u)", file, line);
	else
		buffer_printf(name, "(anonymous)");
}

/* Data from the SharedFunctionInfo of a live function. */
struct shared_info {
	uint64_t function_id, scope;
	const struct v8_script *script;
};

static bool read_shared_info(struct v8_functions *functions, struct v8_heap *heap, uint64_t shared,
			     struct shared_info *info)
{
	const struct v8_layout *layout = heap->build->layout;
	struct v8_object object;
	if (!v8_heap_read_object(heap, shared, V8_SHARED_INFO, &object))
		return false;
	uint64_t script = v8_object_get_word(&object, layout->shared_script);
	uint32_t number =
		v8_object_get_u32(&object, layout->shared_script + V8_SCRIPT_TO_LITERAL_ID);
	const struct v8_script_entry *script_entry =
		v8_script_find(&functions->scripts, heap, script);
	if (!script_entry ||
	    v8_heap_read_field(heap, script_entry->functions,
			       V8_ARRAY_HEADER_SIZE + 8UL * number) != (shared | V8_WEAK_BIT))
		return false;
	*info = (struct shared_info){ v8_make_function_id(script, script_entry->id, number),
				      v8_object_get_word(&object, layout->shared_scope),
				      script_entry->script };
	return true;
}

static struct v8_function *intern_function(struct v8_functions *functions,
					   const struct v8_script *script, int32_t start,
					   struct buffer *name)
{
	uint32_t line = v8_script_get_line(script, start);
	if (!name->size)
		format_anonymous_name(name, script, line);
	const char *text = buffer_get_text(name);
	uint64_t key =
		XXH3_64bits_withSeed(text, name->size, map_mix_hash((uintptr_t)script, start));
	struct v8_function *function = map_get_pointer(&functions->by_content, key);
	if (function)
		return function;
	function = name->failed ? NULL : calloc(1, sizeof(*function) + name->size + 1);
	if (!function || !map_put_pointer(&functions->by_content, key, function)) {
		free(function);
		return NULL;
	}
	function->script = script;
	function->first_line = line;
	function->first_column = v8_script_get_column(script, start);
	memcpy(function->name, text, name->size);
	functions->memory_usage += sizeof(*function) + name->size + 2 * sizeof(struct map_slot);
	return function;
}

/* The name is valid only if the function was live both before and after the name was read. */
static struct v8_function *read_function(struct v8_functions *functions, struct v8_heap *heap,
					 uint64_t shared, const struct shared_info *before)
{
	cleanup(buffer_free) struct buffer name = {};
	int32_t start;
	struct shared_info after;
	if (!read_scope(heap, before->scope, &name, &start))
		return NULL;
	v8_functions_expire_liveness(functions);
	if (!read_shared_info(functions, heap, shared, &after) ||
	    memcmp(before, &after, sizeof(after)) != 0)
		return NULL;
	struct v8_function *function = intern_function(functions, after.script, start, &name);
	if (function && map_put_pointer(&functions->by_id, after.function_id, function))
		functions->memory_usage += 2 * sizeof(struct map_slot);
	return function;
}

struct v8_function *v8_function_find(struct v8_functions *functions, struct v8_heap *heap,
				     uint64_t shared)
{
	struct shared_info info;
	if (!read_shared_info(functions, heap, shared, &info))
		return NULL;
	return map_get_pointer(&functions->by_id, info.function_id)
		       ?: read_function(functions, heap, shared, &info);
}

struct v8_function *v8_function_find_by_identity(struct v8_functions *functions,
						 struct v8_heap *heap,
						 const struct v8_frame_identity *identity)
{
	struct v8_function *function = map_get_pointer(&functions->by_id, identity->function_id);
	if (function || !v8_function_find(functions, heap, identity->shared_info))
		return function;
	return map_get_pointer(&functions->by_id, identity->function_id);
}

uint64_t v8_function_get_frame(struct v8_function *function, struct process *process, uint32_t line,
			       bool inlined)
{
	if (function->segment_generation != reader_get_segment_generation(process)) {
		function->segment_generation = reader_get_segment_generation(process);
		memset(function->entries, 0, sizeof(function->entries));
	}
	uint64_t *entry = &function->entries[inlined];
	if (!*entry)
		*entry = reader_add_symbol(
			process, V8_DYNSYM,
			&(struct dynsym_entry){
				.name = function->name,
				.file = function->script->name,
				.first_line = function->first_line,
				.flags = dynsym_encode_column(function->first_column) |
					 (inlined ? DYNSYM_INLINED : 0),
			});
	return *entry ? dynsym_make_frame(*entry, line) : 0;
}

void v8_functions_free(struct v8_functions *functions)
{
	v8_scripts_free(&functions->scripts);
	map_free_pointers(&functions->by_content);
	map_free(&functions->by_id);
	functions->memory_usage = 0;
}
