/*
 * Fuzzes the V8 heap reader with the input as process memory. The first byte selects the V8
 * version. Each seed contains one function as bytecode, baseline, Maglev and TurboFan code.
 */
#include <sys/mman.h>

#include "daemon/runtime/v8/code.h"
#include "libutil/file.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/mock_target.h"

#define BASE 0x40000
#define TYPE_OF(type) (200 + (type))
#define ONE_BYTE_STRING 8
#define CONS_STRING 1
#define SMI(value) ((uint64_t)(value) << 32)
#define CODE_SIZE 16
/* Follows the input, because an isolate's roots are fetched in one read. */
#define ZERO_PADDING_SIZE 16384

/* Word indexes of the root pointers in the input. */
enum root {
	ROOT_SHARED = 4, /* Follows the page header. */
	ROOT_FUNCTION_ID,
	ROOT_CLOSURE,
	ROOT_BYTECODE,
	ROOT_BASELINE,
	ROOT_MAGLEV, /* Has no position table. */
	ROOT_MAGLEV_BODY,
	ROOT_MAGLEV_SLOW_PATH,
	ROOT_TURBOFAN,
	ROOT_COUNT
};

static const int versions[][2] = { { 10, 2 }, { 11, 3 }, { 12, 4 }, { 13, 6 }, { 14, 6 } };

/* The function and line found for one root. */
struct lookup_result {
	char name[16], caller[16];
	uint32_t line, caller_line;
};

static void store_result(const struct v8_code *code, struct v8_source_position position,
			 struct lookup_result *result)
{
	for (size_t depth = 0; position.function;
	     position = v8_code_get_caller_position(code, position), depth++) {
		fuzz_require(depth <= code->inlinings.count);
		fuzz_require(position.function->name[0]);
		snprintf(depth ? result->caller : result->name, sizeof(result->name), "%s",
			 position.function->name);
		*(depth ? &result->caller_line : &result->line) = position.line;
	}
}

static void look_up_roots(struct v8_code_cache *cache, const uint64_t *roots, bool has_identity,
			  struct lookup_result *results)
{
	struct v8_frame_context context = { .time = cache->heap.process->scheduler->now_ns,
					    .closure = roots[ROOT_CLOSURE],
					    .bytecode = roots[ROOT_BYTECODE] };
	if (has_identity)
		context.identity =
			(struct v8_frame_identity){ .shared_info = roots[ROOT_SHARED],
						    .function_id = roots[ROOT_FUNCTION_ID] };
	v8_code_cache_begin_sample(cache);
	const struct v8_code *bytecode = v8_code_find_bytecode(cache, &context);
	if (bytecode)
		store_result(bytecode, v8_code_get_position(cache, bytecode, 2),
			     &results[ROOT_BYTECODE]);
	for (size_t i = ROOT_BASELINE; i < ROOT_COUNT; i++) {
		const struct v8_code *code =
			v8_code_find_machine_code(cache, roots[i], BASE, &context);
		if (!code)
			continue;
		uint64_t offset = roots[i] - code->header.start;
		fuzz_require(offset < code->header.size);
		if (code->header.kind == V8_OPTIMISED)
			store_result(code, v8_code_get_position(cache, code, offset), &results[i]);
		if (code->header.kind == V8_BASELINE && bytecode)
			store_result(bytecode,
				     v8_code_get_position(
					     cache, bytecode,
					     v8_code_get_bytecode_offset(cache, code, offset)),
				     &results[i]);
	}
}

static void read_heap(const uint8_t *data, size_t size, struct lookup_result results[2][ROOT_COUNT])
{
	static int fd = -1;
	uint64_t roots[ROOT_COUNT];
	if (size < sizeof(roots))
		return;
	memcpy(roots, data, sizeof(roots));
	if (fd < 0)
		fd = memfd_create("heap", MFD_CLOEXEC);
	fuzz_require(ftruncate(fd, 0) == 0 && file_write_at(fd, data, size, BASE) == 0 &&
		     ftruncate(fd, BASE + size + ZERO_PADDING_SIZE) == 0);

	const int *version = versions[data[0] % ARRAY_SIZE(versions)];
	struct v8_build build = { .layout = v8_layout_find(version[0], version[1]) };
	for (size_t i = 0; i < V8_TYPE_COUNT; i++)
		build.types[i] = TYPE_OF(i);
	build.bytecode_sizes[0][9] = 2;
	struct mock_target target;
	mock_target_init(&target, NULL);
	struct process process = mock_target_make_process(&target, fd);
	struct v8_code_cache cache = { .heap = { .process = &process, .build = &build } };
	/* In the second poll cycle, all results come from the caches and are revalidated. */
	for (; target.scheduler.poll_cycle < 2; target.scheduler.poll_cycle++) {
		target.scheduler.now_ns = units_get_time_ns(CLOCK_MONOTONIC);
		look_up_roots(&cache, roots, !target.scheduler.poll_cycle,
			      results[target.scheduler.poll_cycle]);
	}
	v8_code_cache_free(&cache);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	read_heap(data, size, (struct lookup_result[2][ROOT_COUNT]){});
	return 0;
}

