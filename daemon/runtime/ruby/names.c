/* The process keeps running while it is read, so the type is checked after every dereference. */
#include "daemon/runtime/ruby/names.h"

#include "libutil/cleanup.h"

#define DATA_SIZE_MAX (1 << 20)
#define SYMBOL_CANDIDATES_MAX 256
#define CLASS_VARIABLES_MAX 256
#define VM_SHAPES_OFFSET 376

#define DEFINITION_TYPE_MASK 15
#define DEFINITION_RUBY 0
#define DEFINITION_C 1

/* Also fails if the string exceeds @size or contains a NUL, as a prefix would be a wrong name. */
static bool read_string(const struct ruby_names *names, uint64_t address, char *text, size_t size)
{
	struct ruby_string string;
	if (!ruby_find_string(names->process, &names->build.config, address, &string) ||
	    string.length >= size ||
	    !ruby_read_memory(names->process, string.bytes, text, string.length))
		return false;
	text[string.length] = 0;
	return strlen(text) == string.length;
}

static bool read_id_name(const struct ruby_names *names, uint64_t id, char *text, size_t size)
{
	const struct ruby_config *config = &names->build.config;
	return read_string(names, ruby_find_id_name(names->process, config, config->symbols, id),
			   text, size);
}

static bool id_has_name(const struct ruby_names *names, uint64_t id, const char *expected)
{
	char name[32];
	return read_id_name(names, id, name, sizeof(name)) && strcmp(name, expected) == 0;
}

static uint64_t find_table_variable(const struct ruby_names *names, uint64_t class,
				    const char *name)
{
	struct process *process = names->process;
	uint64_t extension = process_read_word(process, class + RUBY_CLASS_EXTENSION);
	struct ruby_table table;
	if (!process_read_memory(
		    process, process_read_word(process, extension + 8) + RUBY_TABLE_ENTRIES_OFFSET,
		    &table, sizeof(table)))
		return 0;
	for (uint64_t i = 0; i < MIN(table.end - table.start, CLASS_VARIABLES_MAX); i++) {
		struct ruby_table_entry entry;
		if (!process_read_memory(process, table.entries + sizeof(entry) * (table.start + i),
					 &entry, sizeof(entry)))
			break;
		if (entry.hash != UINT64_MAX && id_has_name(names, entry.key, name))
			return entry.value;
	}
	return 0;
}

static uint64_t find_shape_variable(const struct ruby_names *names, uint64_t class,
				    const char *name)
{
	struct process *process = names->process;
	uint64_t vm = process_read_word(process, names->build.vm);
	uint64_t shapes = process_read_word(process, vm + VM_SHAPES_OFFSET);
	struct {
		uint64_t edges, id;
		uint32_t variable_count, capacity, type, parent;
	} shape = { .parent = process_read_word(process, class) >> 32 };
	for (unsigned int i = 0; i < CLASS_VARIABLES_MAX; i++) {
		if (!process_read_memory(process, shapes + shape.parent * sizeof(shape), &shape,
					 sizeof(shape)) ||
		    !shape.variable_count)
			break;
		if (id_has_name(names, shape.id, name))
			return process_read_word(
				process, process_read_word(process, class + RUBY_CLASS_VARIABLES) +
						 8ULL * (shape.variable_count - 1));
	}
	return 0;
}

/* Read a class attribute: the hidden variable @name or the field at @offset, by Ruby version. */
static uint64_t read_class_field(const struct ruby_names *names, uint64_t class, const char *name,
				 unsigned int offset)
{
	switch (names->build.config.class_layout) {
	case RUBY_CLASS_TABLE:
		return find_table_variable(names, class, name);
	case RUBY_CLASS_SHAPE:
		return find_shape_variable(names, class, name);
	default:
		return process_read_word(names->process, class + offset);
	}
}

enum class_kind {
	NO_CLASS,
	REGULAR_CLASS,
	SINGLETON_CLASS
};

static enum class_kind get_class_kind(const struct ruby_names *names, uint64_t class)
{
	uint64_t flags = class & 7 ? 0 : process_read_word(names->process, class);
	if ((flags & RUBY_TYPE_MASK) == RUBY_CLASS)
		return flags & names->build.config.singleton_flag ? SINGLETON_CLASS : REGULAR_CLASS;
	return (flags & RUBY_TYPE_MASK) == RUBY_MODULE ? REGULAR_CLASS : NO_CLASS;
}

/* Return the address of the class name that qualifies the methods of @owner, or 0 if none. */
static uint64_t find_class_name(const struct ruby_names *names, uint64_t owner, bool *singleton)
{
	enum class_kind kind = get_class_kind(names, owner);
	*singleton = kind == SINGLETON_CLASS;
	if (*singleton) {
		owner = read_class_field(names, owner, "__attached__",
					 names->build.config.attached_object);
		kind = get_class_kind(names, owner);
	}
	return kind == REGULAR_CLASS
		       ? read_class_field(names, owner, "__classpath__", RUBY_CLASS_NAME)
		       : 0;
}

