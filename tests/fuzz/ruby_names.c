/* The input is the memory of a CRuby process, which is parsed once for each Ruby version. */
#include <sys/mman.h>

#include "daemon/runtime/ruby/names.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/mock_target.h"

/* The search for the symbol table ignores small values, so addresses must be large. */
#define BASE 0x100000
#define WORDS_MAX 400

static const char *const versions[] = { "3.1.0", "3.2.0", "3.3.0", "3.4.0", "4.0.0" };

/* A well-formed process image for each version, with one block in one method. */
static struct seed {
	struct ruby_build build;
	struct ruby_frame block, c_method;
	uint64_t class_name, path;
	size_t word_count;
	uint64_t words[WORDS_MAX];
} seeds[ARRAY_SIZE(versions)], *seed;

static uint64_t *get_word_pointer(uint64_t address)
{
	return seed->words + (address - BASE) / 8;
}

static uint64_t allocate_words(size_t word_count, const uint64_t *words, size_t initializer_count)
{
	uint64_t address = BASE + 8 * seed->word_count;
	seed->word_count += word_count;
	fuzz_require(seed->word_count <= WORDS_MAX);
	memcpy(get_word_pointer(address), words, 8 * initializer_count);
	return address;
}
#define ALLOCATE_WORDS(count, ...)                                                                 \
	allocate_words(count, (uint64_t[]){ __VA_ARGS__ },                                         \
		       ARRAY_SIZE(((uint64_t[]){ __VA_ARGS__ })))

static uint64_t make_string(const char *text)
{
	bool is_short = seed->build.config.has_length_in_flags;
	size_t length = strlen(text);
	uint64_t address =
		ALLOCATE_WORDS(6, RUBY_STRING | (is_short ? length << 14 : 0), 0, length);
	memcpy(get_word_pointer(address + (is_short ? 16 : 24)), text, length);
	return address;
}

static uint64_t make_array(uint64_t length, uint64_t items)
{
	return ALLOCATE_WORDS(5, RUBY_ARRAY, 0, length, length, items);
}

/* An operator's ID equals its serial number, so operator IDs serve as the IDs of these names. */
enum {
	ID_CLASS_PATH = '-',
	ID_ATTACHED = '.',
	ID_EACH = '/'
};

static uint64_t make_class(uint64_t flags, uint64_t id, uint64_t value)
{
	const struct ruby_config *config = &seed->build.config;
	if (config->class_layout == RUBY_CLASS_TABLE) {
		uint64_t entry = ALLOCATE_WORDS(3, 1, id, value);
		return ALLOCATE_WORDS(
			5, flags, 0, 0,
			ALLOCATE_WORDS(2, 0, ALLOCATE_WORDS(7, 0, 0, 0, 0, 0, 1, entry)));
	}
	if (config->class_layout == RUBY_CLASS_SHAPE)
		return ALLOCATE_WORDS(5, flags | (id == ID_ATTACHED ? 2ULL : 1ULL) << 32, 0, 0, 0,
				      ALLOCATE_WORDS(1, value));
	uint64_t address = ALLOCATE_WORDS(20, flags);
	*get_word_pointer(address +
			  (id == ID_ATTACHED ? config->attached_object : RUBY_CLASS_NAME)) = value;
	return address;
}

static void make_globals(void)
{
	/* Allocate only the entries from '+' to '<' of the symbol table's page. */
	uint64_t items = ALLOCATE_WORDS(2 * ('<' - '+' + 1), make_string("+")) - 16 * '+';
	*get_word_pointer(items + 16 * '<') = make_string("<");
	*get_word_pointer(items + 16 * ID_CLASS_PATH) = make_string("__classpath__");
	*get_word_pointer(items + 16 * ID_ATTACHED) = make_string("__attached__");
	*get_word_pointer(items + 16 * ID_EACH) = make_string("each");
	uint64_t table = make_array(1, ALLOCATE_WORDS(1, make_array(1024, items)));
	seed->build.data_start = ALLOCATE_WORDS(3, 5000, BASE, table);
	seed->build.data_end = seed->build.data_start + 24;

	uint64_t shapes =
		ALLOCATE_WORDS(12, 0, 0, 0, 0, 0, ID_CLASS_PATH, 1, 0, 0, ID_ATTACHED, 1, 0);
	seed->build.vm = ALLOCATE_WORDS(1, ALLOCATE_WORDS(1, shapes) - 376);
	uint64_t basic_object = make_class(RUBY_CLASS, ID_CLASS_PATH, make_string("BasicObject"));
	*get_word_pointer(basic_object + 8) = make_class(
		RUBY_CLASS | seed->build.config.singleton_flag, ID_ATTACHED, basic_object);
	seed->build.basic_object = ALLOCATE_WORDS(1, basic_object);
}

