#include "daemon/runtime/v8/script.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "daemon/runtime/v8/v8_shared.h"
#include "libutil/cleanup.h"

#define SCRIPT_SOURCE 8
#define SCRIPT_NAME 16
#define SCRIPT_LINE_OFFSET 24
#define SCRIPT_FUNCTIONS 88
#define SOURCE_LENGTH_MAX (64 << 20)
#define LINES_MAX (1 << 20)

#define PAGE_METADATA 8
/* Number of words of an isolate that are searched for the script list. */
#define ROOT_SCAN_WORDS 1536
#define LIST_LENGTH 16
#define LIST_ITEMS 24
#define LIST_CHUNK_SIZE 512
#define SCRIPTS_MAX (1 << 20)

/* The first script in the list is internal to Node and is never freed. */
static bool is_script_list(struct v8_heap *heap, uint64_t pointer)
{
	struct v8_object list, first;
	return v8_heap_read_object(heap, pointer, V8_WEAK_ARRAY_LIST, &list) &&
	       v8_object_get_smi(&list, LIST_LENGTH) > 0 &&
	       v8_heap_read_object(heap, v8_object_get_word(&list, LIST_ITEMS) ^ V8_WEAK_BIT,
				   V8_SCRIPT, &first);
}

/* Find the isolate through the page of @pointer. The script list's root index varies by build. */
static uint64_t find_list_root(struct v8_scripts *scripts, struct v8_heap *heap, uint64_t pointer)
{
	const struct v8_layout *layout = heap->build->layout;
	uint64_t page = pointer & ~(uint64_t)V8_PAGE_MASK, roots[ROOT_SCAN_WORDS];
	if (layout->has_page_metadata)
		page = process_read_word(heap->process, page + PAGE_METADATA);
	uint64_t owner = process_read_word(heap->process, page + layout->page_heap);
	uint64_t isolate = process_read_word(heap->process, owner + layout->heap_isolate);
	if (!scripts->root_offset &&
	    process_read_memory(heap->process, isolate, roots, sizeof(roots)))
		for (size_t i = ROOT_SCAN_WORDS; !scripts->root_offset && --i;)
			if (is_script_list(heap, roots[i]))
				scripts->root_offset = 8 * i;
	return isolate && scripts->root_offset ? isolate + scripts->root_offset : 0;
}

/* Scripts are appended to the list, and their indexes change only when a full list is compacted. */
static bool is_in_script_list(struct v8_heap *heap, uint64_t pointer, struct v8_script_entry *entry)
{
	uint64_t list = entry->list_root ? process_read_word(heap->process, entry->list_root) : 0;
	struct v8_object list_header;
	if (!v8_heap_read_object(heap, list, V8_WEAK_ARRAY_LIST, &list_header))
		return false;
	uint64_t items = list - 1 + LIST_ITEMS, weak = pointer | V8_WEAK_BIT,
		 chunk[LIST_CHUNK_SIZE];
	size_t end = MIN((uint32_t)v8_object_get_smi(&list_header, LIST_LENGTH), SCRIPTS_MAX);
	if (entry->index < end &&
	    process_read_word(heap->process, items + 8UL * entry->index) == weak)
		return true;
	for (size_t item_count; (item_count = MIN(end, LIST_CHUNK_SIZE)); end -= item_count) {
		if (!process_read_memory(heap->process, items + 8 * (end - item_count), chunk,
					 8 * item_count))
			return false;
		for (size_t i = 0; i < item_count; i++)
			if (chunk[i] == weak) {
				entry->index = end - item_count + i;
				return true;
			}
	}
	return false;
}

struct line_counter {
	struct v8_script *script;
	uint32_t position;
	bool is_after_cr, is_full;
};

static void count_lines(const uint16_t *units, size_t unit_count, void *context)
{
	struct line_counter *counter = context;
	struct v8_script *script = counter->script;
	if (counter->is_full)
		return;
	for (size_t i = 0; i < unit_count; i++) {
		uint16_t unit = units[i];
		if (unit > '\r' && unit < 0x2028)
			continue;
		uint32_t next = counter->position + i + 1;
		if (unit == '\n' && (i ? units[i - 1] == '\r' : counter->is_after_cr))
			script->line_starts.items[script->line_starts.count - 1] = next;
		else if (unit == '\n' || unit == '\r' || (unit | 1) == 0x2029)
			counter->is_full = script->line_starts.count == LINES_MAX ||
					   !array_push(&script->line_starts, next);
		if (counter->is_full)
			return;
	}
	counter->is_after_cr = units[unit_count - 1] == '\r';
	counter->position += unit_count;
}

/* V8 computes line tables only on demand, so they are computed here, once per script. */
static void read_lines(struct v8_heap *heap, uint64_t source, long length, struct v8_script *script)
{
	struct line_counter counter = { .script = script };
	/* Recheck the length: if the string was moved during the read, its map word is invalid. */
	if (length > 0 &&
	    v8_heap_read_string(heap, source, MIN(length, SOURCE_LENGTH_MAX), count_lines,
				&counter) &&
	    v8_heap_read_string_length(heap, source) == length)
		script->length = counter.position;
}

static void free_script(struct v8_script *script)
{
	array_free(&script->line_starts);
	free(script);
}

