/* SPDX-License-Identifier: MIT */
/*
 * The collector library for INTEL_JIT_PROFILER64. Unload, update and inline events refer to methods
 * by id, so recent methods are cached. The cache has a fixed number of slots, to bound memory use
 * when a runtime never unloads code. An evicted method's symbol remains valid until other code
 * overwrites it.
 */
#include "agents/vtune.h"

#include <stdlib.h>
#include <string.h>

#include "agents/writer.h"

#define METHODS_MAX 65536
#define RANGES_MAX 1024
#define DEFERRED_INLINES_MAX 256

struct code_range {
	const void *address;
	unsigned int size;
	int64_t load_handle;
};

struct method {
	unsigned int id;
	unsigned int depth; /* inlining depth; 0 if not inlined */
	char *name, *file;
	struct code_range *ranges;
	unsigned int range_count;
};

static struct method *methods[METHODS_MAX];
/* Copies of the inline events that arrived before the event of their parent method. */
static struct vtune_method deferred_inlines[DEFERRED_INLINES_MAX];
static unsigned int deferred_inline_count;

static char *copy_string(const char *text)
{
	return text ? strdup(text) : NULL;
}

static struct method *find_method(unsigned int id)
{
	struct method *method = methods[id % METHODS_MAX];
	return method && method->id == id ? method : NULL;
}

static void clear_slot(unsigned int id)
{
	struct method *method = methods[id % METHODS_MAX];
	if (!method)
		return;
	free(method->name);
	free(method->file);
	free(method->ranges);
	free(method);
	methods[id % METHODS_MAX] = NULL;
}

/*
 * Find or create the method of @event. An event with a cached id describes another code range of
 * that method, unless its name differs: each copy of the stub library in a process allocates ids
 * independently.
 */
static struct method *register_method(const struct vtune_method *event, const char *file)
{
	struct method *method = find_method(event->id);
	if (method && (!event->name || (method->name && strcmp(method->name, event->name) == 0)))
		return method;
	clear_slot(event->id);
	method = malloc(sizeof(*method));
	if (method)
		*method = (struct method){ .id = event->id,
					   .name = copy_string(event->name),
					   .file = copy_string(file) };
	return methods[event->id % METHODS_MAX] = method;
}

static void add_code_range(struct method *method, struct code_range range)
{
	unsigned int i = 0;
	while (i < method->range_count && method->ranges[i].address != range.address)
		i++;
	if (i == method->range_count) {
		struct code_range *ranges =
			i < RANGES_MAX ? reallocarray(method->ranges, i + 1, sizeof(range)) : NULL;
		if (!ranges)
			return;
		method->ranges = ranges;
		method->range_count++;
	}
	method->ranges[i] = range;
}

/* Convert the end offsets in @event to start addresses. The caller frees the result. */
static struct writer_line *convert_lines(const struct vtune_method *event, const char *file,
					 size_t *line_count)
{
	if (!event->lines || !event->nr_lines || event->nr_lines >= WRITER_LINES_MAX)
		return NULL;
	struct writer_line *lines = calloc(event->nr_lines + 1, sizeof(*lines));
	if (!lines)
		return NULL;
	uint64_t address = (uintptr_t)event->address;
	unsigned int start = 0;
	for (unsigned int i = 0; i < event->nr_lines; i++) {
		if (event->lines[i].end <= start)
			continue;
		lines[(*line_count)++] =
			(struct writer_line){ address + start, event->lines[i].line, file };
		start = event->lines[i].end;
	}
	if (start < event->size)
		lines[(*line_count)++] = (struct writer_line){ address + start, 0, file };
	return lines;
}

static bool write_method(const struct vtune_method *event, const char *file, unsigned int depth)
{
	struct method *method = register_method(event, file);
	struct writer_code code = { .name = method ? method->name : event->name,
				    .address = (uintptr_t)event->address,
				    .size = event->size,
				    .bytes = event->address };
	struct writer_line *lines = convert_lines(
		event, method && method->file ? method->file : file, &code.line_count);
	code.lines = lines;
	int64_t ret = depth ? writer_add_inline(&code, depth) : writer_load_code(&code);
	free(lines);
	if (method)
		method->depth = depth;
	if (method && !depth && ret >= 0)
		add_code_range(method, (struct code_range){ event->address, event->size, ret });
	return ret >= 0;
}

