#include "tests/unit/fixture_stacks.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "libsym/build_key.h"
#include "libsym/symbol_index.h"
#include "libutil/error.h"
#include "libutil/file.h"

#define SYMBOL_SIZE 64

/* The names of the native functions. A function's offset is its index times SYMBOL_SIZE. */
static struct pool native_names;
/* The paths of the native images. Each has a symbol index with all of the native functions. */
static struct pool native_paths;

static const char *format_build_key(long path_index, char key[static BUILD_KEY_SIZE])
{
	snprintf(key, BUILD_KEY_SIZE, "aa-%ld", path_index + 1);
	return key;
}

uint32_t fixture_add_native_image(struct writer *writer, const char *path)
{
	const char *file = strcmp(path, REDIS_SERVER) == 0 ? REDIS_FILE : path;
	char key[BUILD_KEY_SIZE];
	format_build_key(pool_intern(&native_paths, file, strlen(file)), key);
	return writer_intern_image(writer, &(struct image_info){ IMAGE_ELF, path, key, "" });
}

static uint64_t add_frame(struct writer *writer, const char *executable,
			  const struct fixture_frame *frame)
{
	size_t length = strlen(frame->name);
	if (frame->kind == IMAGE_ELF) {
		uint32_t image = fixture_add_native_image(writer, frame->image ?: executable);
		long index = pool_intern(&native_names, frame->name, length);
		return frame_create(image, index * SYMBOL_SIZE) |
		       (frame->is_interpreter_internal ? FRAME_INTERPRETER_INTERNAL : 0);
	}
	long image = writer_intern_image(writer,
					 &(struct image_info){ frame->kind, frame->image, "", "" });
	const struct dynsym_entry entry = { .name = frame->name,
					    .file = frame->file,
					    .first_line = length + frame->line_shift };
	return dynsym_make_frame(writer_intern_dynsym_entry(writer, image, &entry),
				 entry.first_line + 1);
}

static size_t count_frames(const struct fixture_frame frames[static DEPTH_MAX])
{
	size_t count = 0;
	while (count < DEPTH_MAX && frames[count].name)
		count++;
	return count;
}

static uint32_t add_frames(struct writer *writer, const char *executable,
			   const struct fixture_frame *frames, size_t frame_count)
{
	uint32_t node = 0;
	for (size_t i = 0; i < frame_count; i++)
		node = writer_intern_node(writer, node, add_frame(writer, executable, &frames[i]));
	return node;
}

uint32_t fixture_add_stack(struct writer *writer, const char *executable,
			   const struct fixture_frame frames[static DEPTH_MAX])
{
	return add_frames(writer, executable, frames, count_frames(frames));
}

void fixture_set_row_stack(struct writer *writer, const char *executable,
			   const struct fixture_frame frames[static DEPTH_MAX],
			   struct sample_row *row)
{
	size_t caller_count = count_frames(frames) - 1;
	row->caller_node = add_frames(writer, executable, frames, caller_count);
	row->leaf_frame = add_frame(writer, executable, &frames[caller_count]);
}

int fixture_write_symbol_indexes(struct store *store, struct error *err)
{
	cleanup(index_builder_free) struct index_builder builder = {
		.metadata.flags = INDEX_DEMANGLED | INDEX_FULL
	};
	size_t count = native_names.entries.count;
	index_builder_add_region(&builder, &(struct index_region){ .size = count * SYMBOL_SIZE });
	for (size_t i = 0; i < count; i++)
		index_builder_add_function(&builder, i * SYMBOL_SIZE, SYMBOL_SIZE,
					   native_names.entries.items[i].data,
					   native_names.entries.items[i].size);
	cleanup(buffer_free) struct buffer contents = {};
	if (symbol_index_encode(&builder, &contents) < 0)
		return error_no_memory(err);
	for (size_t i = 0; i < native_paths.entries.count; i++) {
		char key[BUILD_KEY_SIZE], name[NAME_MAX + 1];
		snprintf(name, sizeof(name), "%s" SYMBOL_INDEX_SUFFIX, format_build_key(i, key));
		autoclose int fd = openat(store_get_symbols_fd(store), name,
					  O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
		int ret = fd < 0 ? -errno : file_write(fd, contents.data, contents.size);
		if (ret < 0)
			return error_sys(err, -ret, "cannot write the symbol index %s", name);
	}
	return 0;
}
