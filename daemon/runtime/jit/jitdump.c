/* Parser for jitdump files as perf specifies them, with tolerance for producers' deviations. */
#include <errno.h>

#include "agents/jitdump_format.h"
#include "daemon/runtime/jit/format.h"
#include "daemon/runtime/jit/ticks.h"
#include "libutil/file.h"

/* V8 and LLVM add the size of an ELF header to the addresses of lines, to suit `perf inject`. */
#define LINE_BIAS 0x40
/* Maximum number of line and unwind records that are grouped with the load record after them. */
#define GROUP_MAX 8
#define RECORD_SIZE_MAX (1U << 30)
#define EH_FRAME_MAX (1 << 20)

struct jitdump {
	bool uses_ticks;
	bool has_unbiased_lines; /* A line at an offset below LINE_BIAS was seen. */
	uint64_t group_offset;
	unsigned int group_size;
};

/* Copy the next bytes of @cursor into the struct at @to. Evaluates to false at end of input. */
#define READ_STRUCT(cursor, to)                                                                    \
	({                                                                                         \
		const void *from_ = cursor_read_bytes(cursor, sizeof(*(to)));                      \
		if (from_)                                                                         \
			memcpy(to, from_, sizeof(*(to)));                                          \
		from_ != NULL;                                                                     \
	})

static int64_t scan_header(struct jit_file *file, struct cursor input)
{
	struct jitdump *state = file->state;
	struct jitdump_header header;
	if (!READ_STRUCT(&input, &header) || !header.magic)
		return 0;
	if (header.magic != JITDUMP_MAGIC || header.version > 2 || header.size < sizeof(header) ||
	    (header.flags & ~(uint64_t)JITDUMP_FLAG_TSC))
		return -EBADMSG;
	state->uses_ticks = header.flags & JITDUMP_FLAG_TSC;
	state->has_unbiased_lines = file->is_unbuffered = header.producer == JITDUMP_PRODUCER_AGENT;
	return header.size;
}

/* Return the name at the position of @record, a load record, or NULL if it is truncated. */
static const char *get_load_name(struct cursor *record)
{
	const char *name = (const char *)record->data + record->offset;
	size_t remaining = cursor_get_remaining(record);
	return remaining >= DYNSYM_NAME_MAX || strnlen(name, remaining) < remaining ? name : NULL;
}

static bool scan_load(struct jitdump *state, struct cursor record, struct jit_event *event)
{
	struct jitdump_load load;
	if (!READ_STRUCT(&record, &load) || !get_load_name(&record))
		return false;
	event->change = JIT_LOAD;
	event->address = load.address;
	event->size = load.size;
	if (state->group_size)
		event->record_offset = state->group_offset;
	state->group_size = 0;
	return true;
}

static void scan_lines(struct jitdump *state, struct cursor record)
{
	struct jitdump_lines lines;
	struct jitdump_line first;
	if (READ_STRUCT(&record, &lines) && lines.line_count && READ_STRUCT(&record, &first))
		state->has_unbiased_lines |= first.address - lines.address < LINE_BIAS;
}

static void scan_other_record(uint32_t id, struct cursor record, struct jit_event *event)
{
	struct jitdump_move move;
	struct jitdump_unload unload;
	struct jitdump_lines lines;
	if (id == JITDUMP_MOVE && READ_STRUCT(&record, &move)) {
		event->change = JIT_MOVE;
		event->from = move.old_address;
		event->address = move.new_address;
		event->size = move.size;
	} else if (id == JITDUMP_UNLOAD && READ_STRUCT(&record, &unload)) {
		event->change = JIT_UNLOAD;
		event->from = unload.load_offset;
		event->address = unload.address;
	} else if ((id == JITDUMP_LATE_LINES || id == JITDUMP_INLINE) &&
		   READ_STRUCT(&record, &lines)) {
		event->change = JIT_EXTENSION;
		event->address = lines.address;
	}
}

static bool is_load_record(uint32_t id)
{
	return id == JITDUMP_LOAD || id == JITDUMP_LOAD_WITHOUT_CODE;
}

