/* Encoding and decoding the sample rows in the blocks of a sample file. Internal to libdb. */
#ifndef ROWS_H
#define ROWS_H
#include "libdb/format/block.h"
#include "libdb/format/model.h"
#include "libutil/array.h"
#include "libutil/map.h"

/*
 * Sort @rows, with the image as the primary key, and merge equal rows in place. Returns the new row
 * count.
 */
size_t rows_merge(struct sample_row *rows, size_t row_count);

/*
 * A set of rows that merges duplicates on insertion, for input with many duplicates.
 * Zero-initialize before use.
 */
struct row_set {
	ARRAY(struct sample_row) entries;
	struct map index_by_hash; /* row hash to index in @entries plus 1 */
};

void row_set_free(struct row_set *set);
/* Insert @row, or add its weights to an equal row. Returns false when out of memory. */
bool row_set_add(struct row_set *set, const struct sample_row *row);
/* Return the row to which row_set_add() would add the weights of @row, or NULL. */
struct sample_row *row_set_find_row(const struct row_set *set, const struct sample_row *row);

/*
 * Encode @row_count merged @rows of one image into the zero-initialized @block. @run and @start_ms
 * describe the segment.
 */
void rows_encode(const struct sample_row *rows, size_t row_count, const struct run_info *run,
		 int64_t start_ms, struct block *block);

struct row_decoder {
	struct block_reader *reader; /* positioned at a block whose columns are decoded */
	const struct run_info *run;
	uint32_t image;
	/*
	 * The caller zeroes the remaining fields for each block, and sets previous_row.second to
	 * the block's first second.
	 */
	struct sample_row previous_row;
	uint64_t remaining_group_rows;
	bool failed;
};

/*
 * Decode up to @capacity rows into @rows. Returns their count, or 0 at the end. Task and node
 * indexes are not validated.
 */
size_t rows_decode(struct row_decoder *decoder, struct sample_row *rows, size_t capacity);

#endif
