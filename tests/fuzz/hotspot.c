/*
 * Runs the HotSpot reader on the memory of a mock JVM, in which the interpreted main() has called
 * run(), which is compiled with add() inlined. The input overwrites the start of that memory.
 */
#include <sys/mman.h>

#include "daemon/runtime/hotspot/hotspot.h"
#include "libutil/units.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/mock_target.h"

/* The memory layout of the mock JVM. */
enum {
	BASE = 0x10000,
	STACK = BASE,
	SEGMAP = STACK + 0x100,
	CODE = SEGMAP + 0x20,
	SEGMENT = 0x80,
	INTERPRETER_BLOB = CODE + 16,
	INTERPRETER = CODE + 2 * SEGMENT,
	NMETHOD = CODE + 3 * SEGMENT + 16,
	COMPILED = NMETHOD + 0x100,
	CODE_END = CODE + 7 * SEGMENT,
	HEAP_START = CODE_END,
	END = BASE + 0x5000,
};

#define NAMES(name, width, needed, ...) { __VA_ARGS__ },
static const char *const names[][4] = { HOTSPOT_FIELDS(NAMES) };

static uint8_t original_memory[END - BASE];
static uint64_t next_address = HEAP_START, field_offsets[ARRAY_SIZE(names)];
static size_t size_without_tables;
static struct hotspot_exports exports = {
	.field_stride = 40,
	.field_name = 8,
	.field_type_string = 16,
	.field_is_static = 24,
	.field_offset = 32,
	.field_address = 32,
	.type_stride = 16,
	.type_size = 8,
};

static void write_bytes(uint64_t address, const void *data, size_t size)
{
	fuzz_require(address >= BASE && address + size <= END);
	memcpy(original_memory + (address - BASE), data, size);
}

static void write_word(uint64_t address, uint64_t value)
{
	write_bytes(address, &value, sizeof(value));
}

static void set_field(uint64_t address, enum hotspot_field field, uint64_t value)
{
	write_word(address + field_offsets[field], value);
}

static uint64_t allocate_memory(size_t size)
{
	next_address += roundup(size, 8);
	return next_address - roundup(size, 8);
}

static uint64_t add_bytes(const void *data, size_t size)
{
	uint64_t address = allocate_memory(size);
	write_bytes(address, data, size);
	return address;
}

static uint64_t add_string(const char *text)
{
	return add_bytes(text, strlen(text) + 1);
}

static uint64_t add_symbol(const char *text)
{
	uint64_t symbol = allocate_memory(field_offsets[SYMBOL_BODY]);
	set_field(symbol, SYMBOL_LENGTH, strlen(text));
	add_string(text);
	return symbol;
}

static bool is_static_field(size_t field)
{
	return field <= VM_OOP_SHIFT;
}

/* Return whether @field is absent from JDK 17, the version that the mock JVM reports. */
static bool is_omitted_field(size_t field)
{
	return field == VM_CODE_HEAP || field == BLOB_MUTABLE || field == NMETHOD_IMMUTABLE;
}

/* Assign consecutive 8-byte offsets to the fields of each structure. */
static void assign_field_offsets(void)
{
	static const enum hotspot_field first_fields[] = {
		HEAP_COLLECTIONS, ARRAY_LENGTH, SPACE_START,  BLOCK_USED,    BLOB_NAME,
		PC_DESC_PC,	  QUEUE_BUFFER, CODELET_SIZE, METHOD_CONST,  CONST_POOL,
		POOL_LENGTH,	  CLASS_SOURCE, LOADER_NEXT,  SYMBOL_LENGTH, THREADS_LENGTH,
	};
	uint64_t offset = 0;
	for (size_t field = 0; field < ARRAY_SIZE(names); field++, offset += 8) {
		for (size_t i = 0; i < ARRAY_SIZE(first_fields); i++)
			offset = field == first_fields[i] ? 0 : offset;
		field_offsets[field] = is_static_field(field) ? allocate_memory(8) : offset;
	}
	field_offsets[CODE_HEAP_MEMORY] = 0;
	field_offsets[CODE_HEAP_SEGMAP] = field_offsets[SIZEOF_BLOCK] =
		field_offsets[SIZEOF_PC_DESC] = 16;
	field_offsets[CODE_HEAP_SHIFT] = field_offsets[SIZEOF_POOL] = 32;
	field_offsets[SIZEOF_CONST] = 40;
	field_offsets[SIZEOF_NMETHOD] = field_offsets[NMETHOD_METADATA] + 8;
}