static int64_t scan_record(struct jit_file *file, struct cursor input,
			   [[maybe_unused]] bool is_unsynchronized, struct jit_event *event)
{
	if (!file->offset)
		return scan_header(file, input);

	struct jitdump *state = file->state;
	struct jitdump_prefix prefix;
	struct cursor record = input;
	/* A zeroed prefix is space that the producer has preallocated. */
	if (!READ_STRUCT(&input, &prefix) || (!prefix.id && !prefix.size))
		return 0;
	if (prefix.size < sizeof(prefix) || prefix.size > RECORD_SIZE_MAX)
		return -EBADMSG;
	record.size = MIN(record.size, prefix.size);
	bool is_complete = prefix.size <= file->size - file->offset;

	/*
	 * A buffering producer may never flush the end of its last load record, and the code that
	 * is compiled last is often the hottest. The address and the name are sufficient.
	 */
	if (!is_complete && (file->is_unbuffered || !is_load_record(prefix.id)))
		return 0;
	if (is_load_record(prefix.id)) {
		if (!scan_load(state, record, event))
			return is_complete ? -EBADMSG : 0;
	} else if (prefix.id == JITDUMP_LINES || prefix.id == JITDUMP_UNWIND) {
		if (state->group_size++ % GROUP_MAX == 0)
			state->group_offset = file->offset;
		if (prefix.id == JITDUMP_LINES)
			scan_lines(state, record);
	} else {
		scan_other_record(prefix.id, record, event);
	}
	event->time = state->uses_ticks ? ticks_to_time(prefix.time) : (int64_t)prefix.time;
	return prefix.size;
}

/* Sort by code offset, then by position in the file, which the file name pointers reflect. */
static int compare_lines(const void *left, const void *right)
{
	const struct dynsym_line *a = left, *b = right;
	return COMPARE(a->offset, b->offset) ?: COMPARE(a->file, b->file);
}

/* @base is the address in the table that corresponds to offset 0 of @entry. */
static void parse_line_table(struct jit_description *out, struct cursor *record,
			     uint64_t entry_count, uint64_t base, struct dynsym_entry *entry)
{
	if (entry_count >
	    MIN(DYNSYM_LINES_MAX, cursor_get_remaining(record) / sizeof(struct jitdump_line)))
		return;
	struct dynsym_line *lines = jit_description_allocate(out, entry_count * sizeof(*lines));
	const char *file = "";
	size_t line_count = 0;
	bool is_sorted = true;
	for (struct jitdump_line line; lines && entry_count-- && READ_STRUCT(record, &line);) {
		const char *name = cursor_read_string(record);
		if (record->failed)
			return;
		if (strcmp(name, JITDUMP_SAME_FILE) != 0)
			file = name;
		uint64_t offset = line.address - base;
		if (offset >= entry->size || (line_count && offset == lines[line_count - 1].offset))
			continue;
		is_sorted &= !line_count || offset > lines[line_count - 1].offset;
		lines[line_count++] = (struct dynsym_line){ offset, line.line, file };
	}
	if (!line_count)
		return;
	if (!is_sorted)
		qsort(lines, line_count, sizeof(*lines), compare_lines);
	entry->lines = lines;
	entry->line_count = line_count;
	if (!entry->file)
		entry->file = lines[0].file;
}

static void parse_lines_record(const struct jitdump *state, struct cursor record, uint64_t address,
			       struct jit_description *out)
{
	struct jitdump_lines lines;
	if (READ_STRUCT(&record, &lines) && lines.address == address)
		parse_line_table(out, &record, lines.line_count,
				 address + (state->has_unbiased_lines ? 0 : LINE_BIAS),
				 &out->functions.items[0].entry);
}

static void parse_unwind_record(struct cursor record, struct jit_description *out)
{
	struct jitdump_unwind unwind;
	if (!READ_STRUCT(&record, &unwind) || unwind.header_size >= unwind.size ||
	    unwind.size > EH_FRAME_MAX)
		return;
	size_t size = unwind.size - unwind.header_size;
	out->eh_frame = cursor_read_bytes(&record, size);
	out->eh_frame_size = out->eh_frame ? size : 0;
}

