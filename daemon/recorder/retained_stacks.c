#include "daemon/recorder/retained_stacks.h"

void retained_stacks_free(struct retained_stacks *stacks)
{
	stack_copier_free(&stacks->to_segment);
	writer_destroy(take_ptr(&stacks->archive));
}

/* Replace the indexes in @reference by those in the destination of @copier. */
static bool copy_reference(struct stack_copier *copier, struct stack_reference *reference)
{
	long task = stack_copier_copy_task(copier, reference->task);
	long node = stack_copier_copy_stack(copier, reference->node);
	if (task < 0 || node < 0)
		return false;
	reference->task = task;
	reference->node = node;
	return true;
}

bool retained_stacks_resolve(struct retained_stacks *stacks, struct stack_reference reference,
			     struct interned_stack *stack)
{
	stacks->to_segment.destination = stacks->output->writer;
	if (reference.is_archived && !copy_reference(&stacks->to_segment, &reference))
		return false;
	*stack = (struct interned_stack){ reference.task, reference.node, reference.is_truncated };
	return true;
}

void retained_stacks_begin_transfer(struct retained_stacks *stacks)
{
	struct writer *archive = writer_create("", &(struct run_info){}, 0, 1);
	if (!archive)
		abort();
	stacks->from_segment = stack_copier_from_writer(stacks->output->writer, archive);
	stacks->from_archive = stack_copier_from_writer(stacks->archive, archive);
}

void retained_stacks_transfer(struct retained_stacks *stacks, struct stack_reference *reference)
{
	if (!copy_reference(reference->is_archived ? &stacks->from_archive : &stacks->from_segment,
			    reference))
		abort();
	reference->is_archived = true;
}

void retained_stacks_end_transfer(struct retained_stacks *stacks)
{
	retained_stacks_free(stacks);
	stacks->archive = stacks->from_segment.destination;
	stacks->to_segment = stack_copier_from_writer(stacks->archive, NULL);
	stack_copier_free(&stacks->from_segment);
	stack_copier_free(&stacks->from_archive);
}

size_t retained_stacks_get_memory_usage(const struct retained_stacks *stacks)
{
	return stacks->archive ? writer_get_memory_usage(stacks->archive) : 0;
}