static void add_tables(void)
{
	exports.fields = allocate_memory(exports.field_stride * ARRAY_SIZE(names));
	exports.types = allocate_memory(exports.type_stride * 8);
	uint64_t row = exports.fields, type_row = exports.types;
	for (size_t field = 0; field < ARRAY_SIZE(names); field++) {
		char *type = strdupa(names[field][0]), *colon = strrchr(type, ':');
		if (!colon) {
			write_word(type_row, add_string(type));
			write_word(type_row + exports.type_size, field_offsets[field]);
			type_row += exports.type_stride;
		} else if (!is_omitted_field(field)) {
			colon[-1] = 0;
			write_word(row, add_string(type));
			write_word(row + exports.field_name, add_string(colon + 1));
			write_word(row + exports.field_is_static, is_static_field(field));
			write_word(row + exports.field_offset, field_offsets[field]);
			row += exports.field_stride;
		}
	}
}

/* Add a method of 8 bytecodes. The first four are on line 10, and the others on line 12. */
static uint64_t add_method(uint64_t pool, size_t index, const char *name, uint64_t *bytecodes)
{
	uint64_t method = allocate_memory(8),
		 constant = allocate_memory(field_offsets[SIZEOF_CONST]);
	*bytecodes = allocate_memory(8);
	add_bytes("\xff\0\x14\x22", 5);
	set_field(method, METHOD_CONST, constant);
	set_field(constant, CONST_POOL, pool);
	set_field(constant, CONST_WORDS, (next_address - constant) / 8);
	set_field(constant, CONST_FLAGS, 1);
	set_field(constant, CONST_CODE_SIZE, 8);
	set_field(constant, CONST_NAME, index);
	write_word(pool + field_offsets[SIZEOF_POOL] + 8 * index, add_symbol(name));
	return method;
}

static void add_code_cache(void)
{
	uint64_t heaps = allocate_memory(16), heap = allocate_memory(40),
		 queue = allocate_memory(16);
	set_field(0, VM_CODE_HEAPS, heaps);
	set_field(heaps, ARRAY_LENGTH, 1);
	set_field(heaps, ARRAY_DATA, add_bytes(&heap, sizeof(heap)));
	set_field(heap, SPACE_START, CODE);
	set_field(heap, SPACE_END, CODE_END);
	set_field(heap + field_offsets[CODE_HEAP_SEGMAP], SPACE_START, SEGMAP);
	set_field(heap, CODE_HEAP_SHIFT, 7);
	write_bytes(SEGMAP, "\0\1\2\0\1\2\3", 7);

	set_field(0, VM_INTERPRETER, queue);
	set_field(queue, QUEUE_BUFFER, INTERPRETER);
	set_field(queue, QUEUE_END, SEGMENT);
	set_field(INTERPRETER, CODELET_SIZE, SEGMENT);
	set_field(INTERPRETER, CODELET_NAME, add_string("return entry points"));
	set_field(CODE, BLOCK_USED, 1);
	set_field(INTERPRETER_BLOB, BLOB_NAME, add_string("Interpreter"));
	set_field(INTERPRETER_BLOB, BLOB_SIZE, 3 * SEGMENT - 16);
}

static void add_nmethod(uint64_t outer, uint64_t inner)
{
	static const uint64_t rows[] = { UINT32_MAX, 0, 8, 4, 32, 4, INT32_MAX, 0 };
	uint64_t pcs = add_bytes(rows, sizeof(rows));
	set_field(NMETHOD - 16, BLOCK_USED, 1);
	set_field(NMETHOD, BLOB_NAME, add_string("nmethod"));
	set_field(NMETHOD, BLOB_SIZE, CODE_END - NMETHOD);
	set_field(NMETHOD, BLOB_FRAME_SIZE, 4);
	set_field(NMETHOD, BLOB_FRAME_COMPLETE, 5);
	set_field(NMETHOD, BLOB_CODE, COMPILED - NMETHOD);
	set_field(NMETHOD, NMETHOD_METHOD, outer);
	set_field(NMETHOD, NMETHOD_STUBS, CODE_END - NMETHOD);
	set_field(NMETHOD, NMETHOD_PCS, pcs - NMETHOD);
	set_field(NMETHOD, NMETHOD_DEPENDENCIES, pcs + sizeof(rows) - NMETHOD);
	set_field(NMETHOD, NMETHOD_SCOPES, add_bytes("\0\0\1\6\1\1\1", 8) - NMETHOD);
	set_field(NMETHOD, NMETHOD_METADATA, add_bytes(&inner, sizeof(inner)) - NMETHOD);
	write_bytes(COMPILED, "\x55\x48\x83\xec\x10", 5);
}

