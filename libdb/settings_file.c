#include "libdb/settings_file.h"

#include <fcntl.h>

#include "libdb/format/block.h"
#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/file.h"

#define SETTINGS_SIZE_MAX (1 << 20)

int settings_file_read(struct store *store, struct catalog *catalog)
{
	cleanup(buffer_free) struct buffer contents = {};
	autoclose int fd = openat(store->directory_fd, SETTINGS_NAME,
				  O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (fd >= 0 && file_read_to_end(fd, &contents, SETTINGS_SIZE_MAX) == -ENOMEM)
		return -ENOMEM;
	cleanup(block_reader_free) struct block_reader reader = {
		.file = cursor_create(contents.data, contents.size),
	};
	if (!block_read_next(&reader) || reader.kind != FILE_SETTINGS || reader.first > INT_MAX)
		return 0;
	int ret = block_decode_columns(&reader);
	if (ret < 0)
		return ret == -ENOMEM ? ret : 0;

	struct cursor *column = &reader.columns[0];
	while (catalog && cursor_get_remaining(column)) {
		const char *name = cursor_read_string(column);
		int64_t value = cursor_read_zigzag(column);
		if (!column->failed && !catalog_put_setting(catalog, name, value))
			return -ENOMEM;
	}
	return reader.first;
}

int settings_file_write(struct store *store, struct error *err)
{
	cleanup(block_free) struct block block = { .kind = FILE_SETTINGS,
						   .first = STORE_FORMAT,
						   .count = store->catalog.settings.count };
	array_for_each(setting, &store->catalog.settings) {
		buffer_add_string(&block.columns[0], setting->name);
		buffer_add_zigzag(&block.columns[0], setting->value);
	}
	cleanup(buffer_free) struct buffer contents = {};
	if (block_has_allocation_failure(&block) || block_serialize(&block, &contents) < 0)
		return error_no_memory(err);
	int ret = file_replace(store->directory_fd, SETTINGS_NAME, contents.data, contents.size);
	if (ret == 0 && fsync(store->directory_fd) < 0)
		ret = -errno;
	return ret < 0 ? store_describe_write_error(store, SETTINGS_NAME, -ret, err) : 0;
}
