#include "libdb/maintenance/totals.h"

#include <fcntl.h>

#include "libdb/amendment.h"
#include "libdb/format/rows.h"
#include "libdb/segment.h"
#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/file.h"

/* The maximum number of rows per block, which limits memory usage. */
#define ROWS_MAX (1 << 17)
/* Totals are stored only if they reduce the row count by at least this factor. */
#define REDUCTION_FACTOR_MIN 4

struct totals {
	struct segment *segment;
	/* maps each task to the first task that differs only in ids and thread name */
	uint32_t *representative_tasks;
	struct row_set rows;		   /* rows of the next block */
	int64_t first_second, last_second; /* time range of the samples in @rows */
	uint64_t input_row_count, output_row_count;
	struct buffer file;
};

static void totals_free(struct totals *totals)
{
	segment_close(totals->segment);
	free(totals->representative_tasks);
	row_set_free(&totals->rows);
	buffer_free(&totals->file);
}

static int merge_tasks(struct totals *totals)
{
	const struct segment *segment = totals->segment;
	cleanup(pool_free) struct pool group_keys = {};
	cleanup(array_free) ARRAY(uint32_t) first_tasks = {};
	if (!(totals->representative_tasks =
		      calloc(segment->tasks.count + 1, sizeof(*totals->representative_tasks))))
		return -ENOMEM;
	for (uint32_t task_index = 0; task_index < segment->tasks.count; task_index++) {
		/* A segment's strings are interned, so they can be compared by address. */
		const struct task_info *task = &segment->tasks.items[task_index];
		const uintptr_t fields[] = {
			task->executable_image,	  task->uid,
			(uintptr_t)task->comm,	  (uintptr_t)task->cgroup,
			(uintptr_t)task->service, (uintptr_t)task->container,
			(uintptr_t)task->script,
		};
		long group_index = pool_intern(&group_keys, fields, sizeof(fields));
		if (group_index < 0 || ((size_t)group_index >= first_tasks.count &&
					!array_push(&first_tasks, task_index)))
			return -ENOMEM;
		totals->representative_tasks[task_index] = first_tasks.items[group_index];
	}
	return 0;
}

/*
 * All rows are assigned to the block's first second, but the block's range covers the original
 * sample times.
 */
static int flush_block(struct totals *totals)
{
	if (!totals->rows.entries.count)
		return 0;
	array_for_each(row, &totals->rows.entries)
		row->second = totals->first_second;
	size_t row_count = rows_merge(totals->rows.entries.items, totals->rows.entries.count);
	cleanup(block_free) struct block block = {};
	rows_encode(totals->rows.entries.items, row_count, &totals->segment->run,
		    totals->segment->info.start_ms, &block);
	block.kind = FILE_TOTALS;
	block.count = totals->last_second - totals->first_second + 1;
	totals->output_row_count += row_count;
	row_set_free(&totals->rows);
	return block_has_allocation_failure(&block) ? -ENOMEM
						    : block_serialize(&block, &totals->file);
}

static int add_row(struct totals *totals, struct sample_row row)
{
	totals->first_second =
		totals->rows.entries.count ? MIN(totals->first_second, row.second) : row.second;
	totals->last_second =
		totals->rows.entries.count ? MAX(totals->last_second, row.second) : row.second;
	row.task = totals->representative_tasks[row.task];
	row.cpu = 0;
	row.second = 0;
	if (!row_set_add(&totals->rows, &row))
		return -ENOMEM;
	return totals->rows.entries.count < ROWS_MAX ? 0 : flush_block(totals);
}

static int aggregate_rows(const struct sample_row *rows, size_t row_count, void *context)
{
	struct totals *totals = context;
	int ret = 0;
	totals->input_row_count += row_count;
	for (size_t i = 0; ret == 0 && i < row_count; i++)
		ret = add_row(totals, rows[i]);
	return ret;
}

static int aggregate_segment(struct totals *totals, struct error *err)
{
	struct segment *segment = totals->segment;
	int ret = merge_tasks(totals);
	for (uint32_t image = 0; ret == 0 && image < segment->images.count; image++) {
		ret = segment_read_samples(segment, image, INT64_MIN, INT64_MAX, aggregate_rows,
					   totals, err);
		if (ret == 0)
			ret = flush_block(totals);
	}
	if (segment->damaged_block_count ||
	    totals->output_row_count * REDUCTION_FACTOR_MIN > totals->input_row_count)
		totals->file.size = 0;
	return ret == -ENOMEM ? error_no_memory(err) : ret;
}

static int save_totals(struct segment *segment, const struct buffer *file, struct error *err)
{
	char path[BLOCK_PATH_SIZE];
	block_format_file_path(path, segment->info.id, FILE_TOTALS, 0);
	int ret = file_replace(segment->directory_fd, basename(path), file->data, file->size);
	if (ret == 0 && fsync(segment->directory_fd) < 0)
		ret = -errno;
	if (ret < 0)
		return error_sys(err, -ret, "cannot write %s/samples/%s", segment->store->path,
				 path);
	return 0;
}

int totals_write(struct store *store, int64_t id, struct error *err)
{
	cleanup(totals_free) struct totals totals = {};
	int ret = segment_open(store, id, &totals.segment, err);
	if (ret == 0)
		ret = aggregate_segment(&totals, err);
	if (ret == 0 && totals.file.size)
		ret = save_totals(totals.segment, &totals.file, err);
	if (ret < 0 && ret != -EBADMSG)
		return ret;
	return amendment_set_totals_length(store, id, totals.file.size, err);
}
