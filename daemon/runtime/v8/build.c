#include "daemon/runtime/v8/build.h"

#include "daemon/runtime/v8/machine_code.h"

#define BUILTINS_MAX 8192
#define BUILTIN_NAME_MAX 128
#define BLOB_HASHES_SIZE 24 /* Precedes the builtin table. */

/* The v8dbg_* constants are incomplete and partly wrong, so only their type numbers are used. */
/* clang-format off */
static const struct v8_layout layouts[] = {
	{ .major = 10, .minor = 2, /* Node 18 */
	  .page_heap = 16, .heap_isolate = 80,
	  .closure_shared = 24, .shared_scope = 16, .shared_script = 32,
	  .scope_flags = 12, .scope_locals = 32, .bytecode_positions = 32, .bytecode_start = 56,
	  .code_data = 16, .code_positions = 24, .code_flags = 48, .code_size = 40,
	  .regexp_kind = 3, .baseline_kind = 11, .position_flag_bits = 1,
	  .vector_slot = 5, .wasm_frame_type = 4,
	  .deopt_literals = 2, .deopt_id = 5, .deopt_shared = 6, .deopt_inlinings = 7,
	  .builtin_record_size = 28, .builtin_last_js_kind = 1,
	  .last_builtin = "Builtins_AbortExtraWideHandler" },
	{ .major = 11, .minor = 3, /* Node 20 */
	  .page_heap = 16, .heap_isolate = 80,
	  .closure_shared = 24, .shared_scope = 16, .shared_script = 32,
	  .scope_flags = 12, .scope_locals = 32, .bytecode_positions = 32, .bytecode_start = 54,
	  .code_data = 16, .code_positions = 24, .code_flags = 48, .code_size = 56,
	  .code_start = 40, .regexp_kind = 3, .baseline_kind = 11, .position_flag_bits = 1,
	  .vector_slot = 5, .wasm_frame_type = 4,
	  .deopt_literals = 2, .deopt_id = 5, .deopt_shared = 6, .deopt_inlinings = 7,
	  .builtin_record_size = 32, .builtin_last_js_kind = 1,
	  .last_builtin = "Builtins_AbortExtraWideHandler" },
	{ .major = 12, .minor = 4, /* Node 22 */
	  .has_page_metadata = true, .page_heap = 24, .heap_isolate = 24,
	  .closure_shared = 32, .shared_scope = 16, .shared_script = 32,
	  .scope_flags = 12, .scope_locals = 32, .bytecode_positions = 24, .bytecode_start = 64,
	  .code_data = 8, .code_positions = 16, .code_flags = 48, .code_size = 52,
	  .code_start = 40, .regexp_kind = 3, .baseline_kind = 10, .position_flag_bits = 1,
	  .vector_slot = 6, .wasm_frame_type = 4,
	  .deopt_literals = 2, .deopt_id = 5, .deopt_shared = 6, .deopt_inlinings = 7,
	  .builtin_record_size = 12, .builtin_last_js_kind = 1,
	  .last_builtin = "Builtins_AbortExtraWideHandler" },
	{ .major = 13, .minor = 6, /* Node 24 */
	  .has_page_metadata = true, .page_heap = 64, .heap_isolate = 24,
	  .closure_shared = 32, .shared_scope = 24, .shared_script = 40,
	  .scope_flags = 8, .scope_locals = 48, .scope_position = 32,
	  .bytecode_positions = 24, .bytecode_start = 64,
	  .code_data = 8, .code_positions = 16, .code_flags = 52, .code_size = 56,
	  .code_start = 40, .regexp_kind = 3, .baseline_kind = 10, .position_flag_bits = 1,
	  .vector_slot = 6, .wasm_frame_type = 4,
	  .deopt_literals = 3, .deopt_id = 6, .deopt_shared = 7, .deopt_inlinings = 8,
	  .builtin_record_size = 12, .builtin_last_js_kind = 2, .has_maglev_safepoints = true,
	  .last_builtin = "Builtins_AbortExtraWideHandler" },
	{ .major = 14, .minor = 6, /* Node 26 */
	  .has_page_metadata = true, .page_heap = 64, .heap_isolate = 8,
	  .closure_shared = 32, .shared_scope = 24, .shared_script = 40,
	  .scope_flags = 8, .scope_locals = 48, .scope_position = 32,
	  .bytecode_positions = 24, .bytecode_start = 64,
	  .code_data = 8, .code_positions = 16, .code_flags = 52, .code_size = 56,
	  .code_start = 40, .regexp_kind = 4, .baseline_kind = 11, .position_flag_bits = 2,
	  .vector_slot = 6, .wasm_frame_type = 24,
	  .deopt_literals = 3, .deopt_id = 6, .deopt_shared = 7, .deopt_inlinings = 8,
	  .builtin_record_size = 12, .builtin_last_js_kind = 2, .has_maglev_safepoints = true,
	  .last_builtin = "Builtins_IncBlockCounterExtraWideHandler" },
};
/* clang-format on */

