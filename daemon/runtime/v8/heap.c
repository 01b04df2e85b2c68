#include "daemon/runtime/v8/heap.h"

#include "daemon/runtime/utf8.h"

#define PAGE_BYTES 4096
#define FIELDS_SIZE_MAX 96 /* Covers the fixed fields of every object type that is read. */
#define MAP_INSTANCE_TYPE 12
#define FIRST_JS_TYPE 1024
#define TYPE_CACHE_MAX 1024
#define BYTES_MAX (4 << 20)
#define NAME_LENGTH_MAX 1024

/* Instance type bits and field offsets of strings. */
#define FIRST_NONSTRING_TYPE 128
#define STRING_REPRESENTATION_MASK 7
#define STRING_ONE_BYTE 8
#define STRING_UNCACHED 16
#define STRING_LENGTH 12
#define STRING_FIRST 16
#define STRING_SECOND 24
#define STRING_SLICES_MAX 256
#define STRING_CHUNK_SIZE 8192

enum string_representation {
	SEQUENTIAL = 0,
	CONS = 1,
	EXTERNAL = 2,
	SLICED = 3,
	THIN = 5
};

int v8_heap_get_instance_type(struct v8_heap *heap, uint64_t map)
{
	uint64_t cached = map_get(&heap->types, map);
	if (cached)
		return cached - 1;

	/* The map of every map is the meta map, which is its own map. */
	uint64_t words[2], meta[2];
	if (!v8_is_pointer(map) ||
	    !process_read_memory(heap->process, map - 1, words, sizeof(words)))
		return -1;
	int map_type = heap->build->types[V8_MAP];
	if (map_get(&heap->types, words[0]) != map_type + 1U) {
		if (!v8_is_pointer(words[0]) ||
		    !process_read_memory(heap->process, words[0] - 1, meta, sizeof(meta)) ||
		    meta[0] != words[0] || (uint16_t)(meta[1] >> 32) != map_type)
			return -1;
		map_put(&heap->types, words[0], map_type + 1);
	}

	/* V8's internal maps are never moved or freed, so only those are cached. */
	uint16_t type;
	memcpy(&type, (uint8_t *)words + MAP_INSTANCE_TYPE, sizeof(type));
	if (heap->types.count >= TYPE_CACHE_MAX)
		map_free(&heap->types);
	if (type < FIRST_JS_TYPE)
		map_put(&heap->types, map, type + 1);
	return type;
}

static bool read_object(struct v8_heap *heap, uint64_t pointer, struct v8_object *object)
{
	if (!v8_is_pointer(pointer))
		return false;
	/*
	 * Reading a second page doubles the cost, and fails for a small object at the end of a
	 * mapping.
	 */
	size_t page_remainder = PAGE_BYTES - (pointer - 1) % PAGE_BYTES;
	*object = (struct v8_object){ .address = pointer - 1,
				      .size = MIN(MAX(page_remainder, FIELDS_SIZE_MAX),
						  V8_OBJECT_READ_MAX) };
	if (!process_read_memory(heap->process, object->address, object->bytes, object->size)) {
		if (page_remainder >= object->size ||
		    !process_read_memory(heap->process, object->address, object->bytes,
					 page_remainder))
			return false;
		object->size = page_remainder;
	}
	int type = v8_heap_get_instance_type(heap, v8_object_get_word(object, 0));
	object->type = type;
	return type >= 0;
}

bool v8_heap_read_object(struct v8_heap *heap, uint64_t pointer, enum v8_type type,
			 struct v8_object *object)
{
	return read_object(heap, pointer, object) && v8_has_type(heap, object->type, type);
}

bool v8_heap_read_array(struct v8_heap *heap, uint64_t pointer, struct v8_object *array)
{
	static const enum v8_type types[] = { V8_FIXED_ARRAY, V8_WEAK_FIXED_ARRAY,
					      V8_TRUSTED_FIXED_ARRAY, V8_TRUSTED_WEAK_FIXED_ARRAY,
					      V8_PROTECTED_FIXED_ARRAY };
	if (!read_object(heap, pointer, array))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (v8_has_type(heap, array->type, types[i]))
			return true;
	return false;
}

bool v8_heap_read_object_bytes(struct v8_heap *heap, const struct v8_object *object,
			       uint64_t offset, void *data, size_t size)
{
	if (offset + size > object->size)
		return process_read_memory(heap->process, object->address + offset, data, size);
	memcpy(data, object->bytes + offset, size);
	return true;
}

bool v8_heap_copy_memory(struct v8_heap *heap, uint64_t address, size_t size, struct buffer *out)
{
	if (!size)
		return true;
	uint8_t *destination = size <= BYTES_MAX ? buffer_reserve(out, size) : NULL;
	if (!destination || !process_read_memory(heap->process, address, destination, size))
		return false;
	out->size += size;
	return true;
}

