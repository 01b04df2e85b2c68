/* Decodes the stacks of waits and of memory into the tree of a stack loader. */
#ifndef DECODE_STACKS_H
#define DECODE_STACKS_H
#include "libpp/fleet/decode.h"
#include "libpp/query/stack_loader.h"

struct decoded_stacks {
	struct reply_decoder *decode;
	struct stack_loader *loader;
	bool has_inlines; /* frames of inlined native functions are loaded */
	struct map nodes; /* stack id -> node in the loader's tree */
};

/*
 * Add the stacks in @reply, which has DECODE_STACK_COLUMNS, to @loader. Their frames must have been
 * decoded. The caller frees the zero-initialized @stacks, even on failure. Returns 0 or -errno.
 */
int decode_load_stacks(struct reply_decoder *decode, struct stack_loader *loader,
		       const struct buffer *reply, struct decoded_stacks *stacks,
		       struct error *err);
void decode_free_stacks(struct decoded_stacks *stacks);

/* Return the loader's node for the stack @id, or -ENOMEM. A missing stack has one unknown frame. */
long decode_get_stack_node(struct decoded_stacks *stacks, uint64_t id);

#endif