struct seed {
	const struct v8_layout *layout;
	uint8_t bytes[4096];
	size_t size;
	uint64_t script_list_slot; /* Pointer to the script's slot in the script list. */
	uint64_t maps[TYPE_OF(V8_TYPE_COUNT)];
};

static void write_bytes(struct seed *seed, uint64_t pointer, size_t offset, const void *data,
			size_t size)
{
	memcpy(seed->bytes + (pointer - 1 - BASE) + offset, data, size);
}

static void write_word(struct seed *seed, uint64_t pointer, size_t offset, uint64_t word)
{
	write_bytes(seed, pointer, offset, &word, sizeof(word));
}

static void write_u32(struct seed *seed, uint64_t pointer, size_t offset, uint32_t value)
{
	write_bytes(seed, pointer, offset, &value, sizeof(value));
}

static uint64_t allocate_memory(struct seed *seed, size_t size)
{
	uint64_t pointer = BASE + seed->size + 1;
	seed->size += (size + 7) & ~7UL;
	fuzz_require(seed->size <= sizeof(seed->bytes));
	return pointer;
}

static uint64_t get_map(struct seed *seed, int type)
{
	if (!seed->maps[type]) {
		seed->maps[type] = allocate_memory(seed, 16);
		write_word(seed, seed->maps[type], 0, get_map(seed, TYPE_OF(V8_MAP)));
		write_u32(seed, seed->maps[type], 12, type);
	}
	return seed->maps[type];
}

static uint64_t add_object(struct seed *seed, int type, size_t size)
{
	uint64_t map = get_map(seed, type), pointer = allocate_memory(seed, size);
	write_word(seed, pointer, 0, map);
	return pointer;
}

/* Both strings and arrays have their length at offset 12 and their contents at offset 16. */
static uint64_t add_sequence(struct seed *seed, int type, const void *data, size_t size,
			     size_t length)
{
	uint64_t pointer = add_object(seed, type, 16 + size);
	write_u32(seed, pointer, 12, length);
	write_bytes(seed, pointer, 16, data, size);
	return pointer;
}

#define STRING(seed, text) add_sequence(seed, ONE_BYTE_STRING, text, strlen(text), strlen(text))
#define ITEMS(seed, type, item, ...)                                                               \
	({                                                                                         \
		const item items_[] = { __VA_ARGS__ };                                             \
		add_sequence(seed, TYPE_OF(type), items_, sizeof(items_), ARRAY_SIZE(items_));     \
	})
#define BYTES(seed, ...) ITEMS(seed, V8_BYTE_ARRAY, uint8_t, __VA_ARGS__)
#define WORDS(seed, ...) ITEMS(seed, V8_FIXED_ARRAY, uint64_t, __VA_ARGS__)

static uint64_t add_function(struct seed *seed, const char *name, uint64_t script,
			     uint64_t bytecode, uint32_t number)
{
	const struct v8_layout *layout = seed->layout;
	uint64_t scope = add_object(seed, TYPE_OF(V8_SCOPE_INFO), layout->scope_locals + 24);
	write_u32(seed, scope, layout->scope_flags, 1 << 12);
	write_word(seed, scope, layout->scope_locals, STRING(seed, name));
	uint64_t shared = add_object(seed, TYPE_OF(V8_SHARED_INFO), 64);
	write_word(seed, shared, 8, bytecode);
	write_word(seed, shared, layout->shared_scope, scope);
	write_word(seed, shared, layout->shared_script, script);
	write_u32(seed, shared, layout->shared_script + V8_SCRIPT_TO_LITERAL_ID, number);
	return shared;
}

/*
 * Add a code object and return the address at offset 8 in its code. The code is followed by one
 * safepoint, for offset 9.
 */
