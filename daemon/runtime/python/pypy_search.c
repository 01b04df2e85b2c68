#include "daemon/runtime/python/pypy_search.h"

#include <stddef.h>

#include "daemon/runtime/python/pypy_shared.h"

#define REFERENCE_NAME "run_toplevel"
#define REFERENCE_FILE "<builtin>/app_main.py"

#define CHUNK_WORDS 16384
#define LOOKAHEAD 3 /* number of following words that a predicate may read */
/* Each candidate costs a system call. Real programs have a few thousand. */
#define CANDIDATES_MAX 200000
#define LIST_CHECK_COUNT 8

struct search {
	const struct pypy_library *library;
	struct pypy_types types;
	uint64_t name;
	size_t candidate_count, match_count;
	uint64_t match;
};

/* Inlined together with @predicate for speed, because .data has millions of words. */
static inline __attribute__((always_inline)) size_t
search_words(struct search *search, uint64_t start, uint64_t end,
	     bool (*predicate)(struct search *, const uint64_t *, uint64_t))
{
	static uint64_t words[CHUNK_WORDS + LOOKAHEAD];
	search->match_count = 0;
	for (start &= ~7ULL; start + sizeof(uint64_t) <= end;
	     start += CHUNK_WORDS * sizeof(uint64_t)) {
		size_t word_count = MIN((end - start) / sizeof(uint64_t), ARRAY_SIZE(words));
		memset(words + word_count, 0, sizeof(words) - word_count * sizeof(uint64_t));
		if (!process_read_memory(search->library->process, start, words,
					 word_count * sizeof(uint64_t)))
			return 0;
		for (size_t i = 0; i < MIN(word_count, CHUNK_WORDS); i++) {
			if (predicate(search, words + i, start + i * sizeof(uint64_t))) {
				search->match_count++;
				search->match = start + i * sizeof(uint64_t);
			}
		}
	}
	return search->candidate_count > CANDIDATES_MAX ? 0 : search->match_count;
}

static bool is_name_length(struct search *search, const uint64_t *words, uint64_t address)
{
	(void)search, (void)address;
	return words[0] == strlen(REFERENCE_NAME) &&
	       !memcmp(words + 1, REFERENCE_NAME, strlen(REFERENCE_NAME));
}

static bool is_name_of_code(struct search *search, const uint64_t *words, uint64_t address)
{
	struct process *process = search->library->process;
	struct pypy_code code;
	char file[sizeof(REFERENCE_FILE) + 1];
	if (words[0] != search->name || ++search->candidate_count > CANDIDATES_MAX ||
	    !process_read_memory(process, address - offsetof(struct pypy_code, name), &code,
				 sizeof(code)) ||
	    !code.id || code.id % 4 || code.id > UINT16_MAX || code.first_line > UINT16_MAX ||
	    !pypy_string_read(process, &search->types, code.file, file, sizeof(file)) ||
	    strcmp(file, REFERENCE_FILE) != 0)
		return false;
	search->types.code = code.header.type;
	return true;
}

size_t pypy_search_types(const struct pypy_library *library, struct pypy_types *types)
{
	struct search search = { .library = library };
	if (search_words(&search, library->data, library->bss, is_name_length) != 1)
		return search.match_count;
	search.name = search.match - offsetof(struct pypy_string, length);
	search.types.string = process_read_word(library->process, search.name);
	size_t match_count = search_words(&search, library->data, library->bss, is_name_of_code);
	*types = search.types;
	return match_count;
}

static bool may_be_on_heap(struct search *search, uint64_t word)
{
	const struct pypy_library *library = search->library;
	/*
	 * Exclude object headers: a type id and a few flags, one of which every static object has.
	 */
	return !(word & 7) && !(word >> 47) && (word < library->start || word >= library->end) &&
	       word >= 1 << 22 && !(word >> 32 && word >> 32 < 256) &&
	       ++search->candidate_count <= CANDIDATES_MAX;
}

static bool is_code_list(struct search *search, const uint64_t *words,
			 [[maybe_unused]] uint64_t address)
{
	struct process *process = search->library->process;
	struct {
		struct pypy_array head;
		uint64_t references[LIST_CHECK_COUNT];
	} array;
	if (!may_be_on_heap(search, words[0]) ||
	    !process_read_memory(process, words[0], &array, sizeof(array)) ||
	    array.head.length < LIST_CHECK_COUNT || array.head.length > UINT32_MAX)
		return false;

	/* The list starts with the built-in functions, which are never freed. */
	for (size_t i = 0; i < LIST_CHECK_COUNT; i++) {
		struct pypy_code code;
		uint64_t object =
			pypy_code_read(process, &search->types, array.references[i], &code);
		if (object < search->library->data || object >= search->library->bss)
			return false;
	}
	return true;
}

size_t pypy_search_code_list(const struct pypy_library *library, const struct pypy_types *types,
			     uint64_t *list)
{
	struct search search = { .library = library, .types = *types };
	size_t match_count = search_words(&search, library->data, library->bss, is_code_list);
	*list = search.match;
	return match_count;
}

/* The head node has no code address and no trace. Its first link points to a node with both. */
static bool is_code_map(struct search *search, const uint64_t *words,
			[[maybe_unused]] uint64_t address)
{
	struct process *process = search->library->process;
	uint64_t first = words[2];
	struct pypy_map_node node;
	if (words[0] || words[1] || !may_be_on_heap(search, first) ||
	    !process_read_memory(process, first, &node, offsetof(struct pypy_map_node, next)) ||
	    node.trace - first <= offsetof(struct pypy_map_node, next) ||
	    node.trace - first > sizeof(node))
		return false;
	struct mapping *mapping = process_find_mapping(process, node.address);
	return mapping && mapping_is_anonymous(process, mapping);
}

size_t pypy_search_code_map(const struct pypy_library *library, uint64_t *head)
{
	struct search search = { .library = library };
	size_t match_count = search_words(&search, library->bss, library->end, is_code_map);
	*head = search.match;
	return match_count;
}
