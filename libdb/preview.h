/*
 * A preview is a copy of the batches that a recorder has not committed yet. It lets a reader see
 * recent samples without any write to the store. See doc/internals/store.md.
 */
#ifndef PREVIEW_H
#define PREVIEW_H
#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/cursor.h"

#define PREVIEW_SIZE_MAX (1 << 30)

struct batch;
struct error;

/* The cursors point into the contents of the preview. */
struct preview_batch {
	int64_t start_ms;  /* of the segment, which has no id before its first commit */
	uint64_t sequence; /* the number of commits that precede the batch */
	/* One manifest block. It has its own string table, and its file lengths are 0. */
	struct cursor manifest;
	struct cursor blocks;
};

/* The zero-initialized value is an empty preview. */
struct preview {
	struct buffer contents;
	ARRAY(struct preview_batch) batches; /* in commit order */
};

void preview_free(struct preview *preview);

/* Append @batch to the serialized preview @out. Returns 0 or -errno. */
[[nodiscard]] int preview_encode_batch(const struct batch *batch, struct buffer *out);

/* Set @preview->batches from @preview->contents. Returns 0, -ENOMEM or -EBADMSG. */
[[nodiscard]] int preview_decode(struct preview *preview, struct error *err);

#endif
