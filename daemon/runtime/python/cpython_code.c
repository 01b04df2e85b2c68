#include "daemon/runtime/python/cpython_code.h"

#include "daemon/runtime/python/cpython_lines.h"
#include "daemon/runtime/python/symbols.h"
#include "daemon/runtime/reader.h"
#include "daemon/runtime/utf8.h"
#include "libutil/cleanup.h"

#define CACHE_SIZE_MAX (8 << 20)
#define ATTRIBUTE_SIZE_MAX                                                                         \
	(1 << 20) /* a function with a larger line table gets no line numbers                      \
		   */
#define TYPE_NAME_OFFSET 24

struct cached_code {
	uint64_t frame; /* valid only in segment @segment_generation */
	uint32_t segment_generation, first_line, run_count;
	bool is_internal;
	const char *name, *file; /* point to strings stored after @runs */
	struct cpython_run runs[];
};

/*
 * Code objects, keyed by uid and fingerprint. All processes share the cache, because forked workers
 * run the same code objects. It outlives the processes, because the BPF program sends each code
 * object only once.
 */
static struct {
	struct map codes;
	size_t bytes;
} cache;

struct attribute_data {
	struct buffer contents;
	unsigned int character_size;
	bool is_too_long;
};

struct code_attributes {
	uint32_t first_line;
	struct attribute_data attributes[CPYTHON_ATTRIBUTE_COUNT];
};

static void code_attributes_free(struct code_attributes *data)
{
	for (size_t i = 0; i < CPYTHON_ATTRIBUTE_COUNT; i++)
		buffer_free(&data->attributes[i].contents);
}

void cpython_code_clear_cache(void)
{
	map_free_pointers(&cache.codes);
	cache.bytes = 0;
}

static bool read_memory(const struct cpython_reader *reader, const struct sample *sample,
			uint64_t address, void *data, size_t size)
{
	return sample_read_memory(sample, address, data, size) ||
	       process_read_memory(reader->process, address, data, size);
}

static uint64_t get_field(const uint8_t *header, unsigned int offset, size_t size)
{
	struct cursor cursor = cursor_create(header, CPYTHON_CODE_HEADER_SIZE);
	cursor_read_bytes(&cursor, offset);
	return cursor_read_unsigned(&cursor, size);
}

static bool is_code_type(struct cpython_reader *reader, uint64_t type)
{
	if (type == reader->code_type)
		return true;
	/*
	 * A program that embeds Python may have a copy relocation of the type, which takes
	 * precedence.
	 */
	char name[sizeof("code")];
	if (!process_read_memory(reader->process,
				 process_read_word(reader->process, type + TYPE_NAME_OFFSET), name,
				 sizeof(name)) ||
	    memcmp(name, "code", sizeof(name)) != 0)
		return false;
	reader->code_type = type;
	return true;
}

/* Read @attribute from address @object. Returns its hash, or 0 if it cannot be read. */
static uint64_t read_attribute(const struct cpython_reader *reader, const struct sample *sample,
			       uint64_t object, enum cpython_attribute kind,
			       struct attribute_data *attribute)
{
	struct cpython_string_header header = {};
	__u64 offset, size;
	if (!read_memory(reader, sample, object, &header, CPYTHON_STRING_HEADER_SIZE) ||
	    !cpython_locate_contents(reader->layout, &header, kind, &offset, &size))
		return 0;
	attribute->character_size = cpython_get_character_size(&header);
	if (kind != CPYTHON_LINES &&
	    (size > ATTRIBUTE_SIZE_MAX || __builtin_popcount(attribute->character_size) != 1))
		return 0;

	attribute->is_too_long = size > ATTRIBUTE_SIZE_MAX;
	size_t read_size = attribute->is_too_long ? FINGERPRINT_CHUNK_SIZE : size;
	uint8_t *data = buffer_reserve(&attribute->contents, read_size + 1);
	if (!data ||
	    !read_memory(reader, sample, object + offset + size - read_size, data, read_size))
		return 0;
	attribute->contents.size = attribute->is_too_long ? 0 : size;
	return cpython_hash_attribute(kind, (uintptr_t)data + read_size, size);
}

/* Read the code object of @captured into @data. Returns false unless its fingerprint matches. */
static bool read_code_attributes(struct cpython_reader *reader, const struct sample *sample,
				 const struct cpython_frame *captured, struct code_attributes *data)
{
	uint8_t header[CPYTHON_CODE_HEADER_SIZE];
	if (!read_memory(reader, sample, captured->code, header, sizeof(header)) ||
	    !is_code_type(reader, get_field(header, CPYTHON_TYPE_OFFSET, 8)))
		return false;

	data->first_line = get_field(header, reader->layout->code_first_line, 4);
	uint64_t hash = fingerprint_mix_word(captured->code, data->first_line);
	for (enum cpython_attribute i = 0; i < CPYTHON_ATTRIBUTE_COUNT; i++) {
		uint64_t object = get_field(header, reader->layout->code_parts[i], 8);
		uint64_t contents = read_attribute(reader, sample, object, i, &data->attributes[i]);
		if (!contents)
			return false;
		hash = fingerprint_mix_word(fingerprint_mix_word(hash, object),
					    captured->flags >> i & 1 ? 0 : contents);
	}
	return hash == captured->fingerprint;
}

