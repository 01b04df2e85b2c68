#include "libdb/stack_copier.h"

#include <errno.h>

static struct image_info get_writer_image(void *writer, uint32_t index)
{
	return writer_get_image(writer, index);
}

static struct task_info get_writer_task(void *writer, uint32_t index)
{
	return writer_get_task(writer, index);
}

static struct stack_node get_writer_node(void *writer, uint32_t index)
{
	return writer_get_node(writer, index);
}

static int copy_writer_dynsym_entry(void *writer, uint64_t frame, struct writer *destination,
				    uint32_t destination_image, uint64_t *base_frame)
{
	*base_frame = writer_copy_dynsym_entry(destination, destination_image, writer, frame);
	return *base_frame ? 0 : -ENOMEM;
}

struct stack_copier stack_copier_from_writer(struct writer *source, struct writer *destination)
{
	static const struct stack_source writer_source = { get_writer_image, get_writer_task,
							   get_writer_node,
							   copy_writer_dynsym_entry };
	return (struct stack_copier){ .source = &writer_source,
				      .context = source,
				      .destination = destination };
}

void stack_copier_free(struct stack_copier *copier)
{
	map_free(&copier->images);
	map_free(&copier->tasks);
	map_free(&copier->nodes);
	map_free(&copier->dynsym_frames);
	array_free(&copier->node_path);
}

/* Return the destination index of @source_index in @indexes, or -1 if it has not been copied. */
static long find_index(const struct map *indexes, uint32_t source_index)
{
	return (long)map_get(indexes, source_index) - 1;
}

/* Store @result, a destination index or -errno, for @source_index. Returns @result or -ENOMEM. */
static long store_index(struct map *indexes, uint32_t source_index, long result)
{
	return result < 0 || map_put(indexes, source_index, result + 1) ? result : -ENOMEM;
}

static long copy_image(struct stack_copier *copier, uint32_t source_index)
{
	long index = find_index(&copier->images, source_index);
	if (index >= 0)
		return index;
	struct image_info image = copier->source->get_image(copier->context, source_index);
	return store_index(&copier->images, source_index,
			   writer_intern_image(copier->destination, &image));
}

long stack_copier_copy_task(struct stack_copier *copier, uint32_t task)
{
	long index = find_index(&copier->tasks, task);
	if (index >= 0)
		return index;
	struct task_info info = copier->source->get_task(copier->context, task);
	long image = copy_image(copier, info.executable_image);
	if (image < 0)
		return image;
	info.executable_image = image;
	return store_index(&copier->tasks, task, writer_intern_task(copier->destination, &info));
}

int stack_copier_copy_frame(struct stack_copier *copier, uint64_t *frame)
{
	uint32_t source_image = frame_get_image(*frame);
	long image = copy_image(copier, source_image);
	if (image < 0)
		return image;
	uint64_t flags = *frame & FRAME_FLAGS;
	if (!image_is_dynsym(copier->source->get_image(copier->context, source_image).kind)) {
		*frame = frame_create(image, frame_get_offset(*frame)) | flags;
		return 0;
	}

	uint32_t position = dynsym_get_position(*frame);
	uint64_t source_frame = *frame - flags - position;
	uint64_t base_frame = map_get(&copier->dynsym_frames, source_frame);
	if (!base_frame) {
		int ret = copier->source->copy_dynsym_entry(
			copier->context, source_frame, copier->destination, image, &base_frame);
		if (ret < 0)
			return ret;
		if (!map_put(&copier->dynsym_frames, source_frame, base_frame))
			return -ENOMEM;
	}
	*frame = dynsym_make_frame(base_frame, position) | flags;
	return 0;
}

long stack_copier_copy_stack(struct stack_copier *copier, uint32_t node)
{
	copier->node_path.count = 0;
	for (; node && find_index(&copier->nodes, node) < 0;
	     node = copier->source->get_node(copier->context, node).parent)
		if (!array_push(&copier->node_path, node))
			return -ENOMEM;

	long parent = node ? find_index(&copier->nodes, node) : 0;
	while (parent >= 0 && copier->node_path.count) {
		node = copier->node_path.items[--copier->node_path.count];
		uint64_t frame = copier->source->get_node(copier->context, node).frame;
		int ret = stack_copier_copy_frame(copier, &frame);
		if (ret < 0)
			return ret;
		parent = store_index(&copier->nodes, node,
				     writer_intern_node(copier->destination, parent, frame));
	}
	return parent;
}
