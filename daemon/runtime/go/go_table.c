#include "daemon/runtime/go/go_table.h"

#include "libutil/cursor.h"
#include "libutil/elf_go.h"

#define FUNCTION_NAME 4
#define FUNCTION_SP_TABLE 16
#define FLAG_WRITES_SP 2
#define SP_TABLE_MAX 4096

/* Return a cursor over @size bytes at @offset, or fewer at the end of the table. */
static struct cursor read_bytes(struct go_table *table, uint64_t offset, size_t size)
{
	size = MIN(size, table->region.extent.size - offset);
	const uint8_t *bytes = region_read_bytes(&table->region, offset, size, &table->scratch);
	return cursor_create(bytes, bytes ? size : 0);
}

static uint64_t read_number(struct go_table *table, uint64_t offset, size_t size)
{
	struct cursor bytes = read_bytes(table, offset, size);
	return cursor_read_unsigned(&bytes, size);
}

bool go_table_open(struct go_table *table)
{
	uint32_t magic = read_number(table, 0, 4);
	table->flags_offset = magic == GO_MAGIC_1_18 ? 37 : 41;
	table->function_count = read_number(table, 8, 8);
	table->names_offset = read_number(table, 32, 8);
	table->values_offset = read_number(table, 56, 8);
	table->functions_offset = read_number(table, 64, 8);
	return (magic == GO_MAGIC_1_18 || magic == GO_MAGIC_1_20) &&
	       read_number(table, 7, 1) == 8 &&
	       table->function_count < table->region.extent.size / 8;
}

void go_table_close(struct go_table *table)
{
	region_free(&table->region);
	array_free(&table->scratch.bytes);
}

static enum go_frame_kind get_frame_kind(struct go_table *table, uint64_t function)
{
	static const struct {
		const char *name;
		enum go_frame_kind kind;
	} special_functions[] = {
		{ "runtime.goexit", GO_ROOT },
		{ "runtime.mstart", GO_ROOT },
		{ "runtime.rt0_go", GO_ROOT },
		{ "runtime.mcall", GO_ROOT },
		{ "runtime.morestack", GO_ROOT },
		{ "runtime.asyncPreempt", GO_INJECTED },
		{ "runtime.sigpanic0", GO_INJECTED },
		{ "runtime.sigpanic", GO_INJECTED },
		{ "runtime.systemstack", GO_STACK_SWITCH },
		{ "runtime.asmcgocall", GO_STACK_SWITCH },
		{ "runtime.nanotime1", GO_STACK_SWITCH },
		{ "runtime.walltime", GO_STACK_SWITCH },
		{ "time.now", GO_STACK_SWITCH },
	};
	bool writes_sp = read_number(table, function + table->flags_offset, 1) & FLAG_WRITES_SP;
	uint64_t name_offset =
		table->names_offset + read_number(table, function + FUNCTION_NAME, 4);
	struct cursor bytes = read_bytes(table, name_offset, 32);
	const char *name = cursor_read_string(&bytes);
	for (size_t i = 0; i < ARRAY_SIZE(special_functions); i++)
		if (strcmp(name, special_functions[i].name) == 0)
			return special_functions[i].kind;
	return writes_sp ? GO_WRITES_SP : GO_REGULAR;
}

/* The SP table is a sequence of (size delta, code length) pairs. Returns -1 if none matches. */
static int64_t get_frame_size(struct go_table *table, uint64_t function, uint64_t pc_offset)
{
	uint64_t start = read_number(table, function + FUNCTION_SP_TABLE, 4);
	struct cursor deltas =
		read_bytes(table, table->values_offset + start, start ? SP_TABLE_MAX : 0);
	uint64_t size = -1, end = 0;
	for (int64_t delta; (delta = cursor_read_zigzag(&deltas));) {
		size += delta;
		end += cursor_read_uleb(&deltas);
		if (pc_offset < end)
			return size;
	}
	return -1;
}

struct go_frame go_table_find_frame(struct go_table *table, uint64_t offset)
{
	/*
	 * The index has (entry offset, record offset) pairs. An extra pair marks the end of the
	 * code.
	 */
	size_t low = bisect(i, table->function_count + 1,
			    read_number(table, table->functions_offset + 8 * i, 4) <= offset);
	if (!low || low > table->function_count)
		return (struct go_frame){ .kind = GO_NOT_GO_CODE };

	uint64_t pair = read_number(table, table->functions_offset + 8 * (low - 1), 8);
	uint64_t function = table->functions_offset + (pair >> 32),
		 pc_offset = offset - (uint32_t)pair;
	int64_t size = get_frame_size(table, function, pc_offset);
	if (size < 0 || size > INT32_MAX)
		return (struct go_frame){ .kind = GO_NOT_GO_CODE };
	return (struct go_frame){ size, get_frame_kind(table, function), !pc_offset };
}
