/*
 * Writing one segment. A writer buffers samples in memory and performs no I/O.
 * writer_finalize_batch() moves the buffered data into a batch, which store_commit_batch() writes,
 * possibly on another thread. Functions that return an index return -ENOMEM when out of memory, or
 * -EOVERFLOW when the indexes are exhausted.
 */
#ifndef WRITER_H
#define WRITER_H
#include "libdb/format/dynsym.h"
#include "libdb/format/memory.h"
#include "libdb/format/wait_run.h"
#include "libdb/store.h"

struct batch;
struct writer;

/*
 * Create a writer with a copy of @run. Image 0 of every segment is `[unknown]`. Returns NULL when
 * out of memory.
 */
struct writer *writer_create(const char *session, const struct run_info *run, int64_t start_ms,
			     uint32_t bucket_seconds);
void writer_destroy(struct writer *writer);
DEFINE_CLEANUP(struct writer *, writer_destroy)

/* Return the index of @image or @task in the segment, adding it if necessary. */
long writer_intern_image(struct writer *writer, const struct image_info *image);
long writer_intern_task(struct writer *writer, const struct task_info *task);

/*
 * Add @entry to the dynamic symbol table of @image unless it is already present. Returns its frame
 * at position 0, or 0 on failure.
 */
uint64_t writer_intern_dynsym_entry(struct writer *writer, uint32_t image,
				    const struct dynsym_entry *entry);

/* Return the index of the stack node for @frame under @parent, adding it if necessary. */
long writer_intern_node(struct writer *writer, uint32_t parent, uint64_t frame);

/* Return the item @index that @writer has interned. Its strings last as long as @writer. */
struct image_info writer_get_image(const struct writer *writer, uint32_t index);
struct task_info writer_get_task(const struct writer *writer, uint32_t index);
struct stack_node writer_get_node(const struct writer *writer, uint32_t index);

/* Like writer_intern_dynsym_entry(), for the entry of @source_frame in the writer @source. */
uint64_t writer_copy_dynsym_entry(struct writer *writer, uint32_t image,
				  const struct writer *source, uint64_t source_frame);

/* Add @row. A row of UNIT_BYTES is stored apart from the samples, with CPU 0. */
int writer_add_row(struct writer *writer, const struct sample_row *row);
int writer_add_loss(struct writer *writer, int64_t second, enum loss_kind kind, uint64_t count);
/* Add the diagnostic @text. Duplicates are ignored, as are all after the first 64 in a segment. */
int writer_add_diagnostic(struct writer *writer, const char *text);

/*
 * Add a sample that stands for @weight_ns of waiting, spread evenly from @start_ns to @end_ns. All
 * times of waits are Unix times in ns. A time before the segment's start is replaced by that start,
 * and the weight is preserved. The time in each bucket is stored with an unbiased error of at most
 * 0.2%. Interruptible waits in one bucket that differ only in their CPU get one of those CPUs,
 * chosen at random by weight. Returns 0 or -errno.
 */
int writer_add_wait(struct writer *writer, const struct wait_info *info, int64_t start_ns,
		    int64_t end_ns, uint64_t weight_ns);

/*
 * Add a wait that began at @start_ns and has not ended. Until it is closed, it lasts to the end of
 * the segment, and later batches store nothing for it. Returns its handle, or -errno.
 */
long writer_open_wait(struct writer *writer, const struct wait_info *info, int64_t start_ns);

/*
 * End the open wait @handle at @end_ns, which may precede the last batch, and set its @waker. If
 * @end_ns is not after its start, the wait is cancelled. Returns 0 or -errno.
 */
int writer_close_wait(struct writer *writer, long handle, int64_t end_ns,
		      const struct waker *waker);

/*
 * Add @run of another segment, whose buckets are @bucket_seconds long, without any loss of time.
 * Returns 0 or -errno.
 */
int writer_add_wait_run(struct writer *writer, const struct wait_run *run, uint32_t bucket_seconds);

/*
 * Add a measurement of a process's memory. The records of a process must be added in time order,
 * and each segment needs a first one for every process. Returns 0 or -errno.
 */
int writer_add_memory_usage(struct writer *writer, const struct memory_usage *usage);
/* Add a copy of @kill. Returns 0 or -errno. */
int writer_add_oom_kill(struct writer *writer, const struct oom_kill *kill);

/* Return the number of rows, wait records and usage records buffered for the next batch. */
size_t writer_get_row_count(const struct writer *writer);

/*
 * Return the approximate memory that @writer retains until the segment ends, excluding buffered
 * rows.
 */
size_t writer_get_memory_usage(const struct writer *writer);

/*
 * Return a batch, which the caller frees, with all data added since the last call. Returns NULL
 * when out of memory, after which @writer can only be destroyed.
 */
struct batch *writer_finalize_batch(struct writer *writer, int64_t end_ms);

/*
 * Return a copy of the batch that writer_finalize_batch() would return, or NULL when out of memory.
 * That batch is not affected. The copy borrows strings, so it must be freed before the next change
 * to @writer.
 */
struct batch *writer_copy_pending_batch(struct writer *writer, int64_t end_ms);

void batch_free(struct batch *batch);
DEFINE_CLEANUP(struct batch *, batch_free)

/* Return an approximate upper bound on the disk space that @batch needs, in bytes. */
size_t batch_estimate_disk_size(const struct batch *batch);

/*
 * Write @batch atomically and durably. *@segment_id must be 0 for a writer's first batch, and is
 * set on success. Batches must be committed in creation order; a failed batch can be retried, and
 * must succeed before any later batch of its writer. A damaged catalog is rebuilt. Returns 0,
 * -ESTALE if the segment's directory or samples/ has been deleted, or another -errno.
 */
int store_commit_batch(struct store *store, const struct batch *batch, int64_t *segment_id,
		       struct error *err);

/* Call writer_finalize_batch() and commit the resulting batch with store_commit_batch(). */
int writer_commit(struct writer *writer, struct store *store, int64_t end_ms, int64_t *segment_id,
		  struct error *err);

#endif
