/*
 * Loads source lines. The record of a "lines" response lists frames, innermost first. Each has a
 * file, a uleb line, and the raw and demangled names of the inlined function. The names are "" in
 * the last frame.
 */
#include "libpp/symbols/lines.h"

#include "libpp/symbols/names.h"
#include "libpp/symbols/symtab.h"
#include "libpp/symbols/worker_request.h"
#include "libutil/error.h"

static const struct request_type lines_request = { "lines", .needs_dwarf = true };

/* Sentinel for an offset that was looked up and has no source line. */
static const struct source_line no_line;

static int parse_frames(struct worker_response *response, void *context)
{
	struct symtab *symtab = context;
	struct pool *strings = &symtab->populator->strings;
	cleanup(array_free) ARRAY(struct source_line) frames = {};
	while (cursor_get_remaining(&response->record) && frames.count < FRAME_DEPTH_MAX) {
		struct source_line *frame = array_add(&frames);
		if (!frame)
			return -ENOMEM;
		frame->file = pool_intern_string(strings, worker_response_read_string(response));
		frame->line = cursor_read_uleb(&response->record);
		frame->raw_name =
			pool_intern_string(strings, worker_response_read_string(response));
		const char *demangled =
			pool_intern_string(strings, worker_response_read_string(response));
		if (!frame->file || !frame->raw_name || !demangled ||
		    !(frame->name = names_get_display_name(symtab, frame->raw_name, demangled)))
			return -ENOMEM;
	}
	if (response->record.failed || !frames.count)
		return 0;

	size_t size = frames.count * sizeof(*frames.items);
	struct source_line *owned_frames = symtab_take_ownership(symtab, malloc(size));
	if (!owned_frames)
		return -ENOMEM;
	memcpy(owned_frames, frames.items, size);
	for (size_t i = 0; i + 1 < frames.count; i++)
		owned_frames[i].inlined_into = &owned_frames[i + 1];
	owned_frames[frames.count - 1].name = owned_frames[frames.count - 1].raw_name = NULL;
	return map_put_pointer(&symtab->lines, response->key, owned_frames) ? 0 : -ENOMEM;
}

static struct source_line find_line_in_entry(const struct dynsym_entry *entry, uint32_t position)
{
	if (!(entry->flags & DYNSYM_MACHINE_CODE))
		return (struct source_line){ .file = entry->file, .line = position };
	size_t upper_bound = bisect(i, entry->line_count, entry->lines[i].offset <= position);
	if (!upper_bound)
		return (struct source_line){ .file = entry->file };
	const struct dynsym_line *line = &entry->lines[upper_bound - 1];
	return (struct source_line){ .file = line->file && *line->file ? line->file : entry->file,
				     .line = line->line };
}

static int load_lines_from_dynsym(struct symtab *symtab, const uint64_t *offsets,
				  size_t offset_count)
{
	struct source_line *lines =
		symtab_take_ownership(symtab, calloc(offset_count, sizeof(*lines)));
	if (!lines)
		return -ENOMEM;
	for (size_t i = 0; i < offset_count; i++) {
		const struct dynsym_entry *entry = symtab_get_dynsym_entry(symtab, offsets[i]);
		if (!entry)
			continue;
		lines[i] = find_line_in_entry(entry, dynsym_get_position(offsets[i]));
		if ((*lines[i].file || lines[i].line) &&
		    !map_put_pointer(&symtab->lines, offsets[i], &lines[i]))
			return -ENOMEM;
	}
	return 0;
}

int symtab_load_lines(struct symtab *symtab, const uint64_t *offsets, size_t offset_count,
		      struct error *err)
{
	cleanup(array_free) ARRAY(uint64_t) new_offsets = {};
	for (size_t i = 0; i < offset_count; i++)
		if (!map_get(&symtab->lines, offsets[i]) &&
		    (!map_put_pointer(&symtab->lines, offsets[i], &no_line) ||
		     !array_push(&new_offsets, offsets[i])))
			return error_no_memory(err);
	if (!new_offsets.count)
		return 0;
	int ret = image_is_dynsym(symtab->build.info.kind)
			  ? load_lines_from_dynsym(symtab, new_offsets.items, new_offsets.count)
			  : worker_request_keys(symtab, &lines_request, new_offsets.items,
						new_offsets.count, parse_frames, symtab);
	return ret < 0 ? error_no_memory(err) : 0;
}

const struct source_line *symtab_get_line(const struct symtab *symtab, uint64_t offset)
{
	const struct source_line *line = map_get_pointer(&symtab->lines, offset);
	return line == &no_line ? NULL : line;
}

bool lines_is_build_missing(struct symtab *symtab)
{
	if (!symtab || !symtab->index || !(symtab->build.metadata.flags & INDEX_HAS_DWARF))
		return false;
	struct symtab_files files;
	return symtab_get_files(symtab, &files, NULL) == 0 && !*files.binary && !*files.debug;
}

void lines_warn_missing_builds(const struct profile *profile, unsigned int needs)
{
	cleanup(map_free) struct map seen = {};
	array_for_each(location, &profile->locations) {
		const struct profile_function *function = (*location)->function;
		struct symtab *symtab = (*location)->symtab ?: function->symtab;
		bool is_line_missing = ((needs & NEED_LINES) && !*(*location)->file) ||
				       ((needs & NEED_FUNCTION_LINES) && !*function->file);
		if (!is_line_missing || !symtab || map_get(&seen, (uintptr_t)symtab))
			continue;
		if (map_put(&seen, (uintptr_t)symtab, 1) && lines_is_build_missing(symtab))
			symtab_warn(symtab, "no source lines: " BUILD_NOT_FOUND_MESSAGE);
	}
}