/* Stores the code's original address, before any move, in @address. */
static bool read_load_record(const struct jit_file *file, const struct code_range *range,
			     uint64_t offset, uint32_t size, struct jit_description *out,
			     uint64_t *address)
{
	struct cursor input = jit_description_read(
		out, file, offset, MIN(MIN(size, JIT_RECORD_PREFIX_MAX), file->size - offset));
	struct jitdump_load load;
	const char *name = READ_STRUCT(&input, &load) ? get_load_name(&input) : NULL;
	if (!name || load.size != range->size ||
	    !jit_description_add_function(out, name, load.size))
		return false;
	*address = load.address;

	if (load.prefix.id == JITDUMP_LOAD && load.size <= DYNSYM_CODE_MAX &&
	    sizeof(load) + strlen(name) + load.size < size) {
		struct cursor code =
			jit_description_read(out, file, offset + size - load.size, load.size);
		struct dynsym_entry *entry = &out->functions.items[0].entry;
		entry->code = cursor_read_bytes(&code, load.size);
		entry->address = entry->code ? load.address : 0;
	}
	return true;
}

static bool read_prefix(const struct jit_file *file, uint64_t offset, struct jitdump_prefix *prefix)
{
	return offset < file->size && file_read_at(file->fd, prefix, sizeof(*prefix), offset) == 0;
}

static bool read_description(const struct jit_file *file, const struct code_range *range,
			     struct jit_description *out)
{
	struct cursor lines = cursor_create(NULL, 0), unwind = lines;
	struct jitdump_prefix prefix;
	uint64_t offset = range->record_offset, address;
	for (int i = 0;; i++, offset += prefix.size) {
		if (i > 8 * GROUP_MAX || !read_prefix(file, offset, &prefix))
			return false;
		if (is_load_record(prefix.id))
			break;
		if (prefix.id == JITDUMP_LINES)
			lines = jit_description_read(out, file, offset, prefix.size);
		else if (prefix.id == JITDUMP_UNWIND)
			unwind = jit_description_read(out, file, offset, prefix.size);
	}
	if (!read_load_record(file, range, offset, prefix.size, out, &address))
		return false;
	parse_lines_record(file->state, lines, address, out);
	parse_unwind_record(unwind, out);
	return true;
}

static void parse_inline_record(const struct code_range *range, struct cursor record,
				struct jit_description *out)
{
	struct jitdump_inline header;
	if (!READ_STRUCT(&record, &header))
		return;
	uint64_t offset = header.lines.address - range->start;
	if (offset >= range->size || header.size > range->size - offset)
		return;
	struct jit_function *function =
		jit_description_add_function(out, cursor_read_string(&record), header.size);
	if (!function)
		return;
	function->offset = offset;
	function->depth = MAX(header.depth, 1);
	function->entry.flags |= DYNSYM_INLINED;
	parse_line_table(out, &record, header.lines.line_count, header.lines.address,
			 &function->entry);
}

static void read_extension(const struct jit_file *file, const struct code_range *range,
			   uint64_t offset, struct jit_description *out)
{
	struct jitdump_prefix prefix;
	if (!read_prefix(file, offset, &prefix))
		return;
	struct cursor record = jit_description_read(out, file, offset, prefix.size);
	struct dynsym_entry *entry = &out->functions.items[0].entry;
	struct jitdump_lines lines;
	if (prefix.id == JITDUMP_INLINE)
		parse_inline_record(range, record, out);
	else if (prefix.id == JITDUMP_LATE_LINES && !entry->line_count &&
		 READ_STRUCT(&record, &lines))
		parse_line_table(out, &record, lines.line_count, range->start, entry);
}

const struct jit_format jitdump_format = {
	.name = "jitdump",
	.state_size = sizeof(struct jitdump),
	.prefix = "jit-",
	.suffix = ".dump",
	.scan_record = scan_record,
	.read_description = read_description,
	.read_extension = read_extension,
};
