#include "tests/unit/jit_files.h"

#include <stdckdint.h>
#include <sys/mman.h>

#include "libutil/cleanup.h"
#include "libutil/file.h"
#include "libutil/units.h"
#include "tests/fuzz/fuzz.h"

void append_jitdump_header(struct buffer *out, uint64_t flags)
{
	struct jitdump_header header = { JITDUMP_MAGIC, 1, sizeof(header), 62, 0, 1, 0, flags };
	buffer_add(out, &header, sizeof(header));
}

void append_jitdump_record(struct buffer *out, void *header, size_t size,
			   const struct buffer *payload)
{
	((struct jitdump_prefix *)header)->size = size + (payload ? payload->size : 0);
	buffer_add(out, header, size);
	if (payload)
		buffer_add(out, payload->data, payload->size);
}

void append_load_record(struct buffer *out, uint64_t time, uint64_t address, uint32_t size,
			const char *name)
{
	struct jitdump_load load = { { JITDUMP_LOAD, 0, time }, .address = address, .size = size };
	cleanup(buffer_free) struct buffer payload = {};
	buffer_add_string(&payload, name);
	while (size--)
		buffer_add_u8(&payload, 0x90);
	append_jitdump_record(out, &load, sizeof(load), &payload);
}

void append_move_record(struct buffer *out, uint64_t time, uint64_t from, uint64_t to,
			uint32_t size)
{
	struct jitdump_move move = {
		{ JITDUMP_MOVE, 0, time }, .old_address = from, .new_address = to, .size = size
	};
	append_jitdump_record(out, &move, sizeof(move), NULL);
}

void append_lines_record(struct buffer *out, uint64_t time, uint64_t address, uint64_t first)
{
	struct jitdump_lines lines = { { JITDUMP_LINES, 0, time }, address, 2 };
	cleanup(buffer_free) struct buffer payload = {};
	for (uint64_t i = 0; i < 2; i++) {
		buffer_add_u64(&payload, first + 4 * i);
		buffer_add_u64(&payload, 10 + i);
		buffer_add_string(&payload, i ? JITDUMP_SAME_FILE : "a.js");
	}
	append_jitdump_record(out, &lines, sizeof(lines), &payload);
}

void append_unwind_record(struct buffer *out, uint64_t time, const char *eh_frame)
{
	struct jitdump_unwind unwind = { { JITDUMP_UNWIND, 0, time }, strlen(eh_frame) + 4, 4, 0 };
	cleanup(buffer_free) struct buffer payload = {};
	buffer_printf(&payload, "%shead", eh_frame);
	append_jitdump_record(out, &unwind, sizeof(unwind), &payload);
}

struct jit_source *create_empty_source(const struct jit_format *format, int64_t process_start_ns)
{
	struct jit_source *source =
		jit_source_create(format, memfd_create("jit", 0), process_start_ns);
	fuzz_require(source && source->file.fd >= 0);
	return source;
}

void append_to_source(struct jit_source *source, const void *data, size_t size)
{
	int fd = source->file.fd;
	fuzz_require(file_write_at(fd, data, size, lseek(fd, 0, SEEK_END)) == 0);
}

int64_t get_monotonic_time(void)
{
	return units_get_time_ns(CLOCK_MONOTONIC);
}

void read_to_end(struct jit_source *source, int64_t time)
{
	do
		jit_source_read(source, time, 1 << 20);
	while (source->has_backlog);
}

const struct jit_description *find_description(struct jit_source *source, uint64_t address,
					       int64_t time)
{
	static struct jit_description description;
	jit_description_free(&description);
	description = (struct jit_description){};
	const struct code_range *range = jit_source_find_range(source, address, time);
	return range && jit_source_read_description(source, range, &description) ? &description
										 : NULL;
}

const char *find_function_name(struct jit_source *source, uint64_t address, int64_t time)
{
	const struct jit_description *code = find_description(source, address, time);
	return code ? code->functions.items[0].entry.name : "";
}

static void check_function(const struct jit_function *function, uint32_t range_size)
{
	const struct dynsym_entry *entry = &function->entry;
	fuzz_require(entry->name[0] && strlen(entry->name) < DYNSYM_NAME_MAX);
	fuzz_require((uint64_t)function->offset + entry->size <= range_size);
	for (uint32_t i = 0; i < entry->line_count; i++) {
		fuzz_require(entry->lines[i].offset < entry->size && entry->lines[i].file);
		fuzz_require(!i || entry->lines[i].offset >= entry->lines[i - 1].offset);
	}
}

void check_parser_invariants(const struct jit_format *format, const uint8_t *data, size_t size)
{
	struct jit_source *source = create_empty_source(format, 0);
	append_to_source(source, data, size / 2);
	read_to_end(source, INT64_MAX);
	append_to_source(source, data + size / 2, size - size / 2);
	read_to_end(source, INT64_MAX);

	uint64_t address = 0;
	for (struct code_range *range;
	     (range = code_map_find_overlap(&source->code, address, UINT64_MAX - address));) {
		fuzz_require(range->start >= address && range->record_offset < size);
		const struct jit_description *code =
			find_description(source, range->start, INT64_MAX);
		for (size_t i = 0; code && i < code->functions.count; i++)
			check_function(&code->functions.items[i], range->size);
		if (ckd_add(&address, range->start, range->size))
			break;
	}
	jit_source_destroy(source);
}
