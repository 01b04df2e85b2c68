#include "libsym/symbol_index.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libsym/build_key.h"
#include "libutil/cursor.h"
#include "libutil/error.h"
#include "libutil/file.h"

/* doc/internals/store.md specifies the file layout. */
#define MAGIC "SPix"
#define FLAGS_OFFSET 16
#define REGION_SIZE 32

/* A symbol table entry. Its fields are little-endian in the file. */
struct stored_symbol {
	uint64_t start;
	uint32_t size;
	/* offset of the name record in the name area at the end of the file */
	uint32_t name_offset;
};

struct symbol_index {
	void *map;
	size_t map_size;
	struct cursor regions, names;
	const struct stored_symbol *symbols;
	size_t symbol_count;
	struct index_metadata metadata;
};

void index_builder_free(struct index_builder *builder)
{
	array_free(&builder->regions);
	array_free(&builder->symbols);
	buffer_free(&builder->names);
}

void index_builder_add_region(struct index_builder *builder, const struct index_region *region)
{
	builder->names.failed |= !array_push(&builder->regions, *region);
}

static uint32_t compute_record_checksum(const void *record, size_t length, uint64_t start,
					uint32_t size)
{
	return XXH3_64bits_withSeed(record, length, start ^ (uint64_t)size << 32);
}

static void add_record(struct index_builder *builder, const struct index_symbol *symbol,
		       size_t name_length)
{
	struct buffer *names = &builder->names;
	struct stored_symbol stored = { symbol->start, symbol->size, names->size };
	names->failed |= names->size > UINT32_MAX || !array_push(&builder->symbols, stored);
	buffer_add(names, symbol->name, name_length);
	buffer_add_u8(names, 0);
	buffer_add_string(names, symbol->demangled_name);
	buffer_add_zigzag(names, symbol->function_start - symbol->start);
	if (!names->failed)
		buffer_add_u32(names, compute_record_checksum(names->data + stored.name_offset,
							      names->size - stored.name_offset,
							      stored.start, stored.size));
}

void index_builder_add_entry(struct index_builder *builder, const struct index_symbol *symbol)
{
	add_record(builder, symbol, strlen(symbol->name));
}

void index_builder_add_function(struct index_builder *builder, uint64_t start, uint32_t size,
				const char *name, size_t name_length)
{
	add_record(builder, &(struct index_symbol){ start, size, name, "", start }, name_length);
}

static int compare_start_offsets(const void *left, const void *right)
{
	const struct stored_symbol *a = left, *b = right;
	return COMPARE(a->start, b->start);
}

int symbol_index_encode(struct index_builder *builder, struct buffer *out)
{
	array_sort(&builder->symbols, compare_start_offsets);
	size_t start_offset = out->size;
	buffer_add(out, MAGIC, strlen(MAGIC));
	buffer_add_u32(out, SYMBOL_INDEX_VERSION);
	buffer_add_u32(out, builder->regions.count);
	buffer_add_u32(out, builder->symbols.count);
	buffer_add_u32(out, builder->metadata.flags);
	buffer_add_u32(out, builder->metadata.debuglink_crc);
	buffer_add_string(out, builder->metadata.debuglink ?: "");
	buffer_add_u64(out, builder->metadata.base);
	array_for_each(region, &builder->regions) {
		buffer_add_u64(out, region->offset);
		buffer_add_u64(out, region->size);
		buffer_add_u64(out, region->address);
		buffer_add_u64(out, region->kind);
	}
	buffer_add(out, &(uint64_t){}, (start_offset - out->size) % 8);
	if (!out->failed)
		buffer_add_u64(out,
			       XXH3_64bits(out->data + start_offset, out->size - start_offset));
	array_for_each(symbol, &builder->symbols) {
		buffer_add_u64(out, symbol->start);
		buffer_add_u32(out, symbol->size);
		buffer_add_u32(out, symbol->name_offset);
	}
	buffer_add(out, builder->names.data, builder->names.size);
	return out->failed || builder->names.failed ? -ENOMEM : 0;
}

