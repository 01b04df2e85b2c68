#include "daemon/runtime/hotspot/method.h"

#include <ctype.h>
#include <stdio.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "daemon/runtime/reader.h"
#include "libdb/format/dynsym_identity.h"
#include "libutil/cleanup.h"
#include "libutil/units.h"

#define SYMBOL_MAX 1024		    /* Longer names are truncated. */
#define SYMBOL_INITIAL_READ_SIZE 96 /* Large enough to fetch most symbols in one read. */
#define LINE_BYTES_MAX (256 << 10)
#define HAS_LINE_TABLE 1
#define LOADERS_MAX (1 << 17)
/* Redefining a class frees its old methods without changing any counter. */
#define VERIFY_INTERVAL_NS NSEC_PER_SEC

/* The method data that is read for comparison with the cached entry. */
struct method_description {
	uint64_t const_method, pool, class;
	uint8_t header[HOTSPOT_STRUCT_SIZE_MAX], pool_header[HOTSPOT_STRUCT_SIZE_MAX];
	char name[2 * SYMBOL_MAX], file[2 * SYMBOL_MAX];
};

static bool read_symbol(const struct jvm *jvm, uint64_t address, char text[static SYMBOL_MAX])
{
	const struct hotspot_layout *layout = &jvm->layout;
	uint64_t body = hotspot_get_offset(layout, SYMBOL_BODY);
	uint8_t start[SYMBOL_INITIAL_READ_SIZE];
	size_t size = MIN(sizeof(start), MAX(4096 - address % 4096, body));
	if (body > size || !process_read_memory(jvm->process, address, start, size))
		return false;

	size_t length =
		MIN(hotspot_extract_field(layout, start, size, SYMBOL_LENGTH), SYMBOL_MAX - 1);
	if (body + length <= size)
		memcpy(text, start + body, length);
	else if (!process_read_memory(jvm->process, address + body, text, length))
		return false;
	text[length] = 0;
	/* Modified UTF-8 has no zero byte. */
	return length && strlen(text) == length;
}

static bool read_pool_symbol(const struct jvm *jvm, const struct method_description *method,
			     uint64_t index, char text[static SYMBOL_MAX])
{
	const struct hotspot_layout *layout = &jvm->layout;
	if (!index || index >= hotspot_extract_field(layout, method->pool_header,
						     HOTSPOT_STRUCT_SIZE_MAX, POOL_LENGTH))
		return false;
	uint64_t slot = method->pool + hotspot_get_offset(layout, SIZEOF_POOL) + 8 * index;
	return read_symbol(jvm, process_read_word(jvm->process, slot), text);
}

/* Modified UTF-8 encodes a code point above U+FFFF as two surrogates of three bytes each. */
static void join_surrogates(char *text)
{
	for (uint8_t *bytes = (uint8_t *)text; (bytes = (uint8_t *)strchr((char *)bytes, 0xed));
	     bytes++) {
		if (strnlen((char *)bytes, 6) < 6 || bytes[1] >> 4 != 0xa || bytes[3] != 0xed ||
		    bytes[4] >> 4 != 0xb)
			continue;
		unsigned int plane = (bytes[1] & 0xf) + 1;
		uint8_t joined[] = { 0xf0 | plane >> 2,
				     0x80 | (plane & 3) << 4 | (bytes[2] & 0x3f) >> 2,
				     0x80 | (bytes[2] & 3) << 4 | (bytes[4] & 0xf), bytes[5] };
		memcpy(bytes, joined, sizeof(joined));
		memmove(bytes + 4, bytes + 6, strlen((char *)bytes + 6) + 1);
	}
}

/*
 * Remove the suffixes that vary between runs: a hidden class's address and a lambda's serial
 * number.
 */
static void strip_class_name(char *name)
{
	char *plus = strrchr(name, '+');
	if (plus && strncmp(plus, "+0x", 3) == 0 && !plus[3 + strspn(plus + 3, "0123456789abcdef")])
		*plus = 0;

	static const char lambda[] = "$$Lambda$";
	char *number = strstr(name, lambda);
	if (!number)
		return;
	number += strlen(lambda);
	if (isdigit((uint8_t)*number) && !number[strspn(number, "0123456789")])
		number[-1] = 0;
}

