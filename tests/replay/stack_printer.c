#include "tests/replay/stack_printer.h"

#include <inttypes.h>
#include <stdio.h>

#include "libdb/writer.h"
#include "libutil/map.h"
#include "tests/replay/format.h"

DECLARE_WRAPPER(writer_add_diagnostic);
DECLARE_WRAPPER(writer_add_row);
DECLARE_WRAPPER(writer_intern_dynsym_entry);
DECLARE_WRAPPER(writer_intern_image);
DECLARE_WRAPPER(writer_intern_node);

struct native_symbol {
	uint64_t offset, size;
	const char *path, *name;
};

static ARRAY(struct native_symbol) symbols;
static struct map image_paths;	 /* image index -> path */
static struct map dynsym_tables; /* frame at position 0 -> a dynsym_table of that one entry */
static struct map node_frames, node_parents;

void stack_printer_add_symbol(struct cursor payload)
{
	struct native_symbol *symbol = array_add(&symbols);
	if (!symbol)
		abort();
	symbol->offset = cursor_read_u64(&payload);
	symbol->size = cursor_read_u64(&payload);
	symbol->path = cursor_read_string(&payload);
	symbol->name = cursor_read_string(&payload);
}

long __wrap_writer_intern_image(struct writer *writer, const struct image_info *image)
{
	long index = __real_writer_intern_image(writer, image);
	if (index > 0 && !map_get(&image_paths, index))
		map_put_pointer(&image_paths, index, strdup(image->path));
	return index;
}

uint64_t __wrap_writer_intern_dynsym_entry(struct writer *writer, uint32_t image,
					   const struct dynsym_entry *entry)
{
	uint64_t frame = __real_writer_intern_dynsym_entry(writer, image, entry);
	if (!frame || map_get(&dynsym_tables, frame))
		return frame;
	struct dynsym_table *table = calloc(1, sizeof(*table));
	if (!table || !map_put_pointer(&dynsym_tables, frame, table))
		abort();
	dynsym_encode_entry(entry, &table->serialized);
	if (dynsym_decode_table(table) < 0)
		abort();
	return frame;
}

long __wrap_writer_intern_node(struct writer *writer, uint32_t parent, uint64_t frame)
{
	long node = __real_writer_intern_node(writer, parent, frame);
	map_put(&node_frames, node, frame);
	map_put(&node_parents, node, parent);
	return node;
}

static void print_managed_frame(const struct dynsym_entry *entry, uint32_t position)
{
	struct dynsym_line location = { .line = position ?: entry->first_line,
					.file = entry->file };
	if (entry->flags & DYNSYM_MACHINE_CODE) {
		location.line = entry->first_line;
		for (uint32_t i = 0; i < entry->line_count && entry->lines[i].offset <= position;
		     i++)
			location = entry->lines[i];
	}
	fputs(entry->name, stdout);
	if (*location.file)
		printf(" (%s:%u)", basename(location.file), location.line);
	if (entry->flags & DYNSYM_INLINED)
		fputs(" inlined", stdout);
}

static void print_native_frame(const char *path, uint64_t offset)
{
	array_for_each(symbol, &symbols) {
		if (offset - symbol->offset < symbol->size && strcmp(symbol->path, path) == 0) {
			printf("%s`%s", basename(path), symbol->name);
			return;
		}
	}
	printf("%s+0x%" PRIx64, basename(path), offset);
}

static void print_frame(uint64_t frame)
{
	uint32_t image = frame_get_image(frame), position = dynsym_get_position(frame);
	uint64_t offset = frame_get_offset(frame);
	const struct dynsym_table *table =
		map_get_pointer(&dynsym_tables, frame_create(image, offset - position));
	if (table)
		print_managed_frame(table->entries.items, position);
	else
		print_native_frame(map_get_pointer(&image_paths, image) ?: "[unknown]", offset);
}

static void print_callers(uint32_t node)
{
	if (!node)
		return;
	print_callers(map_get(&node_parents, node));
	print_frame(map_get(&node_frames, node));
	putchar(';');
}

int __wrap_writer_add_row(struct writer *writer, const struct sample_row *row)
{
	if (row->is_truncated)
		fputs("[truncated];", stdout);
	print_callers(row->caller_node);
	print_frame(row->leaf_frame);
	putchar('\n');
	return __real_writer_add_row(writer, row);
}

int __wrap_writer_add_diagnostic(struct writer *writer, const char *text)
{
	printf("[diagnostic] %s\n", text);
	return __real_writer_add_diagnostic(writer, text);
}
