/*
 * Copies tasks, frames and stacks into a writer, with the images and dynamic symbols that they
 * refer to. Each item is copied once.
 */
#ifndef STACK_COPIER_H
#define STACK_COPIER_H
#include "libdb/writer.h"

/* Read access to the items of a segment. Results stay valid during one call of the copier. */
struct stack_source {
	struct image_info (*get_image)(void *context, uint32_t index);
	struct task_info (*get_task)(void *context, uint32_t index);
	struct stack_node (*get_node)(void *context, uint32_t index);
	/*
	 * Add the dynamic symbol of @frame to @destination_image of @destination, and set
	 * *@base_frame to its frame at position 0. Returns 0 or -errno.
	 */
	int (*copy_dynsym_entry)(void *context, uint64_t frame, struct writer *destination,
				 uint32_t destination_image, uint64_t *base_frame);
};

/* Set the first three fields, and zero the rest. */
struct stack_copier {
	const struct stack_source *source;
	void *context;
	struct writer *destination;

	struct map images, tasks, nodes; /* source index to destination index plus 1 */
	struct map dynsym_frames;	 /* both key and value are frames at position 0 */
	ARRAY(uint32_t) node_path;
};

/* Return a copier whose source is the writer @source. */
struct stack_copier stack_copier_from_writer(struct writer *source, struct writer *destination);
void stack_copier_free(struct stack_copier *copier);

/* These return the index in the destination, or -errno. */
long stack_copier_copy_task(struct stack_copier *copier, uint32_t task);
long stack_copier_copy_stack(struct stack_copier *copier, uint32_t node);

/* Replace *@frame by its value in the destination. Returns 0 or -errno. */
int stack_copier_copy_frame(struct stack_copier *copier, uint64_t *frame);

#endif