/* Return whether the script is live and its strings have not moved since @before was read. */
static bool is_unchanged(struct v8_heap *heap, uint64_t pointer, struct v8_script_entry *entry,
			 const struct v8_object *before)
{
	struct v8_object after;
	return is_in_script_list(heap, pointer, entry) &&
	       v8_heap_read_object(heap, pointer, V8_SCRIPT, &after) &&
	       memcmp(before->bytes, after.bytes, SCRIPT_LINE_OFFSET) == 0 &&
	       v8_object_get_word(before, V8_SCRIPT_ID_OFFSET) ==
		       v8_object_get_word(&after, V8_SCRIPT_ID_OFFSET);
}

static struct v8_script *read_script(struct v8_scripts *scripts, struct v8_heap *heap,
				     uint64_t pointer, struct v8_script_entry *entry,
				     const struct v8_object *object)
{
	cleanup(buffer_free) struct buffer text = {};
	v8_heap_read_name(heap, v8_object_get_word(object, SCRIPT_NAME), &text);
	const char *name = buffer_get_text(&text);
	if (strncmp(name, "file:///", strlen("file:///")) == 0 && !strchr(name, '%'))
		name += strlen("file://");

	/*
	 * Script IDs are unique only per worker, so the key includes the isolate unless the script
	 * is a file.
	 */
	uint64_t source = v8_object_get_word(object, SCRIPT_SOURCE);
	long length = v8_heap_read_string_length(heap, source);
	uint64_t key = map_mix_hash(
		map_mix_hash(entry->id, length),
		XXH3_64bits_withSeed(name, strlen(name), *name == '/' ? 0 : entry->list_root));
	struct v8_script *script = map_get_pointer(&scripts->by_content, key);
	if (script)
		return script;

	script = calloc(1, sizeof(*script) + strlen(name) + 1);
	if (!script)
		return NULL;
	memcpy(script->name, name, strlen(name) + 1);
	script->line_offset = v8_object_get_smi(object, SCRIPT_LINE_OFFSET);
	script->first_seen_ns = scripts->newest_script_ns = units_get_time_ns(CLOCK_MONOTONIC);
	read_lines(heap, source, length, script);
	if (!is_unchanged(heap, pointer, entry, object) ||
	    !map_put_pointer(&scripts->by_content, key, script)) {
		free_script(script);
		return NULL;
	}
	scripts->memory_usage +=
		sizeof(*script) + text.size + script->line_starts.count * sizeof(uint32_t);
	return script;
}

/* Check the list first, so that the ID read afterwards cannot belong to an earlier script. */
static struct v8_script *refresh_script_entry(struct v8_scripts *scripts, struct v8_heap *heap,
					      uint64_t pointer, struct v8_script_entry *entry)
{
	struct v8_object object;
	if (!entry->script)
		entry->list_root = find_list_root(scripts, heap, pointer);
	if (!is_in_script_list(heap, pointer, entry) ||
	    !v8_heap_read_object(heap, pointer, V8_SCRIPT, &object))
		return NULL;
	entry->functions = v8_object_get_word(&object, SCRIPT_FUNCTIONS);
	uint32_t id = v8_object_get_smi(&object, V8_SCRIPT_ID_OFFSET);
	if (entry->script && entry->id == id)
		return entry->script;
	entry->id = id;
	return read_script(scripts, heap, pointer, entry, &object);
}

const struct v8_script_entry *v8_script_find(struct v8_scripts *scripts, struct v8_heap *heap,
					     uint64_t pointer)
{
	struct v8_script_entry *entry = map_get_pointer(&scripts->by_address, pointer);
	if (entry && entry->liveness_generation == scripts->liveness_generation)
		return entry->script ? entry : NULL;
	if (!entry) {
		entry = v8_is_pointer(pointer) ? calloc(1, sizeof(*entry)) : NULL;
		if (!entry || !map_put_pointer(&scripts->by_address, pointer, entry)) {
			free(entry);
			return NULL;
		}
		scripts->memory_usage += sizeof(*entry) + 2 * sizeof(struct map_slot);
	}
	entry->liveness_generation = scripts->liveness_generation;
	entry->script = refresh_script_entry(scripts, heap, pointer, entry);
	return entry->script ? entry : NULL;
}

/* Return the 0-based index of the line that contains @position, or -1 if it is unknown. */
static int64_t find_line_index(const struct v8_script *script, int64_t position)
{
	if (position < 0 || position > script->length || !script->length)
		return -1;
	return bisect(i, script->line_starts.count, script->line_starts.items[i] <= position);
}

uint32_t v8_script_get_line(const struct v8_script *script, int64_t position)
{
	int64_t index = find_line_index(script, position);
	return index < 0 ? 0 : MAX(index + 1 + script->line_offset, 0);
}

uint32_t v8_script_get_column(const struct v8_script *script, int64_t position)
{
	int64_t index = find_line_index(script, position);
	if (index < 0)
		return 0;
	return position + 1 - (index ? script->line_starts.items[index - 1] : 0);
}

void v8_scripts_free(struct v8_scripts *scripts)
{
	map_for_each(slot, &scripts->by_content)
		free_script(slot->pointer);
	map_free(&scripts->by_content);
	map_free_pointers(&scripts->by_address);
	scripts->memory_usage = 0;
}