static const char *const type_names[V8_TYPE_COUNT] = {
	[V8_MAP] = "Map__",
	[V8_SCRIPT] = "Script__",
	[V8_SCOPE_INFO] = "ScopeInfo__",
	[V8_SHARED_INFO] = "SharedFunctionInfo__",
	[V8_BYTECODE_ARRAY] = "BytecodeArray__",
	[V8_BYTE_ARRAY] = "ByteArray__",
	[V8_FIXED_ARRAY] = "FixedArray__",
	[V8_WEAK_FIXED_ARRAY] = "WeakFixedArray__",
	[V8_WEAK_ARRAY_LIST] = "WeakArrayList__",
	[V8_CODE] = "Code__",
	[V8_INSTRUCTION_STREAM] = "InstructionStream__",
	[V8_SHARED_INFO_WRAPPER] = "SharedFunctionInfoWrapper__",
	[V8_TRUSTED_BYTE_ARRAY] = "TrustedByteArray__",
	[V8_TRUSTED_FIXED_ARRAY] = "TrustedFixedArray__",
	[V8_TRUSTED_WEAK_FIXED_ARRAY] = "TrustedWeakFixedArray__",
	[V8_PROTECTED_FIXED_ARRAY] = "ProtectedFixedArray__",
};

enum symbol_id {
	MAJOR,
	MINOR,
	TAGGED_SIZE,
	BLOB_CODE,
	BLOB_DATA,
	BUILTIN_NAMES,
	GET_BLOB_CODE,
	GET_BLOB_DATA,
	GET_BUILTIN_NAME,
	BYTECODE_SIZES,
	SYMBOL_COUNT
};

static const char *const symbol_names[SYMBOL_COUNT] = {
	[MAJOR] = "_ZN2v88internal7Version6major_E",
	[MINOR] = "_ZN2v88internal7Version6minor_E",
	[TAGGED_SIZE] = "v8dbg_TaggedSize",
	[BLOB_CODE] = "v8_Default_embedded_blob_code_",
	[BLOB_DATA] = "v8_Default_embedded_blob_data_",
	[BUILTIN_NAMES] = "_ZN2v88internal12_GLOBAL__N_1L16builtin_metadataE",
	[GET_BLOB_CODE] = "_ZN2v88internal23DefaultEmbeddedBlobCodeEv",
	[GET_BLOB_DATA] = "_ZN2v88internal23DefaultEmbeddedBlobDataEv",
	[GET_BUILTIN_NAME] = "_ZN2v88internal8Builtins4nameENS0_7BuiltinE",
	[BYTECODE_SIZES] = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE",
};

struct build_reader {
	struct elf_file file;
	int fd;
	struct v8_build *build;
	GElf_Sym symbols[SYMBOL_COUNT];
};

const struct v8_layout *v8_layout_find(int major, int minor)
{
	for (size_t i = 0; i < ARRAY_SIZE(layouts); i++)
		if (layouts[i].major == major && layouts[i].minor == minor)
			return &layouts[i];
	return NULL;
}

static bool read_bytes(const struct build_reader *reader, uint64_t address, void *data, size_t size)
{
	return address &&
	       elf_file_read_at_address(&reader->file, reader->fd, address, data, size) == 0;
}

/* Returns 0 if @address is not in the file, which is the correct value for a constant in .bss. */
static uint64_t read_number(const struct build_reader *reader, uint64_t address, size_t size)
{
	uint64_t value = 0;
	return read_bytes(reader, address, &value, size) ? value : 0;
}

