/*
 * Reads objects in V8's heap. The garbage collector can move or free them at any time, so any
 * pointer may be stale, and each read validates the type of the object.
 */
#ifndef V8_HEAP_H
#define V8_HEAP_H
#include "daemon/runtime/reader.h"
#include "daemon/runtime/v8/build.h"

#define V8_ARRAY_HEADER_SIZE 16
#define V8_OBJECT_READ_MAX 256
#define V8_PAGE_MASK ((256 << 10) - 1)
#define V8_WEAK_BIT 2ULL /* Set in weak pointers. */

struct v8_heap {
	struct process *process;
	const struct v8_build *build;
	struct map types;  /* Map address -> 1 + instance type. */
	uint64_t code_map; /* Map of instruction objects; 0 until one is found. */
};

/* A local copy of the first bytes of an object. */
struct v8_object {
	uint64_t address;
	/* @size is the number of bytes read; the remaining bytes are zero. */
	uint16_t type, size;
	uint8_t bytes[V8_OBJECT_READ_MAX];
};

/*
 * A tagged pointer is the object's address plus 1. A small integer (Smi) is stored in the upper 32
 * bits of a word.
 */
static inline bool v8_is_pointer(uint64_t word)
{
	return (word & 7) == 1 && word >> 16 && !(word >> 47);
}

static inline uint64_t v8_object_get_word(const struct v8_object *object, size_t offset)
{
	uint64_t word;
	memcpy(&word, object->bytes + offset, sizeof(word));
	return word;
}

static inline uint32_t v8_object_get_u32(const struct v8_object *object, size_t offset)
{
	return v8_object_get_word(object, offset);
}

static inline int32_t v8_object_get_smi(const struct v8_object *object, size_t offset)
{
	return v8_object_get_word(object, offset) >> 32;
}

static inline bool v8_has_type(const struct v8_heap *heap, int instance_type, enum v8_type type)
{
	return instance_type && instance_type == heap->build->types[type];
}

/* Return the word at @offset in the object at @pointer, without a type check; 0 if unreadable. */
static inline uint64_t v8_heap_read_field(struct v8_heap *heap, uint64_t pointer, size_t offset)
{
	return v8_is_pointer(pointer) ? process_read_word(heap->process, pointer - 1 + offset) : 0;
}

/* Return the instance type of the objects whose map is @map, or -1 if @map is not a map. */
int v8_heap_get_instance_type(struct v8_heap *heap, uint64_t map);

/* Read the object at @pointer into @object. Returns false if it is unreadable or not of @type. */
bool v8_heap_read_object(struct v8_heap *heap, uint64_t pointer, enum v8_type type,
			 struct v8_object *object);

/* Read a pointer array of any type into @array. Its length is the Smi at offset 8. */
bool v8_heap_read_array(struct v8_heap *heap, uint64_t pointer, struct v8_object *array);

/* Copy @size bytes at @offset of @object into @data, from the local copy if it contains them. */
bool v8_heap_read_object_bytes(struct v8_heap *heap, const struct v8_object *object,
			       uint64_t offset, void *data, size_t size);

/* Append the @size bytes at @address to @out. Returns false on failure. */
bool v8_heap_copy_memory(struct v8_heap *heap, uint64_t address, size_t size, struct buffer *out);
/* Append the contents of the byte array at @pointer to @out. Returns false on failure. */
bool v8_heap_read_byte_array(struct v8_heap *heap, uint64_t pointer, struct buffer *out);

/* Return the length in UTF-16 code units of the string at @pointer, or -1 if it is not a string. */
long v8_heap_read_string_length(struct v8_heap *heap, uint64_t pointer);

/* Pass the first @length code units of the string at @pointer to @callback, in chunks. */
typedef void v8_string_chunk_fn(const uint16_t *units, size_t count, void *context);
bool v8_heap_read_string(struct v8_heap *heap, uint64_t pointer, size_t length,
			 v8_string_chunk_fn *callback, void *context);

/*
 * Append the string at @pointer to @out as UTF-8, truncating a very long one. Returns false if the
 * object is not a string.
 */
bool v8_heap_read_name(struct v8_heap *heap, uint64_t pointer, struct buffer *out);

#endif
