/* The input is process memory: PyPy's .data and .bss, followed by its heap. */
#include <stddef.h>

#include "daemon/runtime/python/pypy_search.h"
#include "daemon/runtime/python/pypy_shared.h"
#include "tests/fuzz/python_memory.h"

#define CODE_ID 20
#define TRACES_ADDRESS 0x7f0000000000

struct text {
	struct pypy_string head;
	char characters[24];
};

struct memory {
	struct text name, file;
	struct pypy_code code;
	uint64_t reference[2], list, unused_word;
	struct pypy_map_node head;
	struct pypy_array array;
	uint64_t references[8];
	struct pypy_map_node node;
};

#define ADDRESS(member) (MEMORY_BASE + offsetof(struct memory, member))

static const struct pypy_library library = { &process, MEMORY_BASE, MEMORY_BASE, ADDRESS(head),
					     ADDRESS(array) };

static uint64_t find_and_resolve_code(uint32_t id)
{
	struct pypy_code_cache codes = { .process = &process };
	if (pypy_search_types(&library, &codes.types) != 1 ||
	    pypy_search_code_list(&library, &codes.types, &codes.code_list) != 1)
		return 0;
	fuzz_require(codes.code_list >= library.data && codes.code_list < library.bss);
	target.scheduler.now_ns++;
	uint64_t frame = pypy_code_cache_get_frame(&codes, id, false);
	pypy_code_cache_free(&codes);
	return frame;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct mapping traces = { .start = TRACES_ADDRESS,
					 .end = TRACES_ADDRESS + 4096,
					 .is_resolved = true };
	process.mappings.items = &traces;
	process.mappings.count = 1;
	set_process_memory(data, size);

	uint64_t head, frame = find_and_resolve_code(CODE_ID);
	fuzz_require(frame == (last_entry[0] ? ENTRY_FRAME : 0));
	if (pypy_search_code_map(&library, &head) == 1)
		fuzz_require(head >= library.bss && head < library.end);
	return 0;
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	struct memory memory = {
		.name = { { .header.type = 0x48, .length = 12 }, "run_toplevel" },
		.file = { { .header.type = 0x48, .length = 21 }, "<builtin>/app_main.py" },
		.code = { .header.type = 0x21098,
			  .name = ADDRESS(name),
			  .id = CODE_ID,
			  .file = ADDRESS(file),
			  .first_line = 131 },
		.reference[1] = ADDRESS(code),
		.list = ADDRESS(array),
		.head.next[0] = ADDRESS(node),
		.array.length = ARRAY_SIZE(memory.references),
		.node = { TRACES_ADDRESS, ADDRESS(node.next[1]), {} },
	};
	for (size_t i = 0; i < ARRAY_SIZE(memory.references); i++)
		memory.references[i] = ADDRESS(reference);
	add(&memory, sizeof(memory));

	uint64_t head;
	set_process_memory(&memory, sizeof(memory));
	fuzz_require(pypy_search_code_map(&library, &head) == 1 && head == ADDRESS(head));
	fuzz_require(!find_and_resolve_code(CODE_ID + 4));
	fuzz_require(find_and_resolve_code(CODE_ID) == ENTRY_FRAME);
	fuzz_require(!strcmp(last_entry, "run_toplevel <builtin>/app_main.py:131"));

	/* An ambiguous search, with two matches, must fail. */
	memory.unused_word = memory.list;
	set_process_memory(&memory, sizeof(memory));
	fuzz_require(!find_and_resolve_code(CODE_ID));
}