static void remove_deferred_inline(unsigned int i)
{
	free((void *)deferred_inlines[i].name);
	free((void *)deferred_inlines[i].lines);
	free((void *)deferred_inlines[i].v2.file);
	memmove(&deferred_inlines[i], &deferred_inlines[i + 1],
		(--deferred_inline_count - i) * sizeof(*deferred_inlines));
}

static void defer_inline(const struct vtune_method *event)
{
	if (deferred_inline_count == DEFERRED_INLINES_MAX)
		remove_deferred_inline(0);
	size_t size = event->nr_lines * sizeof(*event->lines);
	void *lines = event->lines && event->nr_lines < WRITER_LINES_MAX ? malloc(size) : NULL;
	deferred_inlines[deferred_inline_count++] = (struct vtune_method){
		.id = event->id,
		.parent_id = event->parent_id,
		.name = copy_string(event->name),
		.address = event->address,
		.size = event->size,
		.nr_lines = event->nr_lines,
		.lines = lines ? memcpy(lines, event->lines, size) : NULL,
		.v2.file = copy_string(event->v2.file),
	};
}

static void write_deferred_inlines(void)
{
	for (unsigned int i = 0; i < deferred_inline_count;) {
		struct method *parent = find_method(deferred_inlines[i].parent_id);
		if (!parent) {
			i++;
			continue;
		}
		write_method(&deferred_inlines[i], deferred_inlines[i].v2.file, parent->depth + 1);
		remove_deferred_inline(i);
		i = 0;
	}
}

static bool unload_method(unsigned int id)
{
	struct method *method = find_method(id);
	if (!method)
		return false;
	for (unsigned int i = 0; i < method->range_count; i++)
		writer_unload_code((uintptr_t)method->ranges[i].address,
				   method->ranges[i].load_handle);
	clear_slot(id);
	return true;
}

/* The code has changed. Rewrite the range that contains it, without the stale line table. */
static bool update_method(const struct vtune_method *event)
{
	struct method *method = find_method(event->id);
	for (unsigned int i = 0; method && i < method->range_count; i++) {
		struct code_range range = method->ranges[i];
		uint64_t offset = (uintptr_t)event->address - (uintptr_t)range.address;
		if (offset >= range.size)
			continue;
		struct vtune_method replacement = { .id = event->id,
						    .address = range.address,
						    .size = range.size };
		if (offset + event->size > range.size)
			replacement.size = offset + event->size;
		return write_method(&replacement, NULL, 0);
	}
	return false;
}

static bool handle_event(unsigned int type, const struct vtune_method *event)
{
	if (!event->address || !event->size)
		return false;
	if (type == VTUNE_UPDATE)
		return update_method(event);

	bool success = true;
	if (type == VTUNE_INLINE)
		defer_inline(event);
	else
		success = write_method(event, type == VTUNE_LOAD ? event->v1.file : event->v2.file,
				       0);
	write_deferred_inlines();
	return success;
}

unsigned int Initialize(void)
{
	return 1;
}

unsigned int NotifyEvent(unsigned int event, void *data)
{
	/* Nothing needs flushing, and runtimes may send more events after a shutdown. */
	if (event == VTUNE_SHUTDOWN)
		return 1;
	bool is_supported = (event >= VTUNE_LOAD && event <= VTUNE_INLINE) ||
			    event == VTUNE_LOAD_V2 || event == VTUNE_LOAD_V3;
	if (!is_supported || !data)
		return 0;
	writer_lock();
	bool success = event == VTUNE_UNLOAD ? unload_method(*(unsigned int *)data)
					     : handle_event(event, data);
	writer_unlock();
	return success;
}
