/*
 * References to tasks and stacks that outlive their segment.
 *
 * A new reference holds indexes of the current segment, so it costs nothing. When the segment ends,
 * the references that are still in use are transferred to an archive, a writer that is never
 * committed. A later segment stores a stack again only if one of its rows has that stack. Each
 * transfer builds a new archive, which frees the stacks that are no longer in use.
 */
#ifndef RETAINED_STACKS_H
#define RETAINED_STACKS_H
#include "daemon/recorder/sample_processor.h"
#include "libdb/stack_copier.h"

struct stack_reference {
	uint32_t task;
	uint32_t node : 30; /* 0 in a reference to a task alone */
	uint32_t is_truncated : 1;
	uint32_t is_archived : 1; /* the indexes are those of the archive */
};

/* Set @output, and zero the rest. */
struct retained_stacks {
	struct segment_output *output;
	struct writer *archive;
	struct stack_copier to_segment; /* from @archive */
	/* During a transfer: into the new archive, from the segment and from @archive. */
	struct stack_copier from_segment, from_archive;
};

static inline struct stack_reference stack_reference_create(struct interned_stack stack)
{
	return (struct stack_reference){ stack.task, stack.node, stack.is_truncated, false };
}

/* Return a number that is equal only for equal references. */
static inline uint64_t stack_reference_get_key(struct stack_reference reference)
{
	return (uint64_t)reference.task << 32 | (uint64_t)reference.node << 2 |
	       reference.is_truncated << 1 | reference.is_archived;
}

void retained_stacks_free(struct retained_stacks *stacks);

/* Set @stack to the indexes of @reference in the current segment. Returns false on failure. */
bool retained_stacks_resolve(struct retained_stacks *stacks, struct stack_reference reference,
			     struct interned_stack *stack);

/*
 * Before the segment's writer is destroyed, begin a transfer, transfer each reference that is in
 * use, and end the transfer. All other references become invalid. These functions abort when out of
 * memory, so that the supervisor starts a new recorder.
 */
void retained_stacks_begin_transfer(struct retained_stacks *stacks);
void retained_stacks_transfer(struct retained_stacks *stacks, struct stack_reference *reference);
void retained_stacks_end_transfer(struct retained_stacks *stacks);

/* Return the approximate size of the archive in bytes. */
size_t retained_stacks_get_memory_usage(const struct retained_stacks *stacks);

#endif
