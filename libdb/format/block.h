/*
 * The block format of segment files. A block consists of several byte columns that are compressed
 * and checksummed together. Its header has a kind, an image index and a range (of seconds, nodes or
 * entries), and can be read without decompression. A reader resynchronizes at the next valid block
 * after a damaged one. Internal to libdb.
 */
#ifndef BLOCK_H
#define BLOCK_H
#include "libutil/buffer.h"
#include "libutil/cursor.h"

#define BLOCK_VERSION 2
#define BLOCK_COLUMNS_MAX 16
#define BLOCK_SIZE_MAX (256 << 20) /* maximum uncompressed size */

/* These values are part of the on-disk format, where they identify block kinds. */
enum file_kind {
	FILE_SAMPLES = 0,
	FILE_DYNSYM = 1,
	FILE_TOTALS = 2,
	FILE_STACKS = 3,
	FILE_MANIFEST = 4,
	FILE_SETTINGS = 5,
	FILE_WAITS = 6,
	/* A block in the file of FILE_WAITS that also opens or closes waits. */
	FILE_OPEN_WAITS = 7,
	FILE_MEMORY = 8, /* memory usage records */
	/* A block in the file of FILE_MEMORY, with rows of the events of UNIT_BYTES. */
	FILE_MEMORY_ROWS = 9,
	/*
	 * The file `common`, which holds the sample and dynamic symbol blocks of all images while
	 * those blocks are small. No block has this kind.
	 */
	FILE_SHARED
};

/* Return the kind of the file in which blocks of @kind are stored, unless they are shared. */
static inline enum file_kind block_get_file_kind(enum file_kind kind)
{
	if (kind == FILE_OPEN_WAITS)
		return FILE_WAITS;
	return kind == FILE_MEMORY_ROWS ? FILE_MEMORY : kind;
}

/* Format the path of a segment's file or directory, relative to samples/, into @path. */
#define BLOCK_PATH_SIZE 64
void block_format_file_path(char path[static BLOCK_PATH_SIZE], int64_t segment_id,
			    enum file_kind kind, uint32_t image);
void block_format_directory_path(char path[static BLOCK_PATH_SIZE], int64_t segment_id);

struct block {
	enum file_kind kind;
	uint32_t image;
	uint64_t first, count; /* range of seconds, nodes or entries */
	uint64_t sample_count; /* sample blocks only: period count of on-CPU events */
	uint64_t value;	       /* sample blocks only: sum of the row values */
	struct buffer columns[BLOCK_COLUMNS_MAX];
};

void block_free(struct block *block);
/* Return whether an allocation failed for any column of @block. */
bool block_has_allocation_failure(const struct block *block);

/* Append the serialized form of @block to @out. Returns 0 or -errno. */
int block_serialize(const struct block *block, struct buffer *out);

struct block_reader {
	struct cursor file;
	uint32_t damaged_block_count;
	/* The remaining fields describe the current block. */
	struct cursor serialized; /* the entire block, including its header */
	uint8_t version;
	enum file_kind kind;
	uint64_t image;
	uint64_t first, count;
	struct cursor payload;
	struct buffer decompressed;
	struct cursor columns[BLOCK_COLUMNS_MAX];
};

/* Advance to the next block in @reader->file with a valid checksum. Returns false at the end. */
bool block_read_next(struct block_reader *reader);

/*
 * Decode the current block into @reader->columns; absent columns are empty. Returns 0, -ENOMEM, or
 * -EBADMSG, which also increments the damaged block count.
 */
int block_decode_columns(struct block_reader *reader);

void block_reader_free(struct block_reader *reader);

#endif
