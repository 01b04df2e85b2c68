/* Encoding and decoding the blocks of a segment's file `waits`. Internal to libdb. */
#ifndef WAIT_CODEC_H
#define WAIT_CODEC_H
#include "libdb/format/block.h"
#include "libdb/format/store_types.h"
#include "libdb/format/wait_run.h"

/* A value is stored as a mantissa and a decimal exponent below this count. */
#define WAIT_EXPONENT_COUNT 4

/* A wait that lasts until the end of the segment, unless a later block closes it. */
struct open_wait {
	struct wait_info info;
	uint64_t id;	    /* unique in the segment */
	uint64_t offset_us; /* the start of the wait, relative to the start of the segment */
};

/* The changes that one commit makes to the set of open waits. Both arrays are sorted by id. */
struct open_wait_changes {
	ARRAY(struct open_wait) opened;
	ARRAY(uint64_t) closed_ids;
};

void open_wait_changes_free(struct open_wait_changes *changes);

/*
 * Encode @changes and @run_count @runs, which @segment commits at its end_ms, into the
 * zero-initialized @block. @runs must be sorted by wait_info_compare() and then by time.
 * @block->count remains 0 if there is nothing to store.
 */
void wait_codec_encode_block(const struct open_wait_changes *changes, const struct wait_run *runs,
			     size_t run_count, const struct segment_info *segment,
			     struct block *block);

/*
 * Decode the changes in the current block of @reader, whose columns are decoded, into the
 * zero-initialized @changes. Call this before decoding the block's runs. Task and node indexes are
 * not validated. Returns 0, -ENOMEM or -EBADMSG.
 */
[[nodiscard]] int wait_codec_decode_changes(struct block_reader *reader,
					    struct open_wait_changes *changes);

/* The caller sets the first two fields and zeroes the others for each block. */
struct wait_run_decoder {
	struct block_reader *reader; /* positioned at a block whose columns are decoded */
	const struct segment_info *segment;
	struct wait_run run; /* the current run */
	uint64_t remaining_series_runs;
	bool failed;
};

/*
 * Decode the next run into @decoder->run. Returns false at the end, or on invalid data, which sets
 * @decoder->failed. Task and node indexes are not validated.
 */
bool wait_codec_decode_run(struct wait_run_decoder *decoder);

/* Return the start of the bucket of @segment that has the index @bucket, in Unix time. */
static inline int64_t wait_codec_get_bucket_second(const struct segment_info *segment,
						   uint64_t bucket)
{
	return (segment->start_ms / 1000 / segment->bucket_seconds + bucket) *
	       segment->bucket_seconds;
}

#endif