/*
 * Write "Class#" or "Class." to @text, or "" for an anonymous class or the singleton class of any
 * other object. Returns the hash of the name, computed after reading it, or 0 if there is no name.
 */
static uint32_t read_method_prefix(const struct ruby_names *names, uint64_t owner, char *text,
				   size_t size)
{
	const struct ruby_config *config = &names->build.config;
	bool singleton;
	uint64_t name = find_class_name(names, owner, &singleton);
	/* A class inside an anonymous module has a temporary name, "#<Module:0x...>::Name". */
	if (!read_string(names, name, text, size - 1) || !text[0] || text[0] == '#') {
		text[0] = 0;
		return 0;
	}
	memcpy(text + strlen(text), singleton ? "." : "#", 2);
	return ruby_hash_name(names->process, config, name, singleton);
}

/*
 * No build exports ruby_global_symbols, so search .data for its pattern: a count, followed two
 * words later by the table pointer.
 */
static uint64_t find_symbol_table(struct ruby_names *names)
{
	uint64_t start = (names->build.data_start + 7) & ~7ULL;
	size_t word_count = MIN(names->build.data_end - start, DATA_SIZE_MAX) / 8;
	autofree uint64_t *words = malloc(word_count * 8 + 1);
	if (!words || !process_read_memory(names->process, start, words, word_count * 8))
		return 0;

	uint64_t address = 0;
	unsigned int match_count = 0, candidate_count = 0;
	for (size_t i = 2; i < word_count; i++) {
		if (words[i - 2] < RUBY_IDS_PER_PAGE || words[i - 2] >> 28 || !words[i - 1] ||
		    words[i] < UINT16_MAX || (words[i - 1] | words[i]) & 7)
			continue;
		if (++candidate_count > SYMBOL_CANDIDATES_MAX)
			return 0;
		names->build.config.symbols = start + 8 * i;
		if (id_has_name(names, '+', "+") && id_has_name(names, '<', "<")) {
			address = names->build.config.symbols;
			match_count++;
		}
	}
	return match_count == 1 ? address : 0;
}

bool ruby_names_verify_layout(struct ruby_names *names)
{
	struct ruby_config *config = &names->build.config;
	config->symbols = find_symbol_table(names);
	config->image_start = names->build.image_start;
	if (!config->symbols)
		return false;
	uint64_t class = process_read_word(names->process, names->build.basic_object);
	char instance_prefix[32], singleton_prefix[32];
	read_method_prefix(names, class, instance_prefix, sizeof(instance_prefix));
	read_method_prefix(names, process_read_word(names->process, class + 8), singleton_prefix,
			   sizeof(singleton_prefix));
	return strcmp(instance_prefix, "BasicObject#") == 0 &&
	       strcmp(singleton_prefix, "BasicObject.") == 0;
}

static bool read_method_entry(const struct ruby_names *names, uint64_t address,
			      struct ruby_method *method)
{
	if (!address)
		return false;
	return (names->sample &&
		sample_read_memory(names->sample, address, method, sizeof(*method))) ||
	       process_read_memory(names->process, address, method, sizeof(*method));
}

uint64_t ruby_names_compute_digest(const struct ruby_names *names, const struct ruby_frame *frame)
{
	const struct ruby_config *config = &names->build.config;
	struct ruby_method method = {};
	if (frame->method && !read_method_entry(names, frame->method, &method))
		return 0;
	uint64_t digest = frame->body
				  ? ruby_digest_body(names->process, config, frame->body)
				  : ruby_digest_c_method(names->process, config, method.definition);
	bool singleton = false;
	uint64_t class_name =
		digest && method.owner ? find_class_name(names, method.owner, &singleton) : 0;
	return ruby_digest_frame(names->process, config, digest, class_name, singleton);
}

static bool is_frame_unchanged(const struct ruby_names *names, const struct ruby_frame *frame)
{
	if (names->sample)
		return frame->digest && ruby_names_compute_digest(names, frame) == frame->digest;
	struct ruby_frame current = *frame;
	ruby_compute_fingerprint(names->process, &names->build.config, &current, 0);
	if (!current.fingerprint)
		return false;
	if (current.body) {
		uint64_t path = process_read_word(names->process,
						  current.body + offsetof(struct ruby_body, path));
		ruby_add_path_hash(&current, ruby_hash_name(names->process, &names->build.config,
							    path, false));
	}
	return current.fingerprint == frame->fingerprint;
}

static bool read_method(const struct ruby_names *names, uint64_t address, uint64_t *owner,
			struct ruby_definition *definition)
{
	struct ruby_method method;
	if (!read_method_entry(names, address, &method))
		return false;
	*owner = method.owner;
	return process_read_memory(names->process, method.definition, definition,
				   sizeof(*definition));
}

/* Whether @definition is that of a Ruby method called @name. */
static bool is_definition_of(const struct ruby_names *names,
			     const struct ruby_definition *definition, const char *name)
{
	uint64_t body = process_read_word(names->process, definition->code + 16);
	uint64_t label =
		process_read_word(names->process, body + offsetof(struct ruby_body, label));
	char text[RUBY_NAME_SIZE];
	return (definition->type & DEFINITION_TYPE_MASK) == DEFINITION_RUBY &&
	       read_string(names, label, text, sizeof(text)) && strcmp(text, name) == 0;
}

