/* Fuzzes the symbol worker's jump responses, and the tail-call search in the resulting graph. */
#include <sys/mman.h>

#include "libpp/symbols/tail_calls.c" // NOLINT(bugprone-suspicious-include)
#include "libutil/file.h"
#include "tests/fuzz/fuzz.h"

/* Function N starts at the address FUNCTION_SIZE * N. */
#define FUNCTION_SIZE 16
#define FUNCTION_COUNT 8

static struct symbol_index *make_index(void)
{
	cleanup(index_builder_free) struct index_builder builder = {};
	for (uint64_t i = 1; i < FUNCTION_COUNT; i++)
		index_builder_add_function(&builder, FUNCTION_SIZE * i, FUNCTION_SIZE, "f", 1);
	cleanup(buffer_free) struct buffer file = {};
	autoclose int fd = memfd_create("index", 0);
	struct symbol_index *index = NULL;
	fuzz_require(symbol_index_encode(&builder, &file) == 0 &&
		     file_write(fd, file.data, file.size) == 0 &&
		     symbol_index_map(fd, &index, NULL) == 0);
	return index;
}

/* A call of function 1, which jumps to 2 or 3. Both jump to 4, which jumps to 5. */
static const uint8_t diamond[] = { 1, 0,  16, 16, 2, 1, 17, 32, 1,  18, 48, 32, 1,
				   1, 33, 64, 48, 1, 1, 49, 64, 64, 1,	1,  65, 80 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct symtab symtab = { .build.info.kind = IMAGE_ELF, .index = make_index() };
	struct worker_response response = { JUMPS_CALL | 1, .record = cursor_create(data, size) };
	fuzz_require(parse_jumps(&response, &symtab) == 0);

	static struct search search;
	for (uint64_t target = FUNCTION_SIZE; target < FUNCTION_SIZE * FUNCTION_COUNT;
	     target += FUNCTION_SIZE) {
		struct call_edge edge = { .caller = { &symtab, 1 }, .callee = { &symtab, target } };
		resolve_edge(&search, &edge);
		for (size_t i = 0; i < edge.tail_call_count; i++)
			fuzz_require(edge.tail_calls[i].location.offset != target);
		if (target == 5 * FUNCTION_SIZE && size == sizeof(diamond) &&
		    memcmp(data, diamond, size) == 0)
			fuzz_require(edge.tail_call_count == 2 &&
				     edge.tail_calls[0].location.offset == 16 &&
				     !edge.tail_calls[0].is_at_jump &&
				     edge.tail_calls[1].location.offset == 65);
	}
	array_for_each(memory, &symtab.owned_allocations)
		free(*memory);
	array_free(&symtab.owned_allocations);
	map_free(&symtab.jumps);
	symbol_index_close(symtab.index);
	return 0;
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	/* A stub whose import is the key of function 0, which has no jumps. */
	static const uint8_t false_import[] = { 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x40, 0, 0 };
	add(diamond, sizeof(diamond));
	add(false_import, sizeof(false_import));
}
