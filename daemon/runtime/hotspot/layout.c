#include "daemon/runtime/hotspot/layout.h"

#include <stdio.h>

#include "libutil/cleanup.h"
#include "libutil/cursor.h"

#define TABLE_ROWS_MAX 8192 /* Current releases have about 900. */
#define TABLE_ROW_MAX 128
#define NAME_SIZE 64

#define FIELD_SPEC(name, width, is_required, ...) [name] = { width, is_required, { __VA_ARGS__ } },
static const struct {
	uint8_t width;
	bool is_required;
	const char *names[4];
} field_specs[HOTSPOT_FIELD_COUNT] = { HOTSPOT_FIELDS(FIELD_SPEC) HOTSPOT_VARIABLES(FIELD_SPEC) };

static uint64_t extract_number(const void *copy, size_t size, uint64_t offset, size_t width)
{
	struct cursor cursor = cursor_create(copy, size);
	cursor_read_bytes(&cursor, offset);
	return cursor_read_unsigned(&cursor, width);
}

uint64_t hotspot_extract_field(const struct hotspot_layout *layout, const void *copy, size_t size,
			       enum hotspot_field field)
{
	return extract_number(copy, size, layout->fields[field].offset,
			      layout->fields[field].width);
}

uint64_t hotspot_read_field(const struct hotspot_layout *layout, uint64_t address,
			    enum hotspot_field field)
{
	uint64_t value = 0;
	if (!hotspot_has_field(layout, field) ||
	    !process_read_memory(layout->process, address + hotspot_get_offset(layout, field),
				 &value, layout->fields[field].width))
		return 0;
	return value;
}

int hotspot_exports_read(const struct binary *binary, struct hotspot_exports *exports,
			 struct error *err)
{
	const struct {
		const char *name;
		uint64_t *value;
	} variables[] = {
		/* The JVM initializes the strides last, so they are read first. */
		{ "gHotSpotVMStructEntryArrayStride", &exports->field_stride },
		{ "gHotSpotVMTypeEntryArrayStride", &exports->type_stride },
		{ "gHotSpotVMStructs", &exports->fields },
		{ "gHotSpotVMStructEntryTypeNameOffset", &exports->field_type },
		{ "gHotSpotVMStructEntryFieldNameOffset", &exports->field_name },
		{ "gHotSpotVMStructEntryTypeStringOffset", &exports->field_type_string },
		{ "gHotSpotVMStructEntryIsStaticOffset", &exports->field_is_static },
		{ "gHotSpotVMStructEntryOffsetOffset", &exports->field_offset },
		{ "gHotSpotVMStructEntryAddressOffset", &exports->field_address },
		{ "gHotSpotVMTypes", &exports->types },
		{ "gHotSpotVMTypeEntryTypeNameOffset", &exports->type_name },
		{ "gHotSpotVMTypeEntrySizeOffset", &exports->type_size },
	};
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		uint64_t address = binary_find_export(binary, variables[i].name);
		if (!address)
			return error_set(err, ENOTSUP,
					 "the JVM does not export %s: Java methods are not named",
					 variables[i].name);
		*variables[i].value = process_read_word(binary->process, address);
	}
	bool is_initialized =
		exports->fields && exports->field_stride && exports->types && exports->type_stride;
	return is_initialized ? 0 : -EAGAIN;
}

/*
 * Store @offset for the field that the JVM calls @name. Returns the field's index, or -1 if the
 * field is not used.
 */
static int set_field_offset(struct hotspot_layout *layout, const char *name, uint64_t offset)
{
	for (int field = 0; field < HOTSPOT_FIELD_COUNT; field++)
		for (const char *const *alias = field_specs[field].names; *alias; alias++) {
			if (**alias != *name || strcmp(*alias, name) != 0)
				continue;
			layout->fields[field].offset = offset;
			layout->fields[field].width = field_specs[field].width;
			layout->fields[field].is_present = true;
			return field;
		}
	return -1;
}

/* Some offset fields are pointers or 16-bit integers in newer releases. */
static uint8_t get_type_width(const char *type, uint8_t default_width)
{
	if (strcmp(type, "address") == 0)
		return 8;
	if (strcmp(type, "u2") == 0 || strcmp(type, "int16_t") == 0 ||
	    strcmp(type, "uint16_t") == 0)
		return 2;
	return default_width;
}