static void add_character(struct buffer *out, uint32_t character)
{
	/* Python represents the non-UTF-8 bytes of a path as these surrogates. */
	if (character >= 0xdc80 && character <= 0xdcff)
		buffer_add_u8(out, character);
	else
		utf8_append_code_point(out, character);
}

/* Append the str @attribute to @out as NUL-terminated UTF-8. */
static void add_string(struct buffer *out, const struct attribute_data *attribute)
{
	struct cursor text = cursor_create(attribute->contents.data, attribute->contents.size);
	for (size_t start = out->size;
	     cursor_get_remaining(&text) && out->size - start < DYNSYM_NAME_MAX;)
		add_character(out, cursor_read_unsigned(&text, attribute->character_size));
	buffer_add_u8(out, 0);
}

static struct cached_code *cache_code(uint64_t key, unsigned int minor,
				      const struct code_attributes *data)
{
	const struct buffer *table = &data->attributes[CPYTHON_LINES].contents;
	cleanup(array_free) struct cpython_lines lines = {};
	if (!data->attributes[CPYTHON_LINES].is_too_long &&
	    !cpython_lines_decode(&lines, minor, data->first_line,
				  cursor_create(table->data, table->size)))
		return NULL;

	cleanup(buffer_free) struct buffer payload = {};
	if (lines.runs.count)
		buffer_add(&payload, lines.runs.items,
			   lines.runs.count * sizeof(lines.runs.items[0]));
	size_t name_offset = payload.size;
	add_string(&payload, &data->attributes[CPYTHON_NAME]);
	size_t file_offset = payload.size;
	add_string(&payload, &data->attributes[CPYTHON_FILE]);

	size_t size = sizeof(struct cached_code) + payload.size;
	if (cache.bytes + size > CACHE_SIZE_MAX)
		cpython_code_clear_cache();
	autofree struct cached_code *code = payload.failed ? NULL : malloc(size);
	if (!code || !map_put_pointer(&cache.codes, key, code))
		return NULL;
	cache.bytes += size + 4 * sizeof(struct map_slot);

	const char *bytes = memcpy(code->runs, payload.data, payload.size);
	code->segment_generation = 0;
	code->first_line = data->first_line;
	code->run_count = lines.runs.count;
	code->name = bytes + name_offset;
	code->file = bytes + file_offset;
	/* Since 3.13, a frame of this internal code is between a constructor and its caller. */
	code->is_internal = !strcmp(code->name, "__init__") && !strcmp(code->file, "__init__");
	return take_ptr(&code);
}

/*
 * Read the code object of @captured and cache it under @key. Returns NULL if it no longer exists.
 * If a forked process has exited, its ancestors may still have the object; the fingerprint
 * distinguishes it from another object at the same address.
 */
static struct cached_code *read_code(struct cpython_reader *reader, const struct sample *sample,
				     const struct cpython_frame *captured, uint64_t key)
{
	process_for_self_and_ancestors(ancestor, reader->process) {
		cleanup(code_attributes_free) struct code_attributes data = {};
		struct cpython_reader source = *reader;
		source.process = ancestor;
		if (read_code_attributes(&source, sample, captured, &data)) {
			reader->code_type = source.code_type;
			return cache_code(key, reader->layout->minor, &data);
		}
	}
	return NULL;
}

enum cpython_lookup_result cpython_code_resolve_frame(struct cpython_reader *reader,
						      const struct sample *sample,
						      const struct cpython_frame *captured,
						      uint64_t *frame)
{
	uint64_t key = map_mix_hash(captured->fingerprint, reader->uid);
	struct cached_code *code = map_get_pointer(&cache.codes, key);
	if (!code)
		code = read_code(reader, sample, captured, key);
	if (!code)
		return CPYTHON_STALE;
	if (code->is_internal)
		return CPYTHON_INTERNAL;

	struct process *process = reader->process;
	if (code->segment_generation != reader_get_segment_generation(process)) {
		code->frame =
			python_add_function(process, code->name, code->file, code->first_line, 0);
		code->segment_generation = reader_get_segment_generation(process);
	}
	uint32_t line =
		captured->position < 0
			? code->first_line
			: cpython_lines_find_line(code->runs, code->run_count, captured->position);
	*frame = code->frame ? dynsym_make_frame(code->frame, line) : 0;
	return CPYTHON_FUNCTION;
}