static uint64_t add_code(struct seed *seed, int tier, uint64_t data, uint64_t positions)
{
	static const uint32_t safepoints[] = { 0, 1, 1 | 1 << 4 | 1 << 7, 0, 9 | 1 << 8 };
	const struct v8_layout *layout = seed->layout;
	uint64_t code = add_object(seed, TYPE_OF(V8_CODE), layout->code_start ? 64 : 128);
	if (layout->code_start)
		write_word(seed, add_object(seed, TYPE_OF(V8_INSTRUCTION_STREAM), 16), 8, code);
	uint64_t start = allocate_memory(seed, CODE_SIZE + sizeof(safepoints));
	write_bytes(seed, start, CODE_SIZE, safepoints, sizeof(safepoints));
	if (layout->code_start)
		write_word(seed, code, layout->code_start, start - 1);
	write_u32(seed, code, layout->code_size, CODE_SIZE);
	write_u32(seed, code, layout->code_flags, layout->baseline_kind + tier);
	write_word(seed, code, layout->code_data, data);
	write_word(seed, code, layout->code_positions, positions);
	return start - 1 + 8;
}

static void add_isolate(struct seed *seed, uint64_t page, uint64_t script)
{
	const struct v8_layout *layout = seed->layout;
	uint64_t list = add_object(seed, TYPE_OF(V8_WEAK_ARRAY_LIST), 32);
	write_word(seed, list, 16, SMI(1));
	write_word(seed, list, 24, script | V8_WEAK_BIT);
	uint64_t isolate = allocate_memory(seed, 16),
		 heap = allocate_memory(seed, layout->heap_isolate + 8);
	write_word(seed, isolate, 8, list);
	write_word(seed, heap, layout->heap_isolate, isolate - 1);
	if (layout->has_page_metadata) {
		uint64_t metadata = allocate_memory(seed, layout->page_heap + 8);
		write_word(seed, page, 8, metadata - 1);
		page = metadata;
	}
	write_word(seed, page, layout->page_heap, heap - 1);
	seed->script_list_slot = list + 24;
}

/* Encode an offset delta of @bytes for a position table. */
static uint8_t encode_offset_delta(const struct seed *seed, uint8_t bytes)
{
	return bytes << seed->layout->position_flag_bits | 1;
}

/* outer() calls inner() at character 2, on line 2. Character 5 is on line 3. */
static void fill_seed(struct seed *seed)
{
	const struct v8_layout *layout = seed->layout;
	uint64_t roots = allocate_memory(seed, 8 * ROOT_COUNT),
		 script = add_object(seed, TYPE_OF(V8_SCRIPT), 96);
	uint64_t halves[] = { STRING(seed, "a\nb\r"), STRING(seed, "\nc\n") };
	write_word(seed, script, 8, add_sequence(seed, CONS_STRING, halves, sizeof(halves), 7));
	write_word(seed, script, 16, STRING(seed, "/a.js"));

	uint64_t bytecode =
		add_object(seed, TYPE_OF(V8_BYTECODE_ARRAY), layout->bytecode_start + 4);
	write_u32(seed, bytecode, 12, 4);
	write_bytes(seed, bytecode, layout->bytecode_start, "\t\0\t", 4);
	write_word(seed, bytecode, layout->bytecode_positions,
		   BYTES(seed, encode_offset_delta(seed, 1), 12, encode_offset_delta(seed, 2), 12));
	uint64_t outer = add_function(seed, "outer", script, bytecode, 0);
	uint64_t inner = add_function(seed, "inner", script, 0, 1);
	write_word(seed, script, 88, WORDS(seed, outer | V8_WEAK_BIT, inner | V8_WEAK_BIT));
	add_isolate(seed, roots, script);
	uint64_t closure = allocate_memory(seed, 48);
	write_word(seed, closure, layout->closure_shared, outer);

	/* The second translation repeats the first frame of the first. */
	uint64_t data[15] = { BYTES(seed, 14, 0, 2, 2, 1, 0, 0, 0, 0, 14, 9, 4, 4, 46, 1, 4, 2, 2,
				    0),
			      [2] = WORDS(seed, bytecode, bytecode), [13] = SMI(9) };
	data[layout->deopt_literals] = WORDS(seed, outer | V8_WEAK_BIT, inner | V8_WEAK_BIT);
	data[layout->deopt_shared] = outer;
	data[layout->deopt_inlinings] = BYTES(seed, 6, [8] = 1, [15] = 0);
	data[layout->deopt_inlinings + 1] = SMI(CODE_SIZE);
	uint64_t deopt =
		add_sequence(seed, TYPE_OF(V8_FIXED_ARRAY), data, sizeof(data), ARRAY_SIZE(data));
	uint64_t empty_table = add_sequence(seed, TYPE_OF(V8_BYTE_ARRAY), "", 0, 0);

	write_word(seed, roots, 8 * ROOT_SHARED, outer);
	write_word(seed, roots, 8 * ROOT_FUNCTION_ID, v8_make_function_id(script, 0, 0));
	write_word(seed, roots, 8 * ROOT_CLOSURE, closure);
	write_word(seed, roots, 8 * ROOT_BYTECODE, bytecode);
	write_word(seed, roots, 8 * ROOT_BASELINE,
		   add_code(seed, 0, bytecode, BYTES(seed, 4, 6, 6)));
	write_word(seed, roots, 8 * ROOT_MAGLEV, add_code(seed, 1, deopt, empty_table));
	/* Line 1 of outer() from offset 0, and line 2 from offset 12 or 4. */
	write_word(seed, roots, 8 * ROOT_MAGLEV_BODY,
		   add_code(seed, 1, deopt,
			    BYTES(seed, encode_offset_delta(seed, 1), 4,
				  encode_offset_delta(seed, 12), 8)));
	write_word(seed, roots, 8 * ROOT_MAGLEV_SLOW_PATH,
		   add_code(seed, 1, deopt,
			    BYTES(seed, encode_offset_delta(seed, 1), 4,
				  encode_offset_delta(seed, 4), 8)));
	write_word(
		seed, roots, 8 * ROOT_TURBOFAN,
		add_code(seed, 2, deopt,
			 BYTES(seed, encode_offset_delta(seed, 1), 0x98, 0x80, 0x80, 0x80, 0x10)));
	allocate_memory(seed, sizeof(struct v8_object));
}

