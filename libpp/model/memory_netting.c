#include "libpp/model/memory_netting.h"

#include <errno.h>

#include "libutil/cleanup.h"

void memory_rows_free(struct memory_rows *rows)
{
	array_free(&rows->entries);
	pool_free(&rows->keys);
}

int memory_rows_add(struct memory_rows *rows, const struct memory_row *row)
{
	const uint64_t key[] = {
		row->time,
		row->tracking_since_ms,
		(uint64_t)row->process << 32 | row->task,
		(uint64_t)row->stack << 32 | row->class << 1 | row->is_truncated,
	};
	long index = pool_intern(&rows->keys, key, sizeof(key));
	if (index < 0)
		return index;
	if ((size_t)index >= rows->entries.count)
		return array_push(&rows->entries, *row) ? 0 : -ENOMEM;
	/* Unsigned sums, because the values in a store are arbitrary. */
	struct memory_row *sum = &rows->entries.items[index];
	sum->bytes += (uint64_t)row->bytes;
	sum->sample_count += (uint64_t)row->sample_count;
	return 0;
}

/* The rows that may cancel each other have equal values of @group. */
struct grouped_row {
	uint64_t group;
	struct memory_row *row;
};

static int compare_grouped_rows(const void *left, const void *right)
{
	const struct grouped_row *a = left, *b = right;
	return COMPARE(a->group, b->group) ?: COMPARE(a->row, b->row);
}

static void subtract_release(struct memory_row *acquired, struct memory_row *released)
{
	int64_t bytes = MIN((uint64_t)acquired->bytes, -(uint64_t)released->bytes);
	acquired->sample_count -= (__int128)acquired->sample_count * bytes / acquired->bytes;
	acquired->bytes -= bytes;
	released->bytes += bytes;
}

/* Subtract the negative rows among the @count @rows from the positive ones. */
static void net_group(const struct grouped_row *rows, size_t count)
{
	for (size_t acquired = 0, released = 0; acquired < count && released < count;) {
		if (rows[acquired].row->bytes <= 0)
			acquired++;
		else if (rows[released].row->bytes >= 0)
			released++;
		else
			subtract_release(rows[acquired].row, rows[released].row);
	}
}

/* Net the rows of each process: by stack if @by_stack is set, else against incomplete stacks. */
static int net_processes(struct memory_rows *rows, const struct stack_identity *stacks,
			 bool by_stack)
{
	cleanup(array_free) ARRAY(struct grouped_row) grouped = {};
	array_for_each(row, &rows->entries) {
		const struct stack_identity *stack = &stacks[row->stack];
		bool is_complete = !row->is_truncated && !stack->has_lost_names;
		if (!row->bytes || (!by_stack && row->bytes > 0 && is_complete))
			continue;
		uint64_t group = map_mix_hash((uint64_t)row->process << 16 | row->class,
					      row->tracking_since_ms);
		if (by_stack)
			group = map_mix_hash(group, stack->hash);
		if (!array_push(&grouped, (struct grouped_row){ group, row }))
			return -ENOMEM;
	}
	array_sort(&grouped, compare_grouped_rows);
	for (size_t start = 0, end = 0; start < grouped.count; start = end) {
		while (end < grouped.count &&
		       grouped.items[end].group == grouped.items[start].group)
			end++;
		net_group(&grouped.items[start], end - start);
	}
	return 0;
}

int memory_rows_net(struct memory_rows *rows, const struct stack_identity *stacks)
{
	if (net_processes(rows, stacks, true) < 0 || net_processes(rows, stacks, false) < 0)
		return -ENOMEM;
	array_for_each(row, &rows->entries) {
		row->bytes = MAX(row->bytes, 0);
		row->sample_count = MAX(row->sample_count, row->bytes > 0);
	}
	return 0;
}
