#include "libdb/segment_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "libdb/format/rows.h"
#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/file.h"

#define ROW_BATCH_SIZE 512

void segment_file_close(struct segment_file *file)
{
	*file->damaged_block_count += file->reader.damaged_block_count ?: file->is_truncated;
	block_reader_free(&file->reader);
	buffer_free(&file->contents);
}

int segment_file_read_range(struct segment_file *file, enum file_kind kind, uint32_t image,
			    uint64_t start, uint64_t end, struct buffer *out, struct error *err)
{
	struct store *store = file->segment->store;
	char path[BLOCK_PATH_SIZE];
	block_format_file_path(path, file->segment->info.id, kind, image);
	struct segment *segment = file->segment;
	autoclose int fd = openat(segment->directory_fd, basename(path),
				  O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct stat st = {};
	if ((fd < 0 || fstat(fd, &st) < 0) && errno != ENOENT && segment->directory_fd >= 0)
		return error_sys(err, errno, "cannot open %s/samples/%s", store->path, path);
	int ret = fd < 0 ? segment_check_present(segment, err) : 0;
	if (ret < 0)
		return ret;

	file->is_truncated = (uint64_t)st.st_size < end;
	uint64_t length = MAX(MIN(end, (uint64_t)st.st_size), start) - start;
	uint8_t *destination = buffer_reserve(out, length);
	ret = destination ? file_read_at(fd, destination, length, start) : -ENOMEM;
	/* An I/O error, such as an unreadable sector, also counts as damage. */
	if (ret == -EIO) {
		file->is_truncated = true;
		return 0;
	}
	if (ret < 0)
		return error_sys(err, -ret, "cannot read %s/samples/%s", store->path, path);
	out->size += length;
	return 0;
}

int segment_file_read(struct segment_file *file, enum file_kind kind, uint32_t image,
		      uint64_t length, struct error *err)
{
	int ret = 0;
	if (length && file->segment->backend)
		ret = file->segment->backend->read_file(file, kind, image, err);
	else if (length)
		ret = segment_file_read_range(file, kind, image, 0, length, &file->contents, err);
	file->reader.file = cursor_create(file->contents.data, file->contents.size);
	return ret == 0 && file->contents.failed ? error_no_memory(err) : ret;
}

int64_t segment_file_get_block_second(const struct segment_file *file, uint64_t offset_seconds)
{
	return file->segment->info.start_ms / 1000 + file->reader.first + offset_seconds;
}

/*
 * Compact @rows to those in [@since, @until) and return their count. An out-of-range task or node
 * index fails @decoder.
 */
static size_t select_rows(const struct segment *segment, struct row_decoder *decoder,
			  struct sample_row *rows, size_t row_count, int64_t since, int64_t until)
{
	size_t selected_count = 0;
	for (struct sample_row *row = rows; row < rows + row_count; row++) {
		if (row->task >= segment->tasks.count || row->caller_node >= segment->node_count) {
			decoder->failed = true;
			break;
		}
		if (segment->lost_nodes && segment->lost_nodes[row->caller_node]) {
			row->caller_node = 0;
			row->is_truncated = true;
		}
		if (row->second >= since && row->second < until)
			rows[selected_count++] = *row;
	}
	return selected_count;
}

int segment_file_read_block_rows(struct segment_file *file, int64_t since, int64_t until,
				 segment_rows_fn *callback, void *context, struct error *err)
{
	struct block_reader *reader = &file->reader;
	int64_t first_second = segment_file_get_block_second(file, 0);
	if (first_second >= until || segment_file_get_block_second(file, reader->count) <= since)
		return 0;
	int ret = block_decode_columns(reader);
	if (ret < 0)
		return ret == -ENOMEM ? error_no_memory(err) : 0;

	struct row_decoder decoder = { reader, &file->segment->run, reader->image,
				       .previous_row.second = first_second };
	struct sample_row rows[ROW_BATCH_SIZE];
	for (size_t row_count;
	     ret >= 0 && (row_count = rows_decode(&decoder, rows, ROW_BATCH_SIZE));) {
		row_count = select_rows(file->segment, &decoder, rows, row_count, since, until);
		if (row_count)
			ret = callback(rows, row_count, context);
	}
	reader->damaged_block_count += decoder.failed;
	return MIN(ret, 0);
}