static void make_code(void)
{
	const struct ruby_version *version = seed->build.version;
	seed->class_name = make_string("Ledger");
	seed->path = make_string("ledger.rb");
	uint64_t owner = make_class(RUBY_MODULE, ID_CLASS_PATH, seed->class_name);
	uint64_t name = make_string("sum"), path = make_array(1, ALLOCATE_WORDS(1, seed->path));
	uint64_t body = ALLOCATE_WORDS(19, 64ULL << 32, 0, 0, 0, 0, 0, 0, 0, path, name,
				       make_string("block in sum"),
				       version->has_tagged_first_line ? 2 * 7 + 1 : 7);
	/* Lines 8 and 9 start at the positions 0 and 60. */
	uint64_t *table = get_word_pointer(body + version->config.line_table);
	table[0] = ALLOCATE_WORDS(3, 8, 9ULL << 32, 0);
	table[2] = 2;
	table[3] = ALLOCATE_WORDS(16, 1, 0, 0, 0, 0, 0, 1, 0, 1 << (60 - 54));

	uint64_t method_body = ALLOCATE_WORDS(1, name) - offsetof(struct ruby_body, label);
	uint64_t definition =
		ALLOCATE_WORDS(6, 0, ALLOCATE_WORDS(3, RUBY_SEQUENCE, 0, method_body), 0, 0, 0, 77);
	seed->block.body = body;
	seed->block.method = ALLOCATE_WORDS(5, RUBY_METHOD_ENTRY, 0, definition, 0, owner);
	definition = ALLOCATE_WORDS(6, 1, 0x1234, 0, 0, ID_EACH, 78);
	seed->c_method.method = ALLOCATE_WORDS(5, RUBY_METHOD_ENTRY, 0, definition, 0, owner);
}

static struct process *load_process_memory(const void *data, size_t size)
{
	static struct mock_target target;
	static struct process process;
	if (!process.table) {
		mock_target_init(&target, NULL);
		process = mock_target_make_process(&target, memfd_create("memory", 0));
	}
	fuzz_require(ftruncate(process.memory_fd, BASE) == 0);
	fuzz_require(pwrite(process.memory_fd, data, size, BASE) == (ssize_t)size);
	return &process;
}

static void replace_first_letter(struct process *process, uint64_t text)
{
	off_t letter = text + (seed->build.config.has_length_in_flags ? 16 : 24);
	fuzz_require(pwrite(process->memory_fd, "X", 1, letter) == 1);
}

/*
 * A class that reuses the sampled class's addresses with another name must have a different hash.
 */
static void check_replaced_class_name(const struct ruby_names *names)
{
	struct ruby_string text;
	fuzz_require(
		ruby_find_string(names->process, &names->build.config, seed->class_name, &text));
	char name[sizeof("Ledger")];
	for (unsigned int i = 0; i < 20000; i++) {
		snprintf(name, sizeof(name), "%c%05u", 'A' + (int)(seed - seeds), i);
		fuzz_require(pwrite(names->process->memory_fd, name, sizeof(name), text.bytes) > 0);
		fuzz_require(ruby_hash_name(names->process, &names->build.config, seed->class_name,
					    false) != seed->block.class_hash);
	}
	fuzz_require(pwrite(names->process->memory_fd, "Ledger", sizeof(name), text.bytes) > 0);
}

/* Simulate a method that is unreachable but not yet swept, and whose strings have been reused. */
static void check_replaced_strings(const struct ruby_names *names)
{
	struct ruby_function function;
	replace_first_letter(names->process, seed->class_name);
	fuzz_require(ruby_names_read_function(names, &seed->block, &function));
	fuzz_require(strcmp(function.name, "block in sum") == 0);
	replace_first_letter(names->process, seed->path);
	fuzz_require(!ruby_names_read_function(names, &seed->block, &function));
}

/*
 * A forked child's frame may be symbolized from another process only if every byte that determines
 * its name is equal.
 */
