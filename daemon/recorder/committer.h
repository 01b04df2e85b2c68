/*
 * The recorder's thread that commits batches to the store and runs retention, so that reading the
 * ring buffers never blocks on disk I/O.
 */
#ifndef COMMITTER_H
#define COMMITTER_H
#include "libdb/maintenance/retention.h"
#include "libdb/writer.h"

struct committer;
struct shared_status;

struct committer_setup {
	struct store *store; /* ownership passes to the committer */
	struct retention_limits limits;
	struct shared_status *status;
	int supervisor_fd;
	const char *command_session; /* NULL unless a command is recorded */
	uint64_t boot_id;
	const char *kernel_key;
};

/* Start the thread. Returns NULL on failure, after closing @setup->store. */
struct committer *committer_start(const struct committer_setup *setup);

/*
 * Queue @batch, which may be NULL, and take ownership of it. Set @starts_segment for the first
 * batch of a segment. Unless @flush_serial is 0, the supervisor receives the result once all
 * batches queued so far have been committed or a commit has failed. A failed batch stays queued and
 * is retried.
 */
void committer_queue_batch(struct committer *committer, struct batch *batch, bool starts_segment,
			   uint32_t flush_serial);

/* Append each batch whose commit has not finished to the preview @out. Returns 0 or -errno. */
int committer_encode_queued_batches(struct committer *committer, struct buffer *out);

struct committer_pressure {
	bool is_queue_full; /* the caller should drop samples until the queue shrinks */
	/* Set if the segment must end so that retention can delete data in small increments. */
	bool should_end_segment;
};

struct committer_pressure committer_get_pressure(struct committer *committer);

/*
 * Commit the queued batches, join the thread and free @committer. Returns 0, or -errno with @err
 * set if a batch was not committed.
 */
int committer_stop(struct committer *committer, struct error *err);

#endif
