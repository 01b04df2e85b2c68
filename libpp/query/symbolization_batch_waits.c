/* The waits and memory rows of a batch, whose symbolized stacks are passed to their loaders. */
#include "libpp/query/symbolization_batch.h"
#include "libutil/error.h"

int symbolization_batch_add_wait(struct symbolization_batch *batch, const struct batch_wait *item)
{
	const struct resolved_wait *wait = &item->wait;
	const uint64_t key[] = {
		(uint64_t)wait->stack << 32 | wait->task,
		(uint64_t)wait->waker_stack << 32 | wait->waker_kind << 24 | wait->kind << 16 |
			wait->object << 8 | wait->is_waker_truncated << 1 | wait->is_truncated,
		(uint64_t)item->tgid << 32 | item->tid,
		item->cpu,
		wait->time,
		(uintptr_t)wait->waker_comm,
	};
	long index = pool_intern(&batch->wait_keys, key, sizeof(key));
	if (index < 0)
		return index;
	if ((size_t)index >= batch->waits.count)
		return array_push(&batch->waits, *item) ? 0 : -ENOMEM;
	resolved_wait_accumulate(&batch->waits.items[index].wait, wait);
	return 0;
}

/*
 * Return an allocated array that maps each node that a wait or a memory row uses to its stack in
 * @loader, or NULL when out of memory.
 */
static uint32_t *add_stacks(struct symbolization_batch *batch, struct stack_loader *loader)
{
	autofree uint32_t *stacks = calloc(batch->nodes.count + 1, sizeof(*stacks));
	autofree bool *is_used = calloc(batch->nodes.count + 1, sizeof(*is_used));
	if (!stacks || !is_used)
		return NULL;
	array_for_each(item, &batch->waits)
		is_used[item->wait.stack] = is_used[item->wait.waker_stack] = true;
	array_for_each(row, &batch->memory_rows.entries)
		is_used[row->stack] |= row->bytes != 0;
	for (size_t node = batch->nodes.count; node; node--)
		is_used[batch->nodes.items[node - 1].parent] |= is_used[node];

	for (size_t node = 1; node <= batch->nodes.count; node++) {
		if (!is_used[node])
			continue;
		const struct batch_node *batch_node = &batch->nodes.items[node - 1];
		const struct batch_frame *frame =
			&batch->unique_frames.items[batch_node->frame_index];
		long stack = stacks[batch_node->parent];
		for (uint32_t i = 0; i < frame->chain_length; i++) {
			uint32_t location = batch->chains.items[frame->chain_start + i];
			stack = stack_loader_add_frame(loader, stack,
						       batch->profile->locations.items[location],
						       frame->is_hidden);
			if (stack < 0)
				return NULL;
		}
		stacks[node] = stack;
	}
	return take_ptr(&stacks);
}

int symbolization_batch_resolve_waits(struct symbolization_batch *batch, struct error *err)
{
	if (!batch->wait_loader)
		batch->wait_loader = wait_loader_create(batch->profile, batch->spec,
							batch->diff_index, batch->options);
	const struct profile_event *event = profile_add_measure_event(batch->profile);
	if (!batch->wait_loader || !event)
		return error_no_memory(err);
	autofree uint32_t *stacks =
		add_stacks(batch, wait_loader_get_stack_loader(batch->wait_loader));
	if (!stacks)
		return error_no_memory(err);

	array_for_each(item, &batch->waits) {
		struct resolved_wait wait = item->wait;
		wait.stack = stacks[wait.stack];
		wait.waker_stack = stacks[wait.waker_stack];
		if (batch->unclassified_waits) {
			if (!array_push(&batch->unclassified_waits->entries, wait))
				return error_no_memory(err);
			continue;
		}
		/* Idle threads must not count towards the limit on the number of classes. */
		int is_selected = wait_loader_selects_wait(batch->wait_loader, &wait);
		if (is_selected < 0)
			return error_no_memory(err);
		const struct profile_class prototype = {
			.event = event, .cpu = item->cpu, .tgid = item->tgid, .tid = item->tid
		};
		long class = is_selected ? profile_add_class(batch->profile, &prototype, err) : 0;
		if (class < 0)
			return class;
		wait.class = class;
		if (wait_loader_add_wait(batch->wait_loader, &wait) < 0)
			return error_no_memory(err);
	}
	return 0;
}

int symbolization_batch_resolve_memory(struct symbolization_batch *batch, struct error *err)
{
	autofree uint32_t *stacks = add_stacks(batch, &batch->memory_loader->stacks);
	if (!stacks)
		return error_no_memory(err);
	array_for_each(row, &batch->memory_rows.entries) {
		row->stack = stacks[row->stack];
		if (row->bytes && memory_rows_add(&batch->memory_loader->rows, row) < 0)
			return error_no_memory(err);
	}
	return 0;
}
