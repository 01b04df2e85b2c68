#include "libpp/fleet/decode_stacks.h"

#include <errno.h>

/* Return the loader's node for the frame @id below @parent, or -ENOMEM. */
static long add_frame(void *context, uint32_t parent, uint64_t id)
{
	struct decoded_stacks *stacks = context;
	struct reply_decoder *decode = stacks->decode;
	const struct profile_location *location = decode_get_location(decode, id);
	if (!location)
		return -ENOMEM;
	if (location->function->is_inlined && !stacks->has_inlines)
		return parent;
	bool is_hidden = map_get(&decode->internal_frames, id) ||
			 (decode->options->no_inline && (location->flags & LOCATION_INLINED));
	return stack_loader_add_frame(stacks->loader, parent, location, is_hidden);
}

long decode_get_stack_node(struct decoded_stacks *stacks, uint64_t id)
{
	long node = map_get(&stacks->nodes, id);
	if (node)
		return node;
	const struct profile_location *location = decode_get_location(stacks->decode, id);
	return location ? stack_loader_add_frame(stacks->loader, 0, location, false) : -ENOMEM;
}

int decode_load_stacks(struct reply_decoder *decode, struct stack_loader *loader,
		       const struct buffer *reply, struct decoded_stacks *stacks, struct error *err)
{
	const struct load_options *options = decode->options;
	stacks->decode = decode;
	stacks->loader = loader;
	stacks->has_inlines = !options->no_inline && ((options->needs & NEED_INLINES) ||
						      spec_has_tag(loader->spec, TAG_SYMBOL));
	return decode_stack_nodes(reply, add_frame, stacks, &stacks->nodes, err);
}

void decode_free_stacks(struct decoded_stacks *stacks)
{
	map_free(&stacks->nodes);
}
