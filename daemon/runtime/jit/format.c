#include "daemon/runtime/jit/format.h"

#include "daemon/runtime/jit/names.h"
#include "libutil/cleanup.h"
#include "libutil/file.h"

#define FORMATS(ROW) ROW(jitdump) ROW(perf_map)

#define DECLARE_FORMAT(name) extern const struct jit_format name##_format;
#define FORMAT_ADDRESS(name) &name##_format,

FORMATS(DECLARE_FORMAT)

const struct jit_format *const jit_formats[] = { FORMATS(FORMAT_ADDRESS) NULL };

#define DESCRIPTION_BYTES_MAX (16 << 20)

void jit_description_free(struct jit_description *description)
{
	array_for_each(block, &description->allocations)
		free(*block);
	array_free(&description->allocations);
	array_free(&description->functions);
}

void *jit_description_allocate(struct jit_description *description, size_t size)
{
	if (size > DESCRIPTION_BYTES_MAX - description->allocated_size)
		return NULL;
	autofree void *block = calloc(1, size + 1);
	if (!block || !array_push(&description->allocations, block))
		return NULL;
	description->allocated_size += size;
	return take_ptr(&block);
}

struct cursor jit_description_read(struct jit_description *description, const struct jit_file *file,
				   uint64_t offset, uint64_t size)
{
	bool is_in_file = offset <= file->size && size <= file->size - offset;
	void *data = is_in_file ? jit_description_allocate(description, size) : NULL;
	struct cursor cursor = cursor_create(data, size);
	if (!data || file_read_at(file->fd, data, size, offset) < 0)
		cursor_set_failed(&cursor);
	return cursor;
}

struct jit_function *jit_description_add_function(struct jit_description *description,
						  const char *name, uint32_t size)
{
	size_t length = strnlen(name, DYNSYM_NAME_MAX - 1);
	char *copy = length ? jit_description_allocate(description, length + 1) : NULL;
	struct jit_function *function = copy ? array_add(&description->functions) : NULL;
	if (function) {
		function->entry =
			(struct dynsym_entry){ .flags = DYNSYM_MACHINE_CODE, .size = size };
		description->has_frame_pointer |=
			jit_name_parse(memcpy(copy, name, length), &function->entry);
	}
	return function;
}
