#include "libdb/format/block.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <zstd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libutil/array.h"
#include "libutil/cleanup.h"

#define COMPRESSION_LEVEL 6
/* These parameters limit the compressor's memory usage to about 1 MB. */
#define WINDOW_LOG 18
#define TABLE_LOG 16
/* Below this size, the overhead of a zstd frame exceeds the savings. */
#define COMPRESSION_MIN_SIZE 64
#define KIND_BITS 4
#define VERSION_1_KIND_BITS 2
#define VERSION_1_COLUMN_COUNT 6

static const uint8_t block_magic[] = { 0xf5, 'S' };

DEFINE_CLEANUP(ZSTD_CCtx *, ZSTD_freeCCtx)

void block_format_directory_path(char path[static BLOCK_PATH_SIZE], int64_t segment_id)
{
	snprintf(path, BLOCK_PATH_SIZE, "%" PRId64, segment_id);
}

void block_format_file_path(char path[static BLOCK_PATH_SIZE], int64_t segment_id,
			    enum file_kind kind, uint32_t image)
{
	static const char *const names[] = {
		[FILE_SAMPLES] = "samples", [FILE_DYNSYM] = "dump",   [FILE_TOTALS] = "totals",
		[FILE_STACKS] = "stacks",   [FILE_SHARED] = "common", [FILE_WAITS] = "waits",
		[FILE_MEMORY] = "memory",
	};
	if (kind == FILE_SAMPLES || kind == FILE_DYNSYM)
		snprintf(path, BLOCK_PATH_SIZE, "%" PRId64 "/%u.%s", segment_id, image,
			 names[kind]);
	else
		snprintf(path, BLOCK_PATH_SIZE, "%" PRId64 "/%s", segment_id, names[kind]);
}

void block_free(struct block *block)
{
	for (size_t i = 0; i < BLOCK_COLUMNS_MAX; i++)
		buffer_free(&block->columns[i]);
}

bool block_has_allocation_failure(const struct block *block)
{
	bool failed = false;
	for (size_t i = 0; i < BLOCK_COLUMNS_MAX; i++)
		failed |= block->columns[i].failed;
	return failed;
}

static int compress_columns(const struct block *block, size_t column_count, size_t total_size,
			    struct buffer *out)
{
	cleanup(ZSTD_freeCCtx_p) ZSTD_CCtx *zstd = ZSTD_createCCtx();
	ZSTD_outBuffer output = { .size = ZSTD_compressBound(total_size) + 64 * BLOCK_COLUMNS_MAX };
	output.dst = buffer_reserve(out, output.size);
	if (!zstd || !output.dst)
		return -ENOMEM;
	ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
	ZSTD_CCtx_setParameter(zstd, ZSTD_c_windowLog, WINDOW_LOG);
	ZSTD_CCtx_setParameter(zstd, ZSTD_c_hashLog, TABLE_LOG);
	ZSTD_CCtx_setParameter(zstd, ZSTD_c_chainLog, TABLE_LOG);
	ZSTD_CCtx_setPledgedSrcSize(zstd, total_size);

	/*
	 * A flush starts new entropy tables for the next column. After a short column, the overhead
	 * exceeds the savings.
	 */
	for (size_t i = 0; i < column_count; i++) {
		ZSTD_inBuffer column = { block->columns[i].data, block->columns[i].size, 0 };
		ZSTD_EndDirective directive = ZSTD_e_continue;
		if (i == column_count - 1)
			directive = ZSTD_e_end;
		else if (column.size >= 128)
			directive = ZSTD_e_flush;
		size_t unflushed_size = ZSTD_compressStream2(zstd, &output, &column, directive);
		if (ZSTD_isError(unflushed_size) ||
		    (directive != ZSTD_e_continue && unflushed_size))
			return -ENOMEM;
	}
	out->size += output.pos;
	return 0;
}

/*
 * Readers detect uncompressed columns by their size, so compressed data must be strictly smaller.
 */
static int add_columns(const struct block *block, size_t column_count, size_t total_size,
		       struct buffer *out)
{
	size_t start = out->size;
	if (total_size >= COMPRESSION_MIN_SIZE) {
		int ret = compress_columns(block, column_count, total_size, out);
		if (ret < 0 || out->size - start < total_size)
			return ret;
		out->size = start;
	}
	for (size_t i = 0; i < BLOCK_COLUMNS_MAX; i++)
		buffer_add(out, block->columns[i].data, block->columns[i].size);
	return out->failed ? -ENOMEM : 0;
}

/* The seed makes the checksum cover @version, which is stored outside the body. */
static uint32_t compute_checksum(uint8_t version, const void *body, size_t size)
{
	return XXH3_64bits_withSeed(body, size, version - 1);
}

