#include "libpp/api/handle.h"

#include "libutil/escape.h"

#define WARNINGS_SIZE_MAX (1 << 20)

struct error *handle_get_error(void)
{
	static thread_local struct error last_error;
	return &last_error;
}

const char *sysreport_error(void)
{
	return handle_get_error()->message;
}

void handle_release(void *pointer)
{
	struct handle *handle = pointer;
	if (!handle || __atomic_fetch_sub(&handle->list_count, 1, __ATOMIC_ACQ_REL))
		return;
	handle->destroy(handle);
	buffer_free(&handle->warnings);
	free(handle);
}

void handle_add_warning(const char *text, void *handle)
{
	struct buffer *warnings = &((struct handle *)handle)->warnings;
	if (warnings->size > WARNINGS_SIZE_MAX)
		return;
	escape_text(warnings, text);
	buffer_add_u8(warnings, '\n');
}

static const size_t item_sizes[] = {
	[LIST_ADDRESSES] = sizeof(struct sysreport_place),
	[LIST_ROWS] = sizeof(struct sysreport_row),
	[LIST_STACKS] = sizeof(struct sysreport_stack),
	[LIST_USAGE] = sizeof(struct sysreport_usage),
	[LIST_OOM_KILLS] = sizeof(struct sysreport_oom_kill),
};

struct sysreport_list *list_create(struct handle *owner, enum list_kind kind, size_t item_count)
{
	autofree void *items = calloc(item_count ?: 1, item_sizes[kind]);
	struct sysreport_list *list = items ? malloc(sizeof(*list)) : NULL;
	if (!list)
		return NULL;
	__atomic_fetch_add(&owner->list_count, 1, __ATOMIC_RELAXED);
	*list = (struct sysreport_list){ owner, kind, item_count, .items = take_ptr(&items) };
	return list;
}

struct sysreport_frame *list_allocate_frames(struct sysreport_list *list, size_t frame_count)
{
	if (frame_count > list->free_frame_count) {
		size_t block_size = MAX(frame_count, list->item_count / 4 + 4);
		struct sysreport_frame *frames = calloc(block_size, sizeof(*frames));
		if (!frames || !array_push(&list->frame_blocks, frames)) {
			free(frames);
			return NULL;
		}
		list->free_frames = frames;
		list->free_frame_count = block_size;
	}
	list->free_frame_count -= frame_count;
	list->free_frames += frame_count;
	return list->free_frames - frame_count;
}

void sysreport_list_close(struct sysreport_list **handle_pointer)
{
	struct sysreport_list *list = handle_pointer ? take_ptr(handle_pointer) : NULL;
	if (!list)
		return;
	array_for_each(block, &list->frame_blocks)
		free(*block);
	array_free(&list->frame_blocks);
	handle_release(list->owner);
	free(list->items);
	free(list->differences);
	free(list);
}

size_t sysreport_list_size(const struct sysreport_list *list)
{
	return list ? list->item_count : 0;
}

static const void *get_item(const struct sysreport_list *list, enum list_kind kind, size_t index)
{
	return list && list->kind == kind && index < list->item_count
		       ? (char *)list->items + index * item_sizes[kind]
		       : NULL;
}

const struct sysreport_place *sysreport_list_place(const struct sysreport_list *list, size_t index)
{
	return get_item(list, LIST_ADDRESSES, index);
}

const struct sysreport_row *sysreport_list_row(const struct sysreport_list *list, size_t index)
{
	return get_item(list, LIST_ROWS, index);
}

const struct sysreport_stack *sysreport_list_stack(const struct sysreport_list *list, size_t index)
{
	return get_item(list, LIST_STACKS, index);
}

const struct sysreport_usage *sysreport_list_usage(const struct sysreport_list *list, size_t index)
{
	return get_item(list, LIST_USAGE, index);
}

const struct sysreport_oom_kill *sysreport_list_oom_kill(const struct sysreport_list *list,
							 size_t index)
{
	return get_item(list, LIST_OOM_KILLS, index);
}