static void check_digests(const struct ruby_names *original_names)
{
	static const struct sample empty_sample;
	struct ruby_names names = *original_names;
	names.sample = &empty_sample;
	struct ruby_frame frames[] = { seed->block, seed->c_method };
	for (size_t i = 0; i < ARRAY_SIZE(frames); i++) {
		struct ruby_function expected, actual;
		frames[i].digest = ruby_names_compute_digest(&names, &frames[i]);
		fuzz_require(ruby_names_read_function(&names, &frames[i], &expected));
		uint32_t expected_line = ruby_names_read_line(&names, &frames[i]);
		for (size_t offset = 0; offset < 8 * seed->word_count; offset++) {
			uint8_t byte = ((uint8_t *)seed->words)[offset], changed = byte ^ 2;
			int fd = names.process->memory_fd;
			fuzz_require(pwrite(fd, &changed, 1, BASE + offset) == 1);
			if (ruby_names_read_function(&names, &frames[i], &actual)) {
				fuzz_require(strcmp(actual.name, expected.name) == 0 ||
					     strcmp(actual.name, "block in sum") == 0);
				fuzz_require(strcmp(actual.path, expected.path) == 0);
				fuzz_require(ruby_names_read_line(&names, &frames[i]) ==
					     expected_line);
			}
			fuzz_require(pwrite(fd, &byte, 1, BASE + offset) == 1);
		}
	}
}

static void make_seeds(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(seeds) && !seeds[i].word_count; i++) {
		seed = &seeds[i];
		seed->build.version = ruby_version_find(versions[i]);
		seed->build.config = seed->build.version->config;
		make_globals();
		make_code();

		struct ruby_names names = { .process = load_process_memory(seed->words,
									   8 * seed->word_count),
					    .build = seed->build };
		ruby_compute_fingerprint(names.process, &seed->build.config, &seed->block, 0);
		ruby_compute_fingerprint(names.process, &seed->build.config, &seed->c_method, 0);
		ruby_add_path_hash(&seed->block, ruby_hash_name(names.process, &seed->build.config,
								seed->path, false));
		seed->block.class_hash = seed->c_method.class_hash =
			ruby_hash_name(names.process, &seed->build.config, seed->class_name, false);
		struct ruby_function function;
		fuzz_require(ruby_names_verify_layout(&names));
		fuzz_require(ruby_names_read_function(&names, &seed->block, &function));
		fuzz_require(strcmp(function.name, "block in Ledger#sum") == 0);
		fuzz_require(strcmp(function.path, "ledger.rb") == 0 && function.first_line == 7);
		check_replaced_class_name(&names);
		fuzz_require(ruby_names_read_function(&names, &seed->c_method, &function));
		fuzz_require(strcmp(function.name, "Ledger#each") == 0);
		fuzz_require(function.c_function == 0x1234);
		seed->block.position = 60;
		fuzz_require(ruby_names_read_line(&names, &seed->block) == 8);
		seed->block.position = 61;
		fuzz_require(ruby_names_read_line(&names, &seed->block) == 9);
		check_digests(&names);
		check_replaced_strings(&names);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	make_seeds();
	struct process *process = load_process_memory(data, size);
	for (seed = seeds; seed < seeds + ARRAY_SIZE(seeds); seed++) {
		struct ruby_names names = { .process = process, .build = seed->build };
		if (!ruby_names_verify_layout(&names))
			continue;

		/*
		 * A frame captured before the memory changed must resolve to its original name, or
		 * fail.
		 */
		struct ruby_function function;
		if (ruby_names_read_function(&names, &seed->block, &function)) {
			fuzz_require(strncmp(function.name, "block in ", 9) == 0);
			fuzz_require(strcmp(function.name + strlen(function.name) - 3, "sum") == 0);
			fuzz_require(function.first_line == 7);
		}
		struct ruby_frame frames[] = { seed->block, seed->c_method };
		for (size_t i = 0; i < ARRAY_SIZE(frames); i++) {
			ruby_compute_fingerprint(process, &seed->build.config, &frames[i], 0);
			if (frames[i].body)
				ruby_add_path_hash(&frames[i],
						   ruby_hash_name(process, &seed->build.config,
								  seed->path, false));
			if (ruby_names_read_function(&names, &frames[i], &function))
				fuzz_require(strlen(function.name) - 1 < RUBY_NAME_SIZE - 1);
			frames[i].position = size % 128;
			fuzz_require(ruby_names_read_line(&names, &frames[i]) <= INT32_MAX);
		}
	}
	return 0;
}

void fuzz_generate_seeds(void (*add)(const void *data, size_t size))
{
	make_seeds();
	for (size_t i = 0; i < ARRAY_SIZE(seeds); i++)
		add(seeds[i].words, 8 * seeds[i].word_count);
}