int block_serialize(const struct block *block, struct buffer *out)
{
	cleanup(buffer_free) struct buffer body = {};
	buffer_add_uleb(&body, (uint64_t)block->image << KIND_BITS | block->kind);
	buffer_add_zigzag(&body, block->first);
	buffer_add_uleb(&body, block->count);
	size_t column_count = BLOCK_COLUMNS_MAX, total_size = 0;
	while (column_count && !block->columns[column_count - 1].size)
		column_count--;
	buffer_add_u8(&body, column_count);
	for (size_t i = 0; i < column_count; i++) {
		buffer_add_uleb(&body, block->columns[i].size);
		total_size += block->columns[i].size;
	}
	int ret = total_size > BLOCK_SIZE_MAX ? -EFBIG
					      : add_columns(block, column_count, total_size, &body);
	if (ret < 0)
		return ret;

	buffer_add(out, block_magic, sizeof(block_magic));
	buffer_add_u8(out, BLOCK_VERSION);
	buffer_add_uleb(out, body.size);
	buffer_add_u32(out, compute_checksum(BLOCK_VERSION, body.data, body.size));
	buffer_add(out, body.data, body.size);
	return out->failed ? -ENOMEM : 0;
}

static bool read_block(struct block_reader *reader)
{
	struct cursor cursor = reader->file;
	const void *start = cursor_read_bytes(&cursor, sizeof(block_magic));
	if (!start || memcmp(start, block_magic, sizeof(block_magic)) != 0)
		return false;
	reader->version = cursor_read_u8(&cursor);
	if (reader->version < 1 || reader->version > BLOCK_VERSION)
		return false;
	uint64_t size = cursor_read_uleb(&cursor);
	uint32_t checksum = cursor_read_u32(&cursor);
	reader->payload = cursor_read_slice(&cursor, size);
	if (cursor.failed ||
	    checksum != compute_checksum(reader->version, reader->payload.data, size))
		return false;
	uint64_t kind_and_image = cursor_read_uleb(&reader->payload);
	unsigned int kind_bits = reader->version == 1 ? VERSION_1_KIND_BITS : KIND_BITS;
	reader->kind = kind_and_image & ((1U << kind_bits) - 1);
	reader->image = kind_and_image >> kind_bits;
	reader->first = cursor_read_zigzag(&reader->payload);
	reader->count = cursor_read_uleb(&reader->payload);
	reader->serialized = cursor_read_slice(&reader->file, cursor.offset - reader->file.offset);
	return true;
}

bool block_read_next(struct block_reader *reader)
{
	for (bool is_resynchronizing = false; cursor_get_remaining(&reader->file);
	     is_resynchronizing = true) {
		if (read_block(reader))
			return true;
		reader->damaged_block_count += !is_resynchronizing;
		cursor_read_bytes(&reader->file, 1);
	}
	return false;
}

/*
 * Decompress the remainder of @columns, which must yield @total_size bytes, and point @columns at
 * the result.
 */
static int decompress_columns(struct block_reader *reader, struct cursor *columns,
			      uint64_t total_size)
{
	size_t size = cursor_get_remaining(columns);
	const void *frame = cursor_read_bytes(columns, size);
	if (ZSTD_getFrameContentSize(frame, size) != total_size)
		return -EBADMSG;
	uint8_t *destination = buffer_reserve(&reader->decompressed, total_size);
	if (!destination)
		return -ENOMEM;
	*columns = cursor_create(destination, total_size);
	return ZSTD_decompress(destination, total_size, frame, size) == total_size ? 0 : -EBADMSG;
}

int block_decode_columns(struct block_reader *reader)
{
	struct cursor payload = reader->payload;
	size_t column_count =
		reader->version == 1 ? VERSION_1_COLUMN_COUNT : cursor_read_u8(&payload);
	uint64_t sizes[BLOCK_COLUMNS_MAX] = {}, total_size = 0;
	for (size_t i = 0; i < column_count; i++) {
		uint64_t size = cursor_read_uleb(&payload);
		total_size += MIN(size, BLOCK_SIZE_MAX + 1);
		if (i < BLOCK_COLUMNS_MAX)
			sizes[i] = size;
	}
	int ret = 0;
	if (payload.failed || total_size > BLOCK_SIZE_MAX)
		ret = -EBADMSG;
	else if (cursor_get_remaining(&payload) != total_size)
		ret = decompress_columns(reader, &payload, total_size);
	for (size_t i = 0; ret == 0 && i < BLOCK_COLUMNS_MAX; i++)
		reader->columns[i] = cursor_read_slice(&payload, sizes[i]);
	reader->damaged_block_count += ret == -EBADMSG;
	return ret;
}

void block_reader_free(struct block_reader *reader)
{
	buffer_free(&reader->decompressed);
}