static bool read_header(const struct jvm *jvm, uint64_t address, struct method_description *method)
{
	const struct hotspot_layout *layout = &jvm->layout;
	memset(method->header, 0, sizeof(method->header));
	if (!address || address & 7)
		return false;
	method->const_method = hotspot_read_field(layout, address, METHOD_CONST);
	if (!method->const_method ||
	    !process_read_memory(jvm->process, method->const_method, method->header,
				 hotspot_get_offset(layout, SIZEOF_CONST)))
		return false;
	method->pool =
		hotspot_extract_field(layout, method->header, HOTSPOT_STRUCT_SIZE_MAX, CONST_POOL);
	return true;
}

static uint64_t get_header_field(const struct jvm *jvm, const struct method_description *method,
				 enum hotspot_field field)
{
	return hotspot_extract_field(&jvm->layout, method->header, HOTSPOT_STRUCT_SIZE_MAX, field);
}

static uint64_t compute_identity_hash(const struct jvm *jvm,
				      const struct method_description *method)
{
	return map_mix_hash(map_mix_hash(method->const_method, method->pool),
			    get_header_field(jvm, method, CONST_NAME) << 32 |
				    get_header_field(jvm, method, CONST_WORDS));
}

static bool read_description(const struct jvm *jvm, uint64_t address,
			     struct method_description *method)
{
	const struct hotspot_layout *layout = &jvm->layout;
	memset(method->pool_header, 0, sizeof(method->pool_header));
	if (!read_header(jvm, address, method) ||
	    !process_read_memory(jvm->process, method->pool, method->pool_header,
				 hotspot_get_offset(layout, SIZEOF_POOL)))
		return false;
	method->class = hotspot_extract_field(layout, method->pool_header, HOTSPOT_STRUCT_SIZE_MAX,
					      POOL_CLASS);

	char class[SYMBOL_MAX], text[SYMBOL_MAX];
	if (!read_symbol(jvm, hotspot_read_field(layout, method->class, CLASS_NAME), class) ||
	    !read_pool_symbol(jvm, method, get_header_field(jvm, method, CONST_NAME), text))
		return false;
	strip_class_name(class);
	snprintf(method->name, sizeof(method->name), "%s.%s", class, text);
	for (char *slash = method->name; (slash = strchr(slash, '/'));)
		*slash = '.';
	join_surrogates(method->name);

	uint64_t source = hotspot_has_field(layout, POOL_SOURCE)
				  ? hotspot_extract_field(layout, method->pool_header,
							  HOTSPOT_STRUCT_SIZE_MAX, POOL_SOURCE)
				  : hotspot_read_field(layout, method->class, CLASS_SOURCE);
	const char *package_end = strrchr(class, '/');
	method->file[0] = 0;
	if (read_pool_symbol(jvm, method, source, text))
		snprintf(method->file, sizeof(method->file), "%.*s%s",
			 package_end ? (int)(package_end + 1 - class) : 0, class, text);
	join_surrogates(method->file);
	return true;
}

static uint32_t decode_signed5(const struct jvm *jvm, struct cursor *cursor)
{
	uint32_t value = jvm_decode_unsigned5(jvm, cursor);
	return value >> 1 ^ -(value & 1);
}

/* Decode a line table into @lines, which may be NULL, and return its row count. */
static uint32_t decode_lines(const struct jvm *jvm, const uint8_t *table, size_t size,
			     struct method_line *lines)
{
	struct cursor cursor = cursor_create(table, size);
	uint32_t line_count = 0, bci = 0, line = 0;
	for (uint8_t byte; (byte = cursor_read_u8(&cursor)); line_count++) {
		if (byte == 0xff) {
			bci += decode_signed5(jvm, &cursor);
			line += decode_signed5(jvm, &cursor);
		} else {
			bci += byte >> 3U;
			line += byte & 7U;
		}
		if (cursor.failed)
			break;
		if (lines)
			lines[line_count] = (struct method_line){ bci, line };
	}
	return line_count;
}