static const char *skip_prefix(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool handle_symbol(const char *name, const GElf_Sym *symbol, void *context)
{
	struct build_reader *reader = context;
	const char *type = skip_prefix(name, "v8dbg_type_");
	for (size_t i = 0; type && i < V8_TYPE_COUNT; i++)
		if (skip_prefix(type, type_names[i]))
			reader->build->types[i] = read_number(reader, symbol->st_value, 2);
	for (size_t i = 0; i < SYMBOL_COUNT; i++)
		if (strcmp(name, symbol_names[i]) == 0)
			reader->symbols[i] = *symbol;
	return false;
}

/*
 * The builtin tables have no exported symbols, but each has an exported accessor function of a few
 * instructions. Return the address that @accessor references, or 0 if its code is not recognized.
 */
static uint64_t decode_accessor_address(const struct build_reader *reader, enum symbol_id accessor)
{
	const GElf_Sym *symbol = &reader->symbols[accessor];
	uint8_t code[V8_ACCESSOR_SIZE_MAX];
	if (symbol->st_size > sizeof(code) ||
	    !read_bytes(reader, symbol->st_value, code, symbol->st_size))
		return 0;
	struct v8_table_reference reference =
		v8_decode_accessor(code, symbol->st_size, symbol->st_value);
	uint64_t address = reference.address;
	for (unsigned int i = 0; i < reference.load_count; i++)
		address = read_number(reader, address, 8);
	return address;
}

static uint64_t find_table_address(const struct build_reader *reader, enum symbol_id table,
				   enum symbol_id accessor)
{
	uint64_t address = reader->symbols[table].st_value;
	return address ? address : decode_accessor_address(reader, accessor);
}

static const char *read_builtin_name(struct build_reader *reader, uint64_t address)
{
	static const char prefix[] = "Builtins_";
	char name[sizeof(prefix) + BUILTIN_NAME_MAX] = {};
	char *suffix = stpcpy(name, prefix);
	if (!read_bytes(reader, address, suffix, BUILTIN_NAME_MAX) || *suffix < 'A' ||
	    *suffix > 'Z')
		return NULL;
	return pool_intern_string(&reader->build->names, name);
}

static int compare_builtins(const void *left, const void *right)
{
	const struct v8_builtin *a = left, *b = right;
	return COMPARE(a->start, b->start);
}

/*
 * Read two parallel tables: names and kinds, and code ranges in the blob. The bytecode handlers are
 * the last entries.
 */
static bool read_builtins(struct build_reader *reader)
{
	struct v8_build *build = reader->build;
	uint64_t records = find_table_address(reader, BLOB_DATA, GET_BLOB_DATA);
	uint64_t descriptions = find_table_address(reader, BUILTIN_NAMES, GET_BUILTIN_NAME);
	bool in_handlers = false;
	for (uint64_t i = 0; records && i < BUILTINS_MAX; i++) {
		struct {
			uint64_t name;
			uint32_t kind, unused[3];
		} description;
		uint32_t code_range[2];
		if (!read_bytes(reader, descriptions + i * sizeof(description), &description,
				sizeof(description)) ||
		    !read_bytes(reader,
				records + BLOB_HASHES_SIZE + i * build->layout->builtin_record_size,
				code_range, sizeof(code_range)))
			return false;
		struct v8_builtin builtin = { code_range[0], code_range[1], V8_STUB,
					      read_builtin_name(reader, description.name) };
		if (!builtin.name || (builtin.start | builtin.size) >> 28)
			return false;
		in_handlers |= strcmp(builtin.name, "Builtins_WideHandler") == 0;
		if (in_handlers)
			builtin.role = V8_HANDLER;
		else if (skip_prefix(builtin.name, "Builtins_InterpreterEntryTrampoline"))
			builtin.role = V8_INTERPRETER;
		else if (description.kind <= build->layout->builtin_last_js_kind)
			builtin.role = V8_LIBRARY;
		if (!array_push(&build->builtins, builtin))
			return false;
		build->blob_size = MAX(build->blob_size, builtin.start + builtin.size);
		if (strcmp(builtin.name, build->layout->last_builtin) == 0)
			return true;
	}
	return false;
}

static bool read_blob(struct build_reader *reader)
{
	struct v8_build *build = reader->build;
	build->builtins.count = 0;
	build->blob_size = 0;
	build->blob_address = find_table_address(reader, BLOB_CODE, GET_BLOB_CODE);
	build->is_stripped = !elf_file_find_section(&reader->file, ".symtab", NULL);
	if (!read_bytes(reader, build->blob_address, build->blob_prefix,
			sizeof(build->blob_prefix)) ||
	    !read_builtins(reader))
		return false;
	array_sort(&build->builtins, compare_builtins);
	/* Validate the tables: the builtins must cover the blob contiguously. */
	uint32_t end = 0;
	array_for_each(builtin, &build->builtins) {
		if (builtin->start - end > 256)
			return false;
		end = builtin->start + builtin->size;
	}
	return true;
}

static bool read_bytecode_sizes(struct build_reader *reader)
{
	const GElf_Sym *table = &reader->symbols[BYTECODE_SIZES];
	uint64_t bytecode_count = table->st_size / V8_OPERAND_SCALES;
	bool is_valid = bytecode_count <= sizeof(reader->build->bytecode_sizes[0]);
	for (size_t i = 0; is_valid && i < V8_OPERAND_SCALES; i++)
		is_valid = read_bytes(reader, table->st_value + i * bytecode_count,
				      reader->build->bytecode_sizes[i], bytecode_count);
	return is_valid;
}

static int read_build(struct build_reader *reader, struct error *err)
{
	struct v8_build *build = reader->build;
	elf_file_visit_symbols(&reader->file, false, handle_symbol, reader);
	int major = read_number(reader, reader->symbols[MAJOR].st_value, 4);
	int minor = read_number(reader, reader->symbols[MINOR].st_value, 4);
	build->layout = v8_layout_find(major, minor);
	if (!build->layout)
		return error_set(err, ENOTSUP,
				 "V8 %d.%d is not supported (expected the V8 of a Node.js LTS "
				 "release, from %d.%d to %d.%d)",
				 major, minor, layouts[0].major, layouts[0].minor,
				 layouts[ARRAY_SIZE(layouts) - 1].major,
				 layouts[ARRAY_SIZE(layouts) - 1].minor);
	if (read_number(reader, reader->symbols[TAGGED_SIZE].st_value, 4) != 8)
		return error_set(err, ENOTSUP, "V8 %d.%d with compressed pointers is not supported",
				 major, minor);

	/* Some builds do not export V8's internal symbols, which are then only in .symtab. */
	bool is_valid = read_bytecode_sizes(reader) && read_blob(reader);
	if (!is_valid) {
		elf_file_visit_symbols(&reader->file, true, handle_symbol, reader);
		is_valid = read_bytecode_sizes(reader) && read_blob(reader);
	}
	for (size_t i = 0; i < V8_INSTRUCTION_STREAM; i++)
		is_valid &= build->types[i] != 0;
	if (!is_valid)
		return error_set(err, ENOTSUP,
				 "cannot find the builtins or types in this build of V8 %d.%d",
				 major, minor);
	return 0;
}

int v8_build_read(struct v8_build *build, int fd, struct error *err)
{
	/*
	 * Use a handle separate from the image's, so that the symbol tables are released on return.
	 */
	struct build_reader reader = { .fd = fd, .build = build };
	if (elf_file_open(&reader.file, fd) < 0)
		return error_set(err, ENOEXEC, "the V8 binary is not an ELF file");
	int result = read_build(&reader, err);
	elf_file_close(&reader.file);
	return result;
}

void v8_build_free(struct v8_build *build)
{
	array_free(&build->builtins);
	pool_free(&build->names);
}

static int compare_offset(const void *key, const void *item)
{
	const struct v8_builtin *builtin = item;
	uint64_t offset = *(const uint64_t *)key;
	if (offset < builtin->start)
		return -1;
	return offset - builtin->start >= builtin->size;
}

const struct v8_builtin *v8_build_find_builtin(const struct v8_build *build, uint64_t offset)
{
	if (offset >= build->blob_size)
		return NULL;
	return bsearch(&offset, build->builtins.items, build->builtins.count,
		       sizeof(struct v8_builtin), compare_offset);
}