static void build_mock_jvm(void)
{
	assign_field_offsets();
	set_field(0, VM_RELEASE, add_string("17.0.1+12"));
	set_field(0, VM_THREAD_COUNT, 2);
	set_field(0, VM_HEAP, allocate_memory(8));
	add_code_cache();

	uint64_t pool = allocate_memory(field_offsets[SIZEOF_POOL] + 5 * 8),
		 class = allocate_memory(24), bytecodes;
	set_field(pool, POOL_LENGTH, 5);
	set_field(pool, POOL_CACHE, 0x1234);
	set_field(pool, POOL_CLASS, class);
	set_field(pool, POOL_SOURCE, 1);
	write_word(pool + field_offsets[SIZEOF_POOL] + 8, add_symbol("Sum.java"));
	set_field(class, CLASS_NAME, add_symbol("demo/Sum$$Lambda$7+0x0000000800c01000"));
	set_field(class, CLASS_LOADER, allocate_memory(8));
	uint64_t run = add_method(pool, 2, "run", &bytecodes);
	add_nmethod(run, add_method(pool, 3, "add\xed\xa0\xbd\xed\xb8\x80", &bytecodes));

	uint64_t fp = STACK + 0x80;
	write_word(STACK + 16, fp);
	write_word(STACK + 24, INTERPRETER + 64);
	write_word(fp - 24, add_method(pool, 4, "main", &bytecodes));
	write_word(fp - 48, 0x1234);
	/* A caller without a frame, which is not symbolized. */
	write_word(fp + 8, INTERPRETER + 64);
	write_word(fp - 64, bytecodes + 6);
	size_without_tables = next_address - BASE;
	add_tables();
}

static uint64_t make_expected_frame(struct process *process, const char *name, uint32_t flags,
				    uint32_t line)
{
	struct dynsym_entry entry = {
		.name = name, .file = "demo/Sum.java", .first_line = 10, .flags = flags
	};
	return dynsym_make_frame(reader_add_symbol(process, "[java]", &entry), line);
}

static void unwind_from_pc(void *state, struct walk *walk, uint64_t pc, bool leaf_only)
{
	walk->regs = walk->sample->regs;
	regs_set(&walk->regs, REG_PC, pc);
	walk->is_pc_exact = true;
	walk->leaf_only = leaf_only;
	walk->frame_count = 0;
	for (int step_count = 0; step_count < 64; step_count++) {
		size_t old_frame_count = walk->frame_count;
		enum step step = hotspot_runtime.unwind_frame(state, walk);
		fuzz_require((step == STEP_UNHANDLED) == (walk->frame_count == old_frame_count));
		if (step != STEP_CALLER)
			break;
	}
}

static void unwind_all_pcs(struct process *process, void *state, const uint8_t *memory,
			   bool is_unmodified)
{
	static struct sample sample;
	static struct walk walk;
	sample.time = units_get_time_ns(CLOCK_MONOTONIC) + NSEC_PER_SEC;
	sample.word_size = 8;
	sample.range_count = 1;
	sample.ranges[0] = (struct memory_range){ STACK, SEGMAP - STACK, memory };
	regs_set(&sample.regs, REG_SP, STACK);
	regs_set(&sample.regs, REG_BP, STACK + 0x80);
	memcpy(&sample.regs.value[REG_13], memory + 0x40, 8);
	sample.regs.valid_mask |= 1 << REG_13;
	walk.process = process;
	walk.sample = &sample;

	for (uint64_t pc = INTERPRETER + 24; pc < CODE_END; pc += 61)
		unwind_from_pc(state, &walk, pc, pc & 1);
	hotspot_runtime.invalidate_cache(state);
	process->scheduler->poll_cycle++;
	unwind_from_pc(state, &walk, COMPILED + 16, false);
	if (!is_unmodified)
		return;
	fuzz_require(walk.frame_count == 4);
	fuzz_require(walk.frames[0].frame == make_expected_frame(process,
								 "demo.Sum$$Lambda.add\U0001F600",
								 DYNSYM_INLINED, 10));
	fuzz_require(walk.frames[1].frame ==
		     make_expected_frame(process, "demo.Sum$$Lambda.run", 0, 12));
	fuzz_require(walk.frames[2].frame ==
		     make_expected_frame(process, "demo.Sum$$Lambda.main", 0, 12));
	fuzz_require(walk.frames[1].frame != walk.frames[2].frame);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static uint8_t memory[sizeof(original_memory)];
	if (!size_without_tables)
		build_mock_jvm();
	memcpy(memory, original_memory, sizeof(memory));
	memcpy(memory, data, MIN(size, sizeof(memory)));
	bool is_unmodified = memcmp(memory, original_memory, sizeof(memory)) == 0;

	autoclose int fd = memfd_create("jvm", 0);
	fuzz_require(pwrite(fd, memory, sizeof(memory), BASE) == sizeof(memory));
	cleanup(writer_destroy_p) struct writer *writer =
		writer_create("fuzz", &(struct run_info){}, 0, 1);
	struct mock_target target;
	mock_target_init(&target, writer);
	struct process process = mock_target_make_process(&target, fd);

	struct hotspot_layout layout = {};
	void *state;
	if (hotspot_layout_read(&layout, &process, &exports, NULL) < 0) {
		fuzz_require(!is_unmodified);
		return 0;
	}
	fuzz_require(hotspot_create_state(&layout, &state, NULL) == 0);
	unwind_all_pcs(&process, state, memory, is_unmodified);
	hotspot_runtime.detach(state);
	return 0;
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	if (!size_without_tables)
		build_mock_jvm();
	add(original_memory, size_without_tables);
	add(original_memory, next_address - BASE);
}
