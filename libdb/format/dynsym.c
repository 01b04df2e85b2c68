#include "libdb/format/dynsym.h"

#include <errno.h>

#include "libdb/format/redact.h"
#include "libutil/cleanup.h"
#include "libutil/cursor.h"

void dynsym_table_free(struct dynsym_table *table)
{
	array_for_each(entry, &table->entries)
		free((void *)entry->lines);
	array_free(&table->entries);
	buffer_free(&table->serialized);
	pool_free(&table->redacted_strings);
}

static void add_name(struct buffer *out, const char *name)
{
	buffer_add(out, name, name ? strnlen(name, DYNSYM_NAME_MAX) : 0);
	buffer_add_u8(out, 0);
}

static void encode_lines(const struct dynsym_entry *entry, struct buffer *out)
{
	uint32_t line_count = entry->line_count <= DYNSYM_LINES_MAX ? entry->line_count : 0;
	buffer_add_uleb(out, line_count);
	struct dynsym_line previous = { .file = entry->file ?: "" };
	for (uint32_t i = 0; i < line_count; i++) {
		struct dynsym_line line = entry->lines[i];
		line.file = line.file ?: "";
		bool is_new_file = strcmp(line.file, previous.file) != 0;
		buffer_add_uleb(out, (uint64_t)(line.offset - previous.offset) << 1 | is_new_file);
		buffer_add_zigzag(out, (int32_t)(line.line - previous.line));
		if (is_new_file)
			add_name(out, line.file);
		previous = line;
	}
}

void dynsym_encode_entry(const struct dynsym_entry *original, struct buffer *out)
{
	cleanup(pool_free) struct pool storage = {};
	struct dynsym_entry redacted = *original, *entry = &redacted;
	if (redact_entry(entry, &storage) < 0) {
		out->failed = true;
		return;
	}

	buffer_add_uleb(out, entry->flags);
	add_name(out, entry->name);
	add_name(out, entry->file);
	buffer_add_uleb(out, entry->first_line);
	if (!(entry->flags & DYNSYM_MACHINE_CODE))
		return;

	bool has_code = entry->code && entry->size <= DYNSYM_CODE_MAX;
	buffer_add_uleb(out, (uint64_t)entry->size << 1 | has_code);
	if (has_code) {
		buffer_add_uleb(out, entry->address);
		buffer_add(out, entry->code, entry->size);
	}
	encode_lines(entry, out);
}

static int decode_lines(struct cursor *in, struct dynsym_entry *entry)
{
	uint64_t line_count = cursor_read_uleb(in);
	if (line_count > MIN(DYNSYM_LINES_MAX, cursor_get_remaining(in)))
		return -EBADMSG;
	struct dynsym_line *lines = line_count ? calloc(line_count, sizeof(*lines)) : NULL;
	if (line_count && !lines)
		return -ENOMEM;

	struct dynsym_line previous = { .file = entry->file };
	for (uint64_t i = 0; i < line_count; i++) {
		uint64_t delta_and_flag = cursor_read_uleb(in);
		previous.offset += delta_and_flag >> 1;
		previous.line += (uint32_t)cursor_read_zigzag(in);
		if (delta_and_flag & 1)
			previous.file = cursor_read_string(in);
		lines[i] = previous;
	}
	entry->lines = lines;
	entry->line_count = line_count;
	return 0;
}

static int decode_entry(struct cursor *in, struct dynsym_entry *entry)
{
	entry->flags = cursor_read_uleb(in);
	entry->name = cursor_read_string(in);
	entry->file = cursor_read_string(in);
	entry->first_line = cursor_read_uleb(in);
	if (!(entry->flags & DYNSYM_MACHINE_CODE))
		return 0;

	uint64_t size = cursor_read_uleb(in);
	entry->size = size >> 1;
	if (size & 1) {
		entry->address = cursor_read_uleb(in);
		entry->code = cursor_read_bytes(in, entry->size);
	}
	return decode_lines(in, entry);
}

/*
 * Redact @entry, since older stores were written without redaction. The redacted line table is
 * copied into the allocation that @entry owns.
 */
static int redact_decoded_entry(struct dynsym_table *table, struct dynsym_entry *entry)
{
	struct dynsym_line *lines = (struct dynsym_line *)entry->lines;
	int ret = redact_entry(entry, &table->redacted_strings);
	if (lines && entry->lines != lines)
		entry->lines = memcpy(lines, entry->lines, entry->line_count * sizeof(*lines));
	return ret;
}

int dynsym_decode_table(struct dynsym_table *table)
{
	struct cursor in = cursor_create(table->serialized.data, table->serialized.size);
	while (cursor_get_remaining(&in)) {
		struct dynsym_entry entry = {};
		int ret = decode_entry(&in, &entry);
		if (ret == 0 && (in.failed || table->entries.count >= DYNSYM_ENTRIES_MAX))
			ret = -EBADMSG;
		if (ret == 0)
			ret = redact_decoded_entry(table, &entry);
		if (ret == 0 && !array_push(&table->entries, entry))
			ret = -ENOMEM;
		if (ret < 0) {
			free((void *)entry.lines);
			return ret;
		}
	}
	return 0;
}
