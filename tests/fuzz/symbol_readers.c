/* Fuzzes the project's own parsers in sysprofd-symbols, and the index built from their symbols. */
#include <sys/mman.h>

#include "libpp/symbols/names.h"
#include "libutil/file.h"
#include "pp/worker/line_program.h"
#include "pp/worker/readers.h"
#include "tests/fuzz/fuzz.h"

#define ADDRESS_SPACE_SIZE 512

static struct symbol_index *map_index_from_bytes(const void *data, size_t size)
{
	autoclose int fd = memfd_create("index", 0);
	struct symbol_index *index = NULL;
	fuzz_require(file_write(fd, data, size) == 0);
	symbol_index_map(fd, &index, NULL);
	return index;
}

static void encode_index(struct candidate_list *candidates, struct buffer *out)
{
	struct index_region region = { 0, UINT64_MAX, 0, REGION_CODE };
	struct build build = { .regions = { &region, 1, 1 } };
	cleanup(index_builder_free) struct index_builder builder = {};
	candidates_resolve_overlaps(candidates, &build, &builder);
	fuzz_require(symbol_index_encode(&builder, out) == 0);
}

/*
 * Each three input bytes define a symbol candidate. An address that a sized candidate covers must
 * resolve to the name of such a candidate.
 */
static void check_overlap_resolution(struct cursor input)
{
	static const char letters[] = "abcdefghijklmnopqrstuvwxyz";
	cleanup(candidates_free) struct candidate_list candidates = {};
	for (size_t i = 0; i < 26 && cursor_get_remaining(&input) >= 3; i++) {
		struct symbol_candidate candidate = { .name = letters + i,
						      .address = cursor_read_u8(&input) };
		candidate.size = cursor_read_u8(&input);
		candidate.kind = cursor_read_u8(&input) % 4;
		candidate.name_length = candidate.kind != CANDIDATE_UNWIND;
		candidates_add_symbol(&candidates, &candidate);
	}
	cleanup(buffer_free) struct buffer file = {};
	encode_index(&candidates, &file);
	cleanup(symbol_index_close_p) struct symbol_index *index =
		map_index_from_bytes(file.data, file.size);
	for (uint64_t address = 0; address < ADDRESS_SPACE_SIZE; address++) {
		struct index_symbol symbol = { .name = "" };
		symbol_index_find_function(index, address, &symbol);
		bool has_sized_candidate = false, has_match = false, has_sized_match = false;
		array_for_each(candidate, &candidates.entries) {
			if (address - candidate->address >= candidate->size)
				continue;
			has_sized_candidate |= candidate->kind == CANDIDATE_SIZED;
			has_match |= *symbol.name == *candidate->name;
			has_sized_match |= *symbol.name == *candidate->name &&
					   candidate->kind == CANDIDATE_SIZED;
		}
		fuzz_require(has_sized_candidate ? has_sized_match : has_match || !*symbol.name);
	}
}

static void check_span(const struct line_span *span, void *)
{
	fuzz_require(span->start < span->end);
}

static void check_readers(struct cursor input)
{
	cleanup(candidates_free) struct candidate_list candidates = {};
	read_go_table(&candidates, input, 0x1000);
	read_unwind_ranges(&candidates, input, 0x2000, 8);
	read_unwind_header(input, 0x2000, 4);
	line_program_run(input, check_span, NULL);
	cleanup(buffer_free) struct buffer file = {};
	encode_index(&candidates, &file);
	cleanup(symbol_index_close_p) struct symbol_index *index =
		map_index_from_bytes(file.data, file.size);
	fuzz_require(index && symbol_index_verify(index));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	check_overlap_resolution(cursor_create(data, size));
	check_readers(cursor_create(data, size));

	cleanup(symbol_index_close_p) struct symbol_index *index = map_index_from_bytes(data, size);
	struct index_symbol symbol;
	if (index && symbol_index_find_function(index, 20, &symbol))
		fuzz_require(strcmp(symbol.name, "work") == 0);

	autofree char *name = strndup(size ? (const char *)data : "", size);
	cleanup(buffer_free) struct buffer shortened = {};
	names_simplify_templates(name, &shortened);
	fuzz_require(shortened.size <= size);
	return 0;
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	/*
	 * A 32-bit Go 1.20 table: the header, one function entry, the end marker, a record and a
	 * name.
	 */
	static const uint32_t go[] = { 0xfffffff1, 0x04010000, 1, 0,  0x1000, 60, 0, 0,
				       0,	   40,	       0, 12, 32,     0,  0, 'f' };
	add(go, sizeof(go));
	static const char eh_frame[] = "\x10\0\0\0\0\0\0\0\1zR\0\1\x78\x10\1\x1b\0\0\0"
				       "\x10\0\0\0\x18\0\0\0\0\xf0\xff\xff\x20\0\0\0\0\0\0\0";
	add(eh_frame, sizeof(eh_frame));
	static const char lines[] =
		"\x26\0\0\0\4\0\x12\0\0\0\1\1\1\xfb\x0e\x0d\0\1\1\1\1\0\0\0\1\0\0\1"
		"\0\5\2\0\x10\0\0\1\x4b\2\4\0\1\1";
	add(lines, sizeof(lines));
	static const char name[] = "f(std::map<int, int, std::less<int>, std::allocator<int> >)";
	add(name, sizeof(name));

	cleanup(index_builder_free) struct index_builder builder = {};
	cleanup(buffer_free) struct buffer file = {};
	index_builder_add_function(&builder, 16, 16, "work", 4);
	index_builder_add_function(&builder, 32, 16, "rest", 4);
	symbol_index_encode(&builder, &file);
	add(file.data, file.size);
}
