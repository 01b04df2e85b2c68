#include "libpp/fleet/decode_waits.h"

#include "libdb/format/redact.h"
#include "libpp/fleet/decode_stacks.h"
#include "libpp/fleet/wire.h"

void decode_append_wait_columns(const struct reply_decoder *decode, struct buffer *sql)
{
	decode_append_task_columns(decode, sql);
	buffer_printf(sql, ", hits.stack, hits.truncated, hits.kind, hits.object");
	if (decode->profile->measure == MEASURE_WAKERS)
		buffer_printf(sql, ", hits.waker_kind, hits.waker_comm, hits.waker_stack, "
				   "hits.waker_truncated");
	decode_append_time_column(decode, sql);
}

/* Returns false when out of memory. */
static bool read_waker(struct pool *strings, struct cursor *cursor, struct decode_wait *item)
{
	item->wait.waker_kind = cursor_read_u8(cursor);
	item->wait.waker_comm = redact_url(wire_read_string(cursor, strings), strings);
	item->waker_stack_id = cursor_read_u64(cursor);
	item->wait.is_waker_truncated = cursor_read_u8(cursor);
	return item->wait.waker_comm;
}

int decode_waits(struct reply_decoder *decode, const struct buffer *reply,
		 struct decode_wait_list *waits, struct error *err)
{
	struct profile *profile = decode->profile;
	long class = decode_add_class(decode, profile_add_measure_event(profile), err);
	if (class < 0)
		return class;
	struct cursor cursor = cursor_create(reply->data, reply->size);
	while (cursor_get_remaining(&cursor)) {
		const struct profile_task *task = decode_read_task(decode, &cursor);
		if (!task)
			return error_no_memory(err);
		struct decode_wait item = { .wait = { .task = task->id, .class = class } };
		item.stack_id = cursor_read_u64(&cursor);
		item.wait.is_truncated = cursor_read_u8(&cursor);
		/* A later release may push values that this one does not know. */
		uint8_t kind = cursor_read_u8(&cursor), object = cursor_read_u8(&cursor);
		item.wait.kind = kind < WAIT_KIND_COUNT ? kind : WAIT_UNINTERRUPTIBLE;
		item.wait.object = object < WAIT_OBJECT_COUNT ? object : WAIT_OBJECT_NONE;
		if (profile->measure == MEASURE_WAKERS &&
		    !read_waker(&profile->strings, &cursor, &item))
			return error_no_memory(err);
		item.wait.time = decode_read_time(decode, &cursor);
		uint64_t sample_count = cursor_read_u64(&cursor);
		item.wait.sample_count = MIN(sample_count, UINT32_MAX);
		item.wait.microseconds = cursor_read_u64(&cursor);
		if (!array_push(&waits->entries, item))
			return error_no_memory(err);
	}
	return wire_check_reply(&cursor, err);
}

int decode_add_waits(struct reply_decoder *decode, const struct decode_wait_list *waits,
		     const struct buffer *stacks_reply, const struct spec *spec,
		     uint32_t diff_index, struct error *err)
{
	cleanup(wait_loader_destroy_p) struct wait_loader *loader =
		wait_loader_create(decode->profile, spec, diff_index, decode->options);
	if (!loader)
		return error_no_memory(err);
	cleanup(decode_free_stacks) struct decoded_stacks stacks = {};
	int ret = decode_load_stacks(decode, wait_loader_get_stack_loader(loader), stacks_reply,
				     &stacks, err);
	if (ret < 0)
		return ret;
	array_for_each(item, &waits->entries) {
		long stack = decode_get_stack_node(&stacks, item->stack_id);
		long waker_stack = item->waker_stack_id
					   ? decode_get_stack_node(&stacks, item->waker_stack_id)
					   : 0;
		struct resolved_wait wait = item->wait;
		wait.stack = stack;
		wait.waker_stack = waker_stack;
		if (stack < 0 || waker_stack < 0 || wait_loader_add_wait(loader, &wait) < 0)
			return error_no_memory(err);
	}
	return 0;
}
