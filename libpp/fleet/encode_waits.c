#include "libpp/fleet/encode_waits.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libpp/fleet/wire.h"

static int compare_waits(const void *left, const void *right)
{
	const struct resolved_wait *a = left, *b = right;
	return COMPARE(a->time, b->time) ?: COMPARE(a->task, b->task) ?:
	       COMPARE(a->stack, b->stack) ?: COMPARE(a->is_truncated, b->is_truncated) ?:
	       COMPARE(a->kind, b->kind) ?: COMPARE(a->object, b->object) ?:
	       COMPARE(a->waker_kind, b->waker_kind) ?: COMPARE(a->waker_stack, b->waker_stack) ?:
	       COMPARE(a->is_waker_truncated, b->is_waker_truncated) ?:
	       strcmp(a->waker_comm ?: "", b->waker_comm ?: "");
}

void encode_merge_waits(struct resolved_wait_list *waits)
{
	array_sort(&waits->entries, compare_waits);
	size_t count = 0;
	array_for_each(wait, &waits->entries) {
		if (count && compare_waits(&waits->entries.items[count - 1], wait) == 0)
			resolved_wait_accumulate(&waits->entries.items[count - 1], wait);
		else
			waits->entries.items[count++] = *wait;
	}
	waits->entries.count = count;
}

static void add_wait_columns(const struct encode_stacks *stacks, const struct resolved_wait *waits,
			     size_t count, struct buffer *out)
{
	autofree const struct profile_task **tasks = calloc(count + 1, sizeof(*tasks));
	if (!tasks) {
		out->failed = true;
		return;
	}
	for (size_t i = 0; i < count; i++)
		tasks[i] = stacks->profile->tasks.items[waits[i].task];
	encode_task_columns(tasks, count, stacks->format, out);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u64, stacks->stack_ids[waits[i].stack]);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u8, waits[i].is_truncated);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u8, waits[i].kind);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u8, waits[i].object);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u8, waits[i].waker_kind);
	ENCODE_HIT_COLUMN(out, count, wire_add_string, waits[i].waker_comm ?: "");
	ENCODE_HIT_COLUMN(out, count, buffer_add_u64, stacks->stack_ids[waits[i].waker_stack]);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u8, waits[i].is_waker_truncated);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u32, waits[i].sample_count);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u32, waits[i].continued_count);
	ENCODE_HIT_COLUMN(out, count, buffer_add_u64, waits[i].microseconds);
}

bool encode_compute_wait_digest(const struct encode_wait_row *row, uint64_t *digest)
{
	uint64_t sum =
		map_mix_hash(encode_get_row_end_ms(&row->header), row->no_waits_reason != NULL);
	cleanup(buffer_free) struct buffer hit = {};
	for (size_t i = 0; i < row->wait_count; i++) {
		hit.size = 0;
		add_wait_columns(row->stacks, &row->waits[i], 1, &hit);
		if (hit.failed)
			return false;
		sum += XXH3_64bits(hit.data, hit.size);
	}
	*digest = sum;
	return true;
}

void encode_wait_row(const struct encode_wait_row *row, uint64_t digest, struct buffer *out)
{
	uint64_t sample_count = 0;
	for (size_t i = 0; i < row->wait_count; i++)
		sample_count +=
			row->waits[i].sample_count + (uint64_t)row->waits[i].continued_count;
	encode_row_header(&row->header, out);
	buffer_add_u8(out, !row->no_waits_reason);
	wire_add_string(out, row->no_waits_reason ?: "");
	buffer_add_u64(out, digest);
	buffer_add_u64(out, sample_count);
	add_wait_columns(row->stacks, row->waits, row->wait_count, out);
}
