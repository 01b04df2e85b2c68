/* Reads Go's function table (pclntab). The runtime requires it, so stripped binaries have it. */
#include "libutil/elf_go.h"
#include "pp/worker/object.h"
#include "pp/worker/readers.h"

struct go_table {
	/* (entry address, record offset) pairs, followed by the end address */
	struct cursor pairs;
	struct cursor records; /* Each starts with the entry address and a name offset. */
	struct cursor names;
	size_t word_size;		       /* size of an entry address or record offset */
	uint64_t function_count, text_address; /* entry addresses are relative to @text_address */
};

static bool read_header(struct cursor bytes, uint64_t text_address, struct go_table *table)
{
	struct cursor header = bytes;
	uint32_t magic = cursor_read_u32(&header);
	uint16_t padding = cursor_read_u16(&header);
	uint8_t min_instruction_size = cursor_read_u8(&header),
		pointer_size = cursor_read_u8(&header);
	bool is_relative = magic == GO_MAGIC_1_18 || magic == GO_MAGIC_1_20;
	if ((!is_relative && magic != GO_MAGIC_1_16 && magic != GO_MAGIC_1_2) || padding ||
	    !min_instruction_size || (pointer_size != 4 && pointer_size != 8))
		return false;
	*table = (struct go_table){ .word_size = is_relative ? 4 : pointer_size,
				    .function_count = cursor_read_unsigned(&header, pointer_size) };
	if (magic == GO_MAGIC_1_2) {
		table->pairs = cursor_get_suffix(bytes, header.offset);
		table->records = table->names = bytes;
		return !header.failed;
	}
	/* skip the file count and text address */
	cursor_read_bytes(&header, (1 + is_relative) * pointer_size);
	table->text_address = is_relative ? text_address : 0;
	table->names = cursor_get_suffix(bytes, cursor_read_unsigned(&header, pointer_size));
	cursor_read_bytes(&header, 3 * pointer_size); /* skip the unit, file and PC table offsets */
	table->pairs = table->records =
		cursor_get_suffix(bytes, cursor_read_unsigned(&header, pointer_size));
	return !header.failed && (table->text_address || !is_relative);
}

bool read_go_table(struct candidate_list *candidates, struct cursor bytes, uint64_t text_address)
{
	struct go_table table;
	if (!read_header(bytes, text_address, &table) || !table.function_count)
		return false;
	size_t initial_count = candidates->entries.count;
	uint64_t entry = cursor_read_unsigned(&table.pairs, table.word_size);
	for (uint64_t i = 0; i < table.function_count; i++) {
		struct cursor record = cursor_get_suffix(
			table.records, cursor_read_unsigned(&table.pairs, table.word_size));
		uint64_t next = cursor_read_unsigned(&table.pairs, table.word_size);
		bool is_consistent = cursor_read_unsigned(&record, table.word_size) == entry;
		struct cursor names = cursor_get_suffix(table.names, cursor_read_u32(&record));
		const char *name = cursor_read_string(&names);
		if (!is_consistent || next < entry || table.pairs.failed || record.failed ||
		    names.failed) {
			candidates->entries.count = initial_count;
			return false;
		}
		if (*name)
			candidates_add_symbol(candidates, &(struct symbol_candidate){
								  table.text_address + entry,
								  next - entry, name, strlen(name),
								  .kind = CANDIDATE_LABEL });
		entry = next;
	}
	return true;
}