static bool is_result_equal(const struct lookup_result *result, struct lookup_result expected)
{
	return strcmp(result->name, expected.name) == 0 && result->line == expected.line &&
	       strcmp(result->caller, expected.caller) == 0 &&
	       result->caller_line == expected.caller_line;
}

static void require_symbolized(const struct seed *seed, const struct lookup_result *results)
{
	struct lookup_result inlined = { "inner", "outer", 3, 2 },
			     without_line = { .name = "outer" };
	fuzz_require(is_result_equal(&results[ROOT_BYTECODE],
				     (struct lookup_result){ "outer", "", 3, 0 }));
	fuzz_require(is_result_equal(&results[ROOT_BASELINE],
				     (struct lookup_result){ "outer", "", 2, 0 }));
	fuzz_require(is_result_equal(&results[ROOT_TURBOFAN], inlined));
	struct lookup_result call = seed->layout->has_maglev_safepoints ? inlined : without_line;
	fuzz_require(is_result_equal(&results[ROOT_MAGLEV], call));
	fuzz_require(is_result_equal(&results[ROOT_MAGLEV_BODY],
				     (struct lookup_result){ "outer", "", 1, 0 }));
	fuzz_require(is_result_equal(&results[ROOT_MAGLEV_SLOW_PATH], call));
}

/*
 * Remove the script from the list, as the garbage collector does, but leave its objects readable.
 */
static void require_dead_script_unsymbolized(struct seed seed)
{
	struct lookup_result results[2][ROOT_COUNT] = {};
	write_word(&seed, seed.script_list_slot, 0, 1 | V8_WEAK_BIT);
	read_heap(seed.bytes, seed.size, results);
	for (size_t i = 0; i < ROOT_COUNT; i++)
		fuzz_require(!*results[0][i].name && !*results[1][i].name);
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	for (size_t i = 0; i < ARRAY_SIZE(versions); i++) {
		struct seed seed = { .layout = v8_layout_find(versions[i][0], versions[i][1]),
				     .bytes = { i } };
		fill_seed(&seed);
		struct lookup_result results[2][ROOT_COUNT] = {};
		read_heap(seed.bytes, seed.size, results);
		require_symbolized(&seed, results[0]);
		require_symbolized(&seed, results[1]);
		require_dead_script_unsymbolized(seed);
		add(seed.bytes, seed.size);
	}
}