bool v8_heap_read_byte_array(struct v8_heap *heap, uint64_t pointer, struct buffer *out)
{
	struct v8_object array;
	if (!read_object(heap, pointer, &array) ||
	    !(v8_has_type(heap, array.type, V8_BYTE_ARRAY) ||
	      v8_has_type(heap, array.type, V8_TRUSTED_BYTE_ARRAY)))
		return false;
	size_t size = v8_object_get_smi(&array, 8);
	if (!size || size > BYTES_MAX)
		return !size;
	uint8_t *destination = buffer_reserve(out, size);
	if (!destination ||
	    !v8_heap_read_object_bytes(heap, &array, V8_ARRAY_HEADER_SIZE, destination, size))
		return false;
	out->size += size;
	return true;
}

static bool read_string(struct v8_heap *heap, uint64_t pointer, struct v8_object *string)
{
	return read_object(heap, pointer, string) && string->type < FIRST_NONSTRING_TYPE;
}

long v8_heap_read_string_length(struct v8_heap *heap, uint64_t pointer)
{
	struct v8_object string;
	return read_string(heap, pointer, &string) ? (long)v8_object_get_u32(&string, STRING_LENGTH)
						   : -1;
}

/* The code units from @start to @end of the string at @pointer. */
struct string_slice {
	uint64_t pointer, start, end;
};

static bool read_flat_string(struct v8_heap *heap, uint64_t address, bool is_one_byte,
			     struct string_slice slice, v8_string_chunk_fn *callback, void *context)
{
	size_t width = is_one_byte ? 1 : 2;
	while (slice.start < slice.end) {
		uint16_t units[STRING_CHUNK_SIZE];
		uint8_t bytes[STRING_CHUNK_SIZE];
		size_t unit_count = MIN(slice.end - slice.start, STRING_CHUNK_SIZE);
		if (!process_read_memory(heap->process, address + slice.start * width,
					 is_one_byte ? (void *)bytes : units, unit_count * width))
			return false;
		for (size_t i = 0; is_one_byte && i < unit_count; i++)
			units[i] = bytes[i];
		callback(units, unit_count, context);
		slice.start += unit_count;
	}
	return true;
}

bool v8_heap_read_string(struct v8_heap *heap, uint64_t pointer, size_t length,
			 v8_string_chunk_fn *callback, void *context)
{
	/* Each iteration pops one slice and pushes at most two. */
	struct string_slice slices[STRING_SLICES_MAX + 1] = { { pointer, 0, length } };
	size_t slice_count = 1;
	for (size_t steps = 0; slice_count && steps < STRING_SLICES_MAX; steps++) {
		struct string_slice slice = slices[--slice_count];
		struct v8_object string;
		if (slice.start >= slice.end)
			continue;
		if (!read_string(heap, slice.pointer, &string) ||
		    slice.end > v8_object_get_u32(&string, STRING_LENGTH))
			return false;
		uint64_t first = v8_object_get_word(&string, STRING_FIRST);
		uint64_t second = v8_object_get_word(&string, STRING_SECOND);
		enum string_representation representation =
			string.type & STRING_REPRESENTATION_MASK;
		if (representation == THIN || representation == SLICED) {
			uint64_t skip = representation == SLICED ? second >> 32 : 0;
			slices[slice_count++] = (struct string_slice){ first, slice.start + skip,
								       slice.end + skip };
		} else if (representation == CONS) {
			uint64_t split = v8_heap_read_string_length(heap, first);
			slices[slice_count++] =
				(struct string_slice){ second, MAX(slice.start, split) - split,
						       MAX(slice.end, split) - split };
			slices[slice_count++] =
				(struct string_slice){ first, slice.start, MIN(slice.end, split) };
		} else if ((representation != SEQUENTIAL && representation != EXTERNAL) ||
			   (string.type & STRING_UNCACHED) ||
			   !read_flat_string(
				   heap,
				   representation == EXTERNAL ? second
							      : slice.pointer - 1 + STRING_FIRST,
				   string.type & STRING_ONE_BYTE, slice, callback, context)) {
			return false;
		}
	}
	return !slice_count;
}

struct name_buffer {
	uint16_t units[NAME_LENGTH_MAX + 1];
	size_t unit_count;
};

static void append_name_chunk(const uint16_t *units, size_t unit_count, void *context)
{
	struct name_buffer *name = context;
	memcpy(name->units + name->unit_count, units, unit_count * sizeof(*units));
	name->unit_count += unit_count;
}

bool v8_heap_read_name(struct v8_heap *heap, uint64_t pointer, struct buffer *out)
{
	struct name_buffer name = {};
	long length = v8_heap_read_string_length(heap, pointer);
	if (length < 0 || !v8_heap_read_string(heap, pointer, MIN(length, NAME_LENGTH_MAX),
					       append_name_chunk, &name))
		return false;
	for (size_t i = 0; i < name.unit_count; i++) {
		uint32_t code_point = name.units[i];
		if (code_point >> 10 == 0xd800 >> 10 && name.units[i + 1] >> 10 == 0xdc00 >> 10)
			code_point =
				0x10000 + ((code_point & 0x3ff) << 10 | (name.units[++i] & 0x3ff));
		utf8_append_code_point(out, code_point ?: 0xfffd);
	}
	return !out->failed;
}
