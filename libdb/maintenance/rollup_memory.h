/* The memory data of a roll-up: byte rows, usage records and OOM kills. Internal to libdb. */
#ifndef ROLLUP_MEMORY_H
#define ROLLUP_MEMORY_H
#include "libdb/format/rows.h"
#include "libdb/maintenance/usage_history.h"

/* The caller sets the first two fields, which describe the new segment, and zeroes the others. */
struct rollup_memory {
	int64_t start_second;
	uint32_t bucket_seconds;
	enum memory_role roles[STORE_EVENTS_MAX]; /* indexed by event */
	struct row_set rows;
	struct usage_history usage;
};

void rollup_memory_free(struct rollup_memory *memory);

/*
 * Add the memory data of @source, which must follow the segments that were added before and have
 * the same events. @copier has that source. Returns 0 or -errno.
 */
[[nodiscard]] int rollup_memory_add_segment(struct rollup_memory *memory, struct segment *source,
					    struct segment_copier *copier, struct error *err);

/* Return the approximate size of the data that @memory buffers, in bytes. */
size_t rollup_memory_get_buffered_size(const struct rollup_memory *memory);

/*
 * Add the buffered data to @writer, the destination of the copiers. Afterwards, @memory can only be
 * freed. Returns 0 or -ENOMEM.
 */
[[nodiscard]] int rollup_memory_write_data(struct rollup_memory *memory, struct writer *writer);

#endif
