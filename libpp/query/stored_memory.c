#include "libpp/query/stored_memory.h"

#include "libpp/query/scan.h"
#include "libutil/error.h"

void stored_memory_free(struct stored_memory *memory)
{
	array_free(&memory->usage);
	array_free(&memory->rows);
	segment_reader_free(&memory->reader);
	scan_free(&memory->scan);
}

static int append_usage(const struct memory_usage *usage, void *context)
{
	struct stored_memory *memory = context;
	return array_push(&memory->usage, *usage) ? 0 : -ENOMEM;
}

/*
 * Until resolve_stacks(), the ->stack of a row is a node of the batch. The batch gets one
 * placeholder row for each such node, with the node as its time.
 */
static int append_rows(const struct sample_row *rows, size_t row_count, void *context)
{
	struct stored_memory *memory = context;
	struct segment_reader *reader = &memory->reader;
	for (const struct sample_row *row = rows; row < rows + row_count; row++) {
		if (!reader->tasks[row->task].is_selected)
			continue;
		long task = segment_reader_add_task(reader, row->task);
		long node = segment_reader_add_leaf_node(reader, row->caller_node, row->leaf_frame);
		const struct memory_row placeholder = { .bytes = 1, .time = node, .stack = node };
		if (task < 0 || node < 0 ||
		    memory_rows_add(&memory->scan.batch.memory_rows, &placeholder) < 0 ||
		    !array_push(&memory->rows, (struct stored_byte_row){ *row, task, node }))
			return -ENOMEM;
	}
	return 0;
}

static int resolve_stacks(struct stored_memory *memory, struct error *err)
{
	struct symbolization_batch *batch = &memory->scan.batch;
	autofree uint32_t *stacks = calloc(batch->nodes.count + 1, sizeof(*stacks));
	int ret = stacks ? symbolization_batch_resolve(batch, err) : -ENOMEM;
	if (ret < 0)
		return ret;
	array_for_each(placeholder, &batch->memory_loader->rows.entries)
		stacks[placeholder->time] = placeholder->stack;
	array_for_each(row, &memory->rows)
		row->stack = stacks[row->stack];
	return 0;
}

int stored_memory_read(struct stored_memory *memory, struct segment *segment, struct error *err)
{
	struct scan *scan = &memory->scan;
	struct segment_reader *reader = &memory->reader;
	*reader = (struct segment_reader){ .scan = scan, .segment = segment, .err = err };
	scan->batch.memory_loader =
		memory_loader_create(scan->profile, scan->spec, 0, scan->options);
	int ret = scan->batch.memory_loader ? segment_reader_init(reader) : -ENOMEM;
	const struct segment_memory_visitor visitor = { append_usage, .context = memory };
	if (ret == 0)
		ret = segment_read_memory(segment, &visitor, err);
	if (ret == 0 && segment->memory_length)
		ret = segment_reader_read_stacks(reader);
	if (ret == 0)
		ret = segment_read_memory_rows(segment, reader->since, reader->until, append_rows,
					       memory, err);
	/* The symbols of a segment that was deleted meanwhile may have been deleted with it. */
	if (ret == 0)
		ret = segment_check_present(segment, err);
	if (ret == 0)
		ret = resolve_stacks(memory, err);
	return ret == -ENOMEM ? error_no_memory(err) : ret;
}
