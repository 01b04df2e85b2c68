/*
 * Adjacent records of one task form a series. No block depends on another, so a damaged block
 * cannot change the sizes in later ones.
 */
#include "libdb/format/usage_codec.h"

#include <sys/param.h>

/* These values are part of the on-disk format. */
enum {
	SIZE_SHIFT,
	TASKS,
	RECORD_COUNTS,
	SECONDS,
	ANON_SIZES,
	SHARED_SIZES,
	SWAP_SIZES,
};

/* Return the number of low bits that are 0 in all sizes; usually those of the page size. */
static uint8_t find_size_shift(const struct memory_usage *records, size_t record_count)
{
	uint64_t bits = 0;
	for (const struct memory_usage *record = records; record < records + record_count; record++)
		bits |= record->sizes.anon_bytes | record->sizes.shared_bytes |
			record->sizes.swap_bytes;
	return __builtin_ctzg(bits, 0);
}

static void encode_size(struct buffer *column, uint64_t size, uint64_t previous, uint8_t shift)
{
	buffer_add_zigzag(column, (size >> shift) - (previous >> shift));
}

/* Encode the first series in @records, and return its record count. */
static size_t encode_series(const struct memory_usage *records, size_t record_count,
			    int64_t first_second, uint8_t shift, struct buffer *columns)
{
	struct memory_usage previous = { .second = first_second };
	size_t count = 0;
	for (; count < record_count && records[count].task == records[0].task; count++) {
		const struct memory_sizes *sizes = &records[count].sizes;
		buffer_add_zigzag(&columns[SECONDS],
				  (uint64_t)records[count].second - previous.second);
		encode_size(&columns[ANON_SIZES], sizes->anon_bytes, previous.sizes.anon_bytes,
			    shift);
		encode_size(&columns[SHARED_SIZES], sizes->shared_bytes,
			    previous.sizes.shared_bytes, shift);
		encode_size(&columns[SWAP_SIZES], sizes->swap_bytes, previous.sizes.swap_bytes,
			    shift);
		previous = records[count];
	}
	buffer_add_uleb(&columns[RECORD_COUNTS], count);
	return count;
}

void usage_codec_encode_block(const struct memory_usage *records, size_t record_count,
			      int64_t start_ms, struct block *block)
{
	int64_t first_second = records[0].second, last_second = first_second;
	for (size_t i = 1; i < record_count; i++) {
		first_second = MIN(first_second, records[i].second);
		last_second = MAX(last_second, records[i].second);
	}
	block->kind = FILE_MEMORY;
	block->first = (uint64_t)first_second - start_ms / 1000;
	block->count = (uint64_t)last_second - first_second + 1;

	uint8_t shift = find_size_shift(records, record_count);
	buffer_add_u8(&block->columns[SIZE_SHIFT], shift);
	int64_t task = 0;
	for (size_t i = 0; i < record_count;) {
		buffer_add_zigzag(&block->columns[TASKS], records[i].task - task);
		task = records[i].task;
		i += encode_series(records + i, record_count - i, first_second, shift,
				   block->columns);
	}
}

static uint64_t get_first_second(const struct usage_decoder *decoder)
{
	return decoder->start_ms / 1000 + decoder->reader->first;
}

static bool decode_series(struct usage_decoder *decoder)
{
	struct cursor *columns = decoder->reader->columns;
	if (!cursor_get_remaining(&columns[TASKS]))
		return false;
	if (!columns[SIZE_SHIFT].offset)
		decoder->size_shift = cursor_read_u8(&columns[SIZE_SHIFT]);
	decoder->record = (struct memory_usage){
		.second = get_first_second(decoder),
		.task = decoder->record.task + (uint32_t)cursor_read_zigzag(&columns[TASKS]),
	};
	decoder->remaining_series_records = cursor_read_uleb(&columns[RECORD_COUNTS]);
	decoder->failed = decoder->size_shift >= 64 || !decoder->remaining_series_records;
	return !decoder->failed;
}

static uint64_t decode_size_difference(struct usage_decoder *decoder, int column)
{
	return (uint64_t)cursor_read_zigzag(&decoder->reader->columns[column])
	       << decoder->size_shift;
}

bool usage_codec_decode_record(struct usage_decoder *decoder)
{
	if (decoder->failed || (!decoder->remaining_series_records && !decode_series(decoder)))
		return false;
	struct cursor *columns = decoder->reader->columns;
	struct memory_usage *record = &decoder->record;
	decoder->remaining_series_records--;
	record->second += (uint64_t)cursor_read_zigzag(&columns[SECONDS]);
	record->sizes.anon_bytes += decode_size_difference(decoder, ANON_SIZES);
	record->sizes.shared_bytes += decode_size_difference(decoder, SHARED_SIZES);
	record->sizes.swap_bytes += decode_size_difference(decoder, SWAP_SIZES);
	decoder->failed = record->second < 0 ||
			  record->second - get_first_second(decoder) >= decoder->reader->count;
	for (int column = SIZE_SHIFT; column <= SWAP_SIZES; column++)
		decoder->failed |= columns[column].failed;
	return !decoder->failed;
}