static uint32_t read_signature_flags(const struct jvm *jvm, const struct method_description *method)
{
	char descriptor[SYMBOL_MAX];
	if (!hotspot_has_field(&jvm->layout, CONST_SIGNATURE) ||
	    !read_pool_symbol(jvm, method, get_header_field(jvm, method, CONST_SIGNATURE),
			      descriptor))
		return 0;
	return dynsym_encode_signature(XXH3_64bits(descriptor, strlen(descriptor)));
}

static struct method *create_method(const struct jvm *jvm,
				    const struct method_description *description)
{
	uint64_t header_size = hotspot_get_offset(&jvm->layout, SIZEOF_CONST);
	uint64_t code_size = get_header_field(jvm, description, CONST_CODE_SIZE);
	uint64_t total_size = 8 * get_header_field(jvm, description, CONST_WORDS),
		 table_offset = header_size + code_size;
	if (total_size < table_offset)
		return NULL;
	size_t table_size = get_header_field(jvm, description, CONST_FLAGS) & HAS_LINE_TABLE
				    ? MIN(total_size - table_offset, LINE_BYTES_MAX)
				    : 0;
	autofree uint8_t *table = malloc(table_size + 1);
	if (!table || (table_size &&
		       !process_read_memory(jvm->process, description->const_method + table_offset,
					    table, table_size)))
		return NULL;

	uint32_t line_count = decode_lines(jvm, table, table_size, NULL);
	size_t name_size = strlen(description->name) + 1, file_size = strlen(description->file) + 1;
	size_t size = sizeof(struct method) + line_count * sizeof(struct method_line) + name_size +
		      file_size;
	struct method *method = malloc(size);
	if (!method)
		return NULL;
	*method = (struct method){
		.bytecodes = description->const_method + header_size,
		.pool_cache = hotspot_extract_field(&jvm->layout, description->pool_header,
						    HOTSPOT_STRUCT_SIZE_MAX, POOL_CACHE),
		.code_size = code_size,
		.identity_hash = compute_identity_hash(jvm, description),
		.line_count = line_count,
		.size = size,
		.signature_flags = read_signature_flags(jvm, description),
	};
	decode_lines(jvm, table, table_size, method->lines);
	char *strings = (char *)&method->lines[line_count];
	method->name = memcpy(strings, description->name, name_size);
	method->file = memcpy(strings + name_size, description->file, file_size);
	return method;
}

static bool is_same_method(const struct jvm *jvm, const struct method *method,
			   const struct method_description *current)
{
	return method->identity_hash == compute_identity_hash(jvm, current) &&
	       strcmp(method->name, current->name) == 0 &&
	       method->pool_cache == hotspot_extract_field(&jvm->layout, current->pool_header,
							   HOTSPOT_STRUCT_SIZE_MAX, POOL_CACHE);
}

/*
 * Store the oldest class loaders, which are at the end of the JVM's list, in @oldest, oldest first.
 */
static void read_oldest_loaders(const struct jvm *jvm, uint64_t oldest[static PERMANENT_LOADERS])
{
	uint64_t loader = hotspot_read_field(&jvm->layout, 0, VM_LOADERS);
	for (size_t count = 0; loader && count < LOADERS_MAX; count++) {
		memmove(oldest + 1, oldest, (PERMANENT_LOADERS - 1) * sizeof(*oldest));
		oldest[0] = loader;
		loader = hotspot_read_field(&jvm->layout, loader, LOADER_NEXT);
	}
}

static bool is_permanent_loader(struct jvm *jvm, uint64_t loader)
{
	if (!jvm->has_read_permanent_loaders) {
		/*
		 * A concurrent unload can corrupt one traversal, so require two traversals to
		 * agree.
		 */
		uint64_t oldest[2][PERMANENT_LOADERS] = {};
		read_oldest_loaders(jvm, oldest[0]);
		read_oldest_loaders(jvm, oldest[1]);
		if (memcmp(oldest[0], oldest[1], sizeof(oldest[0])) == 0)
			memcpy(jvm->permanent_loaders, oldest[0], sizeof(oldest[0]));
		jvm->has_read_permanent_loaders = true;
	}
	/* JDK 8 does not list its extension loader until that is used. */
	for (int i = 0; i < PERMANENT_LOADERS - (jvm->layout.version == 8); i++)
		if (loader && loader == jvm->permanent_loaders[i])
			return true;
	return false;
}

