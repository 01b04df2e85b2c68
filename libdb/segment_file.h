/* Reading one file of a segment as a sequence of blocks. Internal to libdb. */
#ifndef SEGMENT_FILE_H
#define SEGMENT_FILE_H
#include "libdb/format/block.h"
#include "libdb/segment.h"

/* The caller sets the first two fields and zeroes the others. */
struct segment_file {
	struct segment *segment;
	uint32_t *damaged_block_count; /* the counter that segment_file_close() increments */
	struct buffer contents;
	bool is_truncated;
	struct block_reader reader;
};

/*
 * Append the first @length bytes of the file for @kind and @image to @file->contents, and point
 * @file->reader at the contents. A missing or truncated file counts as damage, not as an error.
 * Returns 0 or -errno.
 */
[[nodiscard]] int segment_file_read(struct segment_file *file, enum file_kind kind, uint32_t image,
				    uint64_t length, struct error *err);

/* Append to @out the bytes from @start to @end of that file, as they are stored in the directory.
 */
[[nodiscard]] int segment_file_read_range(struct segment_file *file, enum file_kind kind,
					  uint32_t image, uint64_t start, uint64_t end,
					  struct buffer *out, struct error *err);

void segment_file_close(struct segment_file *file);

/* Return the Unix time at which the current block of @file starts, plus @offset_seconds. */
int64_t segment_file_get_block_second(const struct segment_file *file, uint64_t offset_seconds);

/*
 * Pass the rows of the current block whose second is in [@since, @until) to @callback. The block's
 * image index must be valid. Returns 0 or -errno.
 */
[[nodiscard]] int segment_file_read_block_rows(struct segment_file *file, int64_t since,
					       int64_t until, segment_rows_fn *callback,
					       void *context, struct error *err);

#endif