int symbol_index_map(int fd, struct symbol_index **result, struct error *err)
{
	cleanup(symbol_index_close_p) struct symbol_index *index = calloc(1, sizeof(*index));
	if (!index)
		return error_no_memory(err);
	struct stat st;
	void *map = fstat(fd, &st) < 0 ? MAP_FAILED
				       : mmap(NULL, st.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (map == MAP_FAILED)
		return error_sys(err, errno, "cannot map the symbol index");
	index->map = map;
	index->map_size = st.st_size;

	struct cursor file = cursor_create(map, st.st_size);
	const char *magic = cursor_read_bytes(&file, strlen(MAGIC));
	uint32_t format = cursor_read_u32(&file);
	uint64_t region_count = cursor_read_u32(&file);
	index->symbol_count = cursor_read_u32(&file);
	index->metadata.flags = cursor_read_u32(&file);
	index->metadata.debuglink_crc = cursor_read_u32(&file);
	index->metadata.debuglink = cursor_read_string(&file);
	index->metadata.base = cursor_read_u64(&file);
	index->regions = cursor_read_slice(&file, region_count * REGION_SIZE);
	cursor_read_bytes(&file, -file.offset % 8);
	uint64_t checksum = XXH3_64bits(map, file.offset);
	if (cursor_read_u64(&file) != checksum)
		cursor_set_failed(&file);
	index->symbols = cursor_read_bytes(&file, index->symbol_count * sizeof(*index->symbols));
	index->names = cursor_read_slice(&file, cursor_get_remaining(&file));
	if (!magic || file.failed || memcmp(magic, MAGIC, strlen(MAGIC)) != 0 ||
	    format != SYMBOL_INDEX_VERSION)
		return error_set(err, EBADMSG,
				 "the symbol index is damaged: invalid size, magic, checksum or "
				 "version (expected version %d)",
				 SYMBOL_INDEX_VERSION);
	*result = take_ptr(&index);
	return 0;
}

static int open_index_file(int symbols_fd, const char *key)
{
	char name[NAME_MAX];
	snprintf(name, sizeof(name), "%s" SYMBOL_INDEX_SUFFIX, key);
	return openat(symbols_fd, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
}

int symbol_index_open(int symbols_fd, const char *key, struct symbol_index **index,
		      struct error *err)
{
	if (!build_key_is_valid(key))
		return error_set(err, ENOENT,
				 "there is no symbol index: the build key is empty or malformed");
	autoclose int fd = open_index_file(symbols_fd, key);
	if (fd < 0)
		return error_sys(err, errno, "cannot open the symbol index %s" SYMBOL_INDEX_SUFFIX,
				 key);
	return symbol_index_map(fd, index, err);
}

bool symbol_index_exists(int symbols_fd, const char *key)
{
	char name[NAME_MAX];
	snprintf(name, sizeof(name), "%s" SYMBOL_INDEX_SUFFIX, key);
	return fstatat(symbols_fd, name, &(struct stat){}, AT_SYMLINK_NOFOLLOW) == 0;
}

bool symbol_index_touch(int symbols_fd, const char *key)
{
	char name[NAME_MAX];
	snprintf(name, sizeof(name), "%s" SYMBOL_INDEX_SUFFIX, key);
	return utimensat(symbols_fd, name, NULL, AT_SYMLINK_NOFOLLOW) == 0 &&
	       !symbol_index_is_trimmed(symbols_fd, key);
}

/* The supervisor calls this too, so it reads one field and does not map the file. */
bool symbol_index_is_trimmed(int symbols_fd, const char *key)
{
	autoclose int fd = open_index_file(symbols_fd, key);
	uint32_t flags;
	return fd >= 0 && file_read_at(fd, &flags, sizeof(flags), FLAGS_OFFSET) == 0 &&
	       (le32toh(flags) & INDEX_TRIMMED);
}

bool symbol_index_is_untrimmed(int symbols_fd, const char *key)
{
	return symbol_index_exists(symbols_fd, key) && !symbol_index_is_trimmed(symbols_fd, key);
}

void symbol_index_close(struct symbol_index *index)
{
	if (index && index->map)
		munmap(index->map, index->map_size);
	free(index);
}

const struct index_metadata *symbol_index_get_metadata(const struct symbol_index *index)
{
	return &index->metadata;
}

size_t symbol_index_get_symbol_count(const struct symbol_index *index)
{
	return index->symbol_count;
}

bool symbol_index_get_symbol(const struct symbol_index *index, size_t position,
			     struct index_symbol *symbol)
{
	const struct stored_symbol *stored = &index->symbols[position];
	struct index_symbol decoded = { .start = le64toh(stored->start),
					.size = le32toh(stored->size) };
	struct cursor names = index->names;
	cursor_read_bytes(&names, le32toh(stored->name_offset));
	size_t start_offset = names.offset;
	decoded.name = cursor_read_string(&names);
	decoded.demangled_name = cursor_read_string(&names);
	decoded.function_start = decoded.start + cursor_read_zigzag(&names);
	uint32_t checksum =
		compute_record_checksum(names.data + start_offset, names.offset - start_offset,
					decoded.start, decoded.size);
	if (cursor_read_u32(&names) != checksum || names.failed)
		return false;
	*symbol = decoded;
	return true;
}

bool symbol_index_verify(const struct symbol_index *index)
{
	struct index_symbol symbol;
	for (size_t i = 0; i < index->symbol_count; i++)
		if (!symbol_index_get_symbol(index, i, &symbol))
			return false;
	return true;
}

/* Return the number of symbols that start at or below @offset. */
static size_t count_symbols_up_to(const struct symbol_index *index, uint64_t offset)
{
	return bisect(i, index->symbol_count, le64toh(index->symbols[i].start) <= offset);
}

bool symbol_index_find_range(const struct symbol_index *index, uint64_t offset,
			     struct index_symbol *range)
{
	size_t upper_bound = count_symbols_up_to(index, offset);
	return upper_bound && symbol_index_get_symbol(index, upper_bound - 1, range) &&
	       offset - range->start < range->size;
}

bool symbol_index_find_function(const struct symbol_index *index, uint64_t offset,
				struct index_symbol *symbol)
{
	struct index_symbol range;
	if (!symbol_index_find_range(index, offset, &range) ||
	    (range.function_start != range.start &&
	     !symbol_index_find_range(index, range.function_start, &range)))
		return false;
	*symbol = range;
	return true;
}

bool symbol_index_is_damaged_at(const struct symbol_index *index, uint64_t offset)
{
	/* If the symbols on both sides of @offset are intact, no other can cover it. */
	size_t upper_bound = count_symbols_up_to(index, offset);
	struct index_symbol symbol;
	if (upper_bound < index->symbol_count &&
	    !symbol_index_get_symbol(index, upper_bound, &symbol))
		return true;
	if (!upper_bound)
		return false;
	if (!symbol_index_get_symbol(index, upper_bound - 1, &symbol))
		return true;
	return offset - symbol.start < symbol.size &&
	       !symbol_index_find_function(index, offset, &symbol);
}

void symbol_index_mark_sampled(const struct symbol_index *index, uint64_t offset, bool *is_sampled)
{
	size_t upper_bound = count_symbols_up_to(index, offset);
	struct index_symbol range;
	if (!upper_bound || is_sampled[upper_bound - 1] ||
	    !symbol_index_get_symbol(index, upper_bound - 1, &range) ||
	    offset - range.start >= range.size)
		return;
	is_sampled[upper_bound - 1] = true;
	upper_bound = count_symbols_up_to(index, range.function_start);
	if (upper_bound)
		is_sampled[upper_bound - 1] = true;
}

int symbol_index_encode_trimmed(const struct symbol_index *index, const bool *is_sampled,
				struct buffer *out)
{
	cleanup(index_builder_free) struct index_builder builder = { .metadata = index->metadata };
	builder.metadata.flags |= INDEX_TRIMMED;
	struct index_region region;
	for (size_t i = 0; symbol_index_get_region(index, i, &region); i++)
		index_builder_add_region(&builder, &region);
	for (size_t i = 0; i < index->symbol_count; i++) {
		struct index_symbol symbol;
		if (is_sampled[i] && symbol_index_get_symbol(index, i, &symbol))
			index_builder_add_entry(&builder, &symbol);
	}
	return symbol_index_encode(&builder, out);
}

bool symbol_index_get_region(const struct symbol_index *index, size_t position,
			     struct index_region *region)
{
	struct cursor regions = index->regions;
	if (position >= regions.size / REGION_SIZE)
		return false;
	cursor_read_bytes(&regions, position * REGION_SIZE);
	region->offset = cursor_read_u64(&regions);
	region->size = cursor_read_u64(&regions);
	region->address = cursor_read_u64(&regions);
	region->kind = cursor_read_u64(&regions);
	return true;
}
