/* Compares single-symbol lookup with a full enumeration through libelf. */
#include <fcntl.h>

#include "libutil/cleanup.h"
#include "libutil/elf_file.h"
#include "tests/unit/test.h"

struct symbol_query {
	const char *name;
	GElf_Sym symbol;
};

static bool match_symbol(const char *name, const GElf_Sym *symbol, void *context)
{
	struct symbol_query *query = context;
	query->symbol = *symbol;
	return strcmp(name, query->name) == 0;
}

struct comparison_state {
	struct elf_file file;
	size_t visited_count, compared_count, stride;
};

static void compare_lookup(struct comparison_state *state, const char *name)
{
	struct symbol_query expected = { .name = name };
	GElf_Sym actual;
	bool is_defined = elf_file_visit_symbols(&state->file, true, match_symbol, &expected);
	assert_int_equal(elf_file_find_symbol(&state->file, name, true, &actual), is_defined);
	if (is_defined)
		assert_memory_equal(&actual, &expected.symbol, sizeof(actual));
	state->compared_count++;
}

static bool compare_sampled_symbol(const char *name, [[maybe_unused]] const GElf_Sym *symbol,
				   void *context)
{
	struct comparison_state *state = context;
	if (strlen(name) < 8 || state->visited_count++ % state->stride)
		return false;
	compare_lookup(state, name);
	compare_lookup(state, name + 1);
	return false;
}

static void check_file(const char *path, size_t stride)
{
	autoclose int fd = open(path, O_RDONLY);
	struct comparison_state state = { .stride = stride };
	assert_int_equal(elf_file_open(&state.file, fd), 0);
	elf_file_visit_symbols(&state.file, true, compare_sampled_symbol, &state);
	compare_lookup(&state, "elf_begin"); /* An undefined symbol. */
	assert_true(state.compared_count > 50);
	elf_file_close(&state.file);
}

static void test_symbol_lookup_matches_enumeration(void **)
{
	check_file("/proc/self/exe", 1);
	check_file("/usr/lib32/libc.so.6", 13);
	/* The symbol tables of this file require several reads. */
	check_file("/usr/lib/x86_64-linux-gnu/libstdc++.so.6", 29);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		test_symbol_lookup_matches_enumeration) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
