/* A capture (format.h) in memory. */
#ifndef CAPTURE_FILE_H
#define CAPTURE_FILE_H
#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/cursor.h"
#include "tests/replay/format.h"

struct capture_entry {
	enum capture_type type;
	uint64_t key;
	struct cursor payload; /* points into the capture's @contents */
};

struct capture {
	struct buffer contents;
	ARRAY(struct capture_entry) entries;
};

/* Load the file @path, which may be compressed with zstd, into @capture. Exits on failure. */
void capture_load(struct capture *capture, const char *path);

#endif
