/* Encoding and decoding the blocks of memory usage records. Internal to libdb. */
#ifndef USAGE_CODEC_H
#define USAGE_CODEC_H
#include "libdb/format/block.h"
#include "libdb/format/memory.h"

/*
 * Encode @record_count > 0 @records into the zero-initialized @block, in their order. Adjacent
 * records of one task are stored as differences. @start_ms is the start of the segment.
 */
void usage_codec_encode_block(const struct memory_usage *records, size_t record_count,
			      int64_t start_ms, struct block *block);

/* The caller sets the first two fields for each block, and zeroes the others. */
struct usage_decoder {
	struct block_reader *reader; /* positioned at a block whose columns are decoded */
	int64_t start_ms;
	struct memory_usage record;
	uint64_t remaining_series_records;
	uint8_t size_shift;
	bool failed;
};

/*
 * Decode the next record into @decoder->record. Returns false at the end, or after setting
 * @decoder->failed. The task index is not validated.
 */
bool usage_codec_decode_record(struct usage_decoder *decoder);

#endif
