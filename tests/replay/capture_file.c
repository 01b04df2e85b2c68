#include "tests/replay/capture_file.h"

#include <err.h>
#include <fcntl.h>
#include <zstd.h>

#include "libutil/file.h"

#define CAPTURE_SIZE_MAX (1 << 30)

static void decompress_contents(struct capture *capture, const char *path)
{
	size_t size = ZSTD_getFrameContentSize(capture->contents.data, capture->contents.size);
	if (size == ZSTD_CONTENTSIZE_ERROR)
		return;
	cleanup(buffer_free) struct buffer compressed = capture->contents;
	capture->contents = (struct buffer){};
	uint8_t *data = size <= CAPTURE_SIZE_MAX ? buffer_reserve(&capture->contents, size) : NULL;
	if (!data || ZSTD_decompress(data, size, compressed.data, compressed.size) != size)
		errx(EXIT_FAILURE, "cannot decompress %s", path);
	capture->contents.size = size;
}

void capture_load(struct capture *capture, const char *path)
{
	if (file_read_path(AT_FDCWD, path, &capture->contents, CAPTURE_SIZE_MAX) < 0)
		errx(EXIT_FAILURE, "cannot read %s", path);
	decompress_contents(capture, path);

	struct cursor input = cursor_create(capture->contents.data, capture->contents.size);
	while (cursor_get_remaining(&input)) {
		struct capture_entry entry = { .type = cursor_read_u32(&input) };
		uint32_t size = cursor_read_u32(&input);
		entry.key = cursor_read_u64(&input);
		entry.payload = cursor_read_slice(&input, size);
		if (input.failed || !array_push(&capture->entries, entry))
			errx(EXIT_FAILURE, "%s: cannot load the entry at offset %zu", path,
			     input.offset);
	}
}
