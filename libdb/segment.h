/*
 * Reading a snapshot of one segment as of the time it was opened. All returned image, task, event
 * and stack node indexes are validated, and are safe to use as array indexes.
 */
#ifndef SEGMENT_H
#define SEGMENT_H
#include "libdb/format/dynsym.h"
#include "libdb/format/memory.h"
#include "libdb/format/segment_data.h"
#include "libdb/format/wait_run.h"
#include "libdb/store.h"

/*
 * Open segment @id of @store. Returns 0, or -EBADMSG with a description of the lost data if the
 * segment is unreadable. This function and the following ones return -ESTALE if a writer has
 * removed the segment since it was listed; the caller should then list the segments again.
 */
int segment_open(struct store *store, int64_t id, struct segment **segment, struct error *err);

/* Like segment_open(), but bypass the store's segment cache. Internal to libdb. */
int segment_open_uncached(struct store *store, int64_t id, struct segment **segment,
			  struct error *err);

/* Returns -ESTALE if a writer has removed @segment since it was opened, else 0. */
[[nodiscard]] int segment_check_present(const struct segment *segment, struct error *err);

/*
 * Load @segment->nodes unless already loaded. Damaged nodes and their descendants become children
 * of the root with frame 0. Rows read afterwards that reference such nodes have no callers and are
 * marked as truncated. Returns 0 or -errno.
 */
int segment_read_stacks(struct segment *segment, struct error *err);

/* Load the shared file unless already loaded. The following functions call this on demand. */
int segment_read_shared_file(struct segment *segment, struct error *err);

/*
 * Callback that receives a batch of rows. A negative result stops the read, which returns that
 * result without setting its error object.
 */
typedef int segment_rows_fn(const struct sample_row *rows, size_t row_count, void *context);

/*
 * Pass to @callback the rows whose leaf frame is in @image and whose second is in [@since, @until).
 * Equal rows may occur more than once, and their values must be summed. Rows of UNIT_BYTES are not
 * included. Returns 0 or -errno.
 */
int segment_read_samples(struct segment *segment, uint32_t image, int64_t since, int64_t until,
			 segment_rows_fn *callback, void *context, struct error *err);

/*
 * Return 1 if @segment has intact totals (see totals.h) and all its samples are in [@since,
 * @until), 0 if not, or -errno.
 */
int segment_has_totals(struct segment *segment, int64_t since, int64_t until, struct error *err);
/* Pass the totals rows of @image to @callback. Valid only after segment_has_totals() returned 1. */
int segment_read_totals(struct segment *segment, uint32_t image, segment_rows_fn *callback,
			void *context, struct error *err);

/* A time range in Unix seconds, and the buckets into which it is divided. */
struct wait_range {
	int64_t since, until;
	/* Buckets start at @bucket_origin plus a multiple of this. 0 selects a single bucket. */
	uint32_t bucket_seconds;
	int64_t bucket_origin;
};

typedef int segment_waits_fn(const struct wait_row *rows, size_t row_count, void *context);

/*
 * Pass to @callback, as segment_read_samples() does, the parts of the waits that lie in @range.
 * This loads the segment's stacks. Returns 0 or -errno.
 */
int segment_read_waits(struct segment *segment, const struct wait_range *range,
		       segment_waits_fn *callback, void *context, struct error *err);

typedef int segment_wait_run_fn(const struct wait_run *run, void *context);

/*
 * Like segment_read_waits(), but pass the waits in their stored form, clipped to [@since, @until).
 * Their buckets are those of @segment.
 */
int segment_read_wait_runs(struct segment *segment, int64_t since, int64_t until,
			   segment_wait_run_fn *callback, void *context, struct error *err);

/* A negative result of a callback stops the read, as for segment_rows_fn. */
struct segment_memory_visitor {
	/* Receives each process's records in time order. May be NULL. */
	int (*visit_usage)(const struct memory_usage *usage, void *context);
	int (*visit_oom_kill)(const struct oom_kill *kill, void *context); /* may be NULL */
	void *context;
};

/*
 * Pass all usage records and OOM kills of @segment to @visitor. Reading only the OOM kills needs no
 * I/O. Returns 0 or -errno.
 */
int segment_read_memory(struct segment *segment, const struct segment_memory_visitor *visitor,
			struct error *err);

/*
 * Pass to @callback, as segment_read_samples() does, the rows of UNIT_BYTES of all images. This
 * loads the segment's stacks. Returns 0 or -errno.
 */
int segment_read_memory_rows(struct segment *segment, int64_t since, int64_t until,
			     segment_rows_fn *callback, void *context, struct error *err);

/*
 * Read the dynamic symbols of @image into the zero-initialized @table, which the caller frees. If
 * the segment is damaged, frames may reference entries that are absent or named "". Returns 0 or
 * -errno.
 */
int segment_read_dynsym_table(struct segment *segment, uint32_t image, struct dynsym_table *table,
			      struct error *err);

#endif