/*
 * Return whether @loader existed at the time of the sample. Only a newer loader can allocate a
 * class at exactly the addresses of an unloaded one, so that the pointers in a frame of the old
 * class still match.
 */
static bool loader_predates_sample(struct jvm *jvm, uint64_t loader)
{
	if (is_permanent_loader(jvm, loader))
		return true;

	uint64_t address = map_get(&jvm->loaders, loader);
	const struct method *reference_method = map_get_pointer(&jvm->methods, address);
	struct method_description current;
	return reference_method && reference_method->first_read_ns <= jvm->sample_time_ns &&
	       read_description(jvm, address, &current) &&
	       is_same_method(jvm, reference_method, &current) &&
	       hotspot_read_field(&jvm->layout, current.class, CLASS_LOADER) == loader;
}

static void set_validity_time(struct jvm *jvm, struct method *method, uint64_t address,
			      uint64_t class)
{
	uint64_t loader = hotspot_read_field(&jvm->layout, class, CLASS_LOADER);
	method->first_read_ns = units_get_time_ns(CLOCK_MONOTONIC);
	hotspot_history_update(&jvm->history);
	if (hotspot_history_may_have_unloaded_classes(&jvm->history, jvm->sample_time_ns) &&
	    !loader_predates_sample(jvm, loader))
		method->valid_from_ns = method->first_read_ns;
	if (!map_get_pointer(&jvm->methods, map_get(&jvm->loaders, loader)))
		map_put(&jvm->loaders, loader, address);
}

struct method *hotspot_get_method(struct jvm *jvm, uint64_t address, bool force_reread)
{
	uint32_t generation = jvm->history.classes.number;
	struct method *method = map_get_pointer(&jvm->methods, address);
	if (method && method->generation == generation && !force_reread)
		return method;

	struct method_description current;
	if (!read_description(jvm, address, &current))
		return NULL;
	if (!method || !is_same_method(jvm, method, &current)) {
		struct method *old = method;
		method = create_method(jvm, &current);
		if (!method || !map_put_pointer(&jvm->methods, address, method)) {
			free(method);
			return NULL;
		}
		jvm->metadata_bytes += method->size;
		jvm->metadata_bytes -= old ? old->size : 0;
		free(old);
		set_validity_time(jvm, method, address, current.class);
	}
	method->generation = generation;
	method->last_verified_ns = jvm->sample_time_ns;
	return method;
}

struct method *hotspot_get_verified_method(struct jvm *jvm, uint64_t address)
{
	struct method *method = hotspot_get_method(jvm, address, false);
	if (!method || jvm->sample_time_ns - method->last_verified_ns < VERIFY_INTERVAL_NS)
		return method;

	struct method_description current;
	if (!read_header(jvm, address, &current) ||
	    compute_identity_hash(jvm, &current) != method->identity_hash)
		return hotspot_get_method(jvm, address, true);
	method->last_verified_ns = jvm->sample_time_ns;
	return method;
}

static uint32_t find_line(const struct method *method, uint64_t bci)
{
	/* The rows may be unsorted. */
	struct method_line best = {};
	for (uint32_t i = 0; bci < method->code_size && i < method->line_count; i++)
		if (method->lines[i].bci <= bci && method->lines[i].bci >= best.bci)
			best = method->lines[i];
	return best.line;
}

uint64_t hotspot_get_method_frame(struct jvm *jvm, struct method *method, uint64_t bci,
				  bool inlined)
{
	struct process *process = jvm->process;
	if (method->segment_generation != reader_get_segment_generation(process)) {
		method->segment_generation = reader_get_segment_generation(process);
		memset(method->entries, 0, sizeof(method->entries));
	}
	uint64_t *entry = &method->entries[inlined];
	if (!*entry)
		*entry = reader_add_symbol(
			process, JAVA_DYNSYM,
			&(struct dynsym_entry){
				.name = method->name,
				.file = method->file,
				.first_line = find_line(method, 0),
				.flags = method->signature_flags | (inlined ? DYNSYM_INLINED : 0),
			});
	return *entry ? dynsym_make_frame(*entry, find_line(method, bci)) : 0;
}