static bool read_row(struct process *process, uint64_t table, uint64_t stride, size_t index,
		     uint8_t row[static TABLE_ROW_MAX])
{
	return index < TABLE_ROWS_MAX && stride <= TABLE_ROW_MAX &&
	       process_read_memory(process, table + index * stride, row, stride);
}

static bool read_name(struct process *process, const uint8_t row[static TABLE_ROW_MAX],
		      uint64_t offset, char name[static NAME_SIZE])
{
	uint64_t address = extract_number(row, TABLE_ROW_MAX, offset, 8);
	return address && process_read_string(process, address, name, NAME_SIZE);
}

static void read_fields(struct hotspot_layout *layout, const struct hotspot_exports *exports)
{
	struct process *process = layout->process;
	uint8_t row[TABLE_ROW_MAX] = {};
	for (size_t i = 0; read_row(process, exports->fields, exports->field_stride, i, row); i++) {
		char type[NAME_SIZE], member[NAME_SIZE], name[2 * NAME_SIZE + 2];
		if (!read_name(process, row, exports->field_type, type) ||
		    !read_name(process, row, exports->field_name, member))
			return;
		snprintf(name, sizeof(name), "%s::%s", type, member);

		bool is_static = extract_number(row, sizeof(row), exports->field_is_static, 4);
		uint64_t column = is_static ? exports->field_address : exports->field_offset;
		int field =
			set_field_offset(layout, name, extract_number(row, sizeof(row), column, 8));
		if (field >= 0 && read_name(process, row, exports->field_type_string, type))
			layout->fields[field].width =
				get_type_width(type, field_specs[field].width);
	}
}

static void read_sizes(struct hotspot_layout *layout, const struct hotspot_exports *exports)
{
	struct process *process = layout->process;
	uint8_t row[TABLE_ROW_MAX] = {};
	for (size_t i = 0; read_row(process, exports->types, exports->type_stride, i, row); i++) {
		char type[NAME_SIZE];
		if (!read_name(process, row, exports->type_name, type))
			return;
		uint64_t size = extract_number(row, sizeof(row), exports->type_size, 8);
		if (size && size <= HOTSPOT_STRUCT_SIZE_MAX)
			set_field_offset(layout, type, size);
	}
}

int hotspot_layout_read(struct hotspot_layout *layout, struct process *process,
			const struct hotspot_exports *exports, struct error *err)
{
	layout->process = process;
	read_fields(layout, exports);
	read_sizes(layout, exports);

	char release[32];
	if (!process_read_string(process, hotspot_read_field(layout, 0, VM_RELEASE), release,
				 sizeof(release))) {
		if (!process_read_word(process, exports->fields))
			return -ESRCH;
		strcpy(release, "0");
	}
	release[strspn(release, "0123456789.")] = 0;
	layout->version = strtoul(release, NULL, 10);
	/* Up to JDK 8, which contains HotSpot 25, HotSpot had its own version numbers. */
	if (hotspot_has_field(layout, VM_CODE_HEAP))
		layout->version = layout->version == 25 ? 8 : 0;
	if (layout->version < HOTSPOT_VERSION_MIN || layout->version > HOTSPOT_VERSION_MAX)
		return error_set(err, ENOTSUP,
				 "HotSpot %s is not supported (expected JDK %d to %d): "
				 "its Java methods are not named",
				 release, HOTSPOT_VERSION_MIN, HOTSPOT_VERSION_MAX);

	for (int field = 0; field < HOTSPOT_FIELD_COUNT; field++)
		if (field_specs[field].is_required && !hotspot_has_field(layout, field))
			return error_set(err, ENOTSUP,
					 "HotSpot %s lacks %s: its Java methods are not named",
					 release, field_specs[field].names[0]);
	return 0;
}

struct symbol_search {
	struct hotspot_layout *layout;
	uint64_t bias;
};

static bool handle_symbol(const char *name, const GElf_Sym *symbol, void *context)
{
	struct symbol_search *search = context;
	if (GELF_ST_TYPE(symbol->st_info) == STT_OBJECT && symbol->st_size <= 8)
		set_field_offset(search->layout, name, search->bias + symbol->st_value);
	return false;
}

void hotspot_layout_add_symbols(struct hotspot_layout *layout, const struct binary *binary)
{
	/* Use a separate handle, so that megabytes of symbols are released on return. */
	cleanup(elf_file_close) struct elf_file file = {};
	if (elf_file_open(&file, binary->file->fd) == 0)
		elf_file_visit_symbols(&file, true, handle_symbol,
				       &(struct symbol_search){ layout, binary->bias });
}