/* Insert the class name of @owner into @name at @offset, if its hash matches that in @frame. */
static void insert_class_name(const struct ruby_names *names, const struct ruby_frame *frame,
			      uint64_t owner, char *name, size_t offset)
{
	char prefix[RUBY_NAME_SIZE];
	if (read_method_prefix(names, owner, prefix, sizeof(prefix)) != frame->class_hash)
		return;
	size_t length = strlen(name), prefix_length = strlen(prefix);
	if (length + prefix_length >= RUBY_NAME_SIZE)
		return;
	memmove(name + offset + prefix_length, name + offset, length - offset + 1);
	/* NOLINTNEXTLINE(bugprone-not-null-terminated-result): @name is already terminated */
	memcpy(name + offset, prefix, prefix_length);
}

static bool read_c_method_info(const struct ruby_names *names, const struct ruby_frame *frame,
			       struct ruby_function *function)
{
	uint64_t owner;
	struct ruby_definition definition;
	if (!read_method(names, frame->method, &owner, &definition) ||
	    !read_id_name(names, definition.original_id, function->name, sizeof(function->name)))
		return false;
	if ((definition.type & DEFINITION_TYPE_MASK) == DEFINITION_C)
		function->c_function = definition.code;
	insert_class_name(names, frame, owner, function->name, 0);
	return true;
}

static bool read_body_info(const struct ruby_names *names, const struct ruby_frame *frame,
			   struct ruby_function *function)
{
	struct ruby_body body;
	if (!process_read_memory(names->process, frame->body, &body, sizeof(body)) ||
	    !read_string(names, body.label, function->name, sizeof(function->name)) ||
	    !read_string(names, body.path, function->path, sizeof(function->path)))
		return false;
	int32_t line = body.first_line >> names->build.version->has_tagged_first_line;
	function->first_line = MAX(line, 0);

	/* A label such as "block (2 levels) in name" ends with the enclosing method's label. */
	uint64_t owner;
	struct ruby_definition definition;
	char base[RUBY_NAME_SIZE];
	if (!read_method(names, frame->method, &owner, &definition) ||
	    !read_string(names, body.base_label, base, sizeof(base)))
		return true;
	size_t length = strlen(function->name), start = length - strlen(base);
	if (start < length && (!start || function->name[start - 1] == ' ') &&
	    strcmp(function->name + start, base) == 0 && is_definition_of(names, &definition, base))
		insert_class_name(names, frame, owner, function->name, start);
	return true;
}

bool ruby_names_read_function(const struct ruby_names *names, const struct ruby_frame *frame,
			      struct ruby_function *function)
{
	function->path[0] = 0;
	function->first_line = 0;
	function->c_function = 0;
	/*
	 * Check before reading to avoid stale pointers, and afterwards to detect concurrent
	 * changes.
	 */
	return is_frame_unchanged(names, frame) &&
	       (frame->body ? read_body_info : read_c_method_info)(names, frame, function) &&
	       function->name[0] && is_frame_unchanged(names, frame);
}

/*
 * Return the number of line table entries that start at or before @position. The index is a bitmap
 * of start positions with cumulative counts: 7 bits each for the first 54 positions, then blocks of
 * 512 positions.
 */
static uint32_t get_line_rank(struct process *process, uint64_t index, uint32_t position)
{
	if (position < RUBY_INDEX_IMMEDIATE_POSITIONS)
		return process_read_word(process, index + position / 9 * 8ULL) >> position % 9 * 7 &
		       127;
	position -= RUBY_INDEX_IMMEDIATE_POSITIONS;
	struct {
		uint32_t rank;
		uint64_t counts, bits[8];
	} block;
	if (!process_read_memory(process, index + 48 + position / 512 * sizeof(block), &block,
				 sizeof(block)))
		return 0;
	unsigned int word = position % 512 / 64;
	return block.rank + (word ? block.counts >> (word - 1) * 9 & 511 : 0) +
	       __builtin_popcountll(block.bits[word] << (63 - position % 64));
}

uint32_t ruby_names_read_line(const struct ruby_names *names, const struct ruby_frame *frame)
{
	struct ruby_line_table table;
	if (!frame->body || frame->position == RUBY_NO_POSITION ||
	    !process_read_memory(names->process, frame->body + names->build.config.line_table,
				 &table, sizeof(table)))
		return 0;
	/* The PC is already past the start of the current instruction, unless none has started. */
	uint32_t position = frame->position - !!frame->position;
	uint32_t rank =
		table.entry_count == 1 ? 1 : get_line_rank(names->process, table.index, position);
	int32_t line;
	if (!rank || rank > table.entry_count ||
	    !process_read_memory(names->process, table.entries + RUBY_LINE_ENTRY_SIZE * (rank - 1),
				 &line, sizeof(line)))
		return 0;
	return line > 0 && is_frame_unchanged(names, frame) ? line : 0;
}
