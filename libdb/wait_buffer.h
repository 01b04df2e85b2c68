/*
 * The waits of a writer: the runs for its next batch, and the open waits. Closing an open wait
 * revokes it and adds an ordinary wait. Internal to libdb.
 */
#ifndef WAIT_BUFFER_H
#define WAIT_BUFFER_H
#include "libdb/format/wait_codec.h"
#include "libutil/map.h"

/* Zero-initialize a buffer, and then set @start_ms and @bucket_seconds to those of the segment. */
struct wait_buffer {
	int64_t start_ms;
	uint32_t bucket_seconds;
	ARRAY(struct wait_run) runs;
	struct map run_index_by_hash; /* index in @runs plus 1 */
	uint64_t merge_count;	      /* the seed for choosing the CPU of a merged run */
	bool has_copied_runs;	      /* they are stored without loss of precision */
	struct map open_waits;	      /* id to struct open_wait */
	uint64_t next_id, first_unstored_id;
	struct open_wait_changes changes; /* @opened is used only during encoding */
	/* The rounding errors so far, which are carried over to later values. */
	uint64_t remainder_ns;
	int64_t remainders_us[WAIT_EXPONENT_COUNT];
};

void wait_buffer_free(struct wait_buffer *buffer);

/* These functions implement their counterparts in writer.h. */
int wait_buffer_add_wait(struct wait_buffer *buffer, const struct wait_info *info, int64_t start_ns,
			 int64_t end_ns, uint64_t weight_ns);
int wait_buffer_add_run(struct wait_buffer *buffer, const struct wait_run *run,
			uint32_t bucket_seconds);
long wait_buffer_open_wait(struct wait_buffer *buffer, const struct wait_info *info,
			   int64_t start_ns);
int wait_buffer_close_wait(struct wait_buffer *buffer, long handle, int64_t end_ns,
			   const struct waker *waker);

/* Return the number of records that the next batch will contain, at most. */
size_t wait_buffer_get_record_count(const struct wait_buffer *buffer);
/* Return the approximate memory of the open waits, in bytes. */
size_t wait_buffer_get_memory_usage(const struct wait_buffer *buffer);

/*
 * Move the buffered runs and changes into the zero-initialized @block of @segment. @block->count
 * remains 0 if there are none. Returns false when out of memory.
 */
bool wait_buffer_encode_block(struct wait_buffer *buffer, const struct segment_info *segment,
			      struct block *block);

/* Like wait_buffer_encode_block(), but leave @buffer unchanged. */
bool wait_buffer_encode_copy(const struct wait_buffer *buffer, const struct segment_info *segment,
			     struct block *block);

#endif
