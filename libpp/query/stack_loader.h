/*
 * The symbolized stacks of waits or of memory, before they become stacks of a profile. Such a stack
 * ends in the scheduler, the fault handler or an allocator, so flat views credit another frame.
 * This module finds that frame, applies the tags that select by stack, and copies the stack.
 */
#ifndef STACK_LOADER_H
#define STACK_LOADER_H
#include "libpp/model/profile.h"
#include "libpp/model/wait_frame.h"
#include "libpp/query/load_options.h"
#include "libpp/query/spec.h"

/* The properties of the stack that ends at one node of the loader's tree. */
struct stack_info {
	/* The visible node that flat views credit; 0 until it is first needed. */
	uint32_t credited_node;
	bool matches_symbol; /* `symbol:` matches a visible frame, or is absent. */
};

/*
 * The loader has its own tree, because the profile's stacks lack the hidden frames and should not
 * contain the stacks that are not selected.
 */
struct stack_loader {
	struct profile *profile;
	const struct spec *spec;
	const struct load_options *options;

	struct tree stacks; /* A label is a location id times 2, plus 1 if the frame is hidden. */
	ARRAY(struct stack_info) stack_infos; /* Indexed by node. */
	struct map image_tags;		      /* Maps an image id to its tags plus 1. */
	/* Maps a parent in the profile and a stack to the leaf node and the self node there. */
	struct map copied_stacks;

	/* The output of stack_loader_collect_frames(): each frame, and the node that represents it.
	 */
	ARRAY(struct wait_frame) frames;
	ARRAY(uint32_t) frame_nodes;
	ARRAY(uint32_t) path; /* Scratch space for stack_loader_copy_stack(). */
};

/*
 * Initialize @loader, which the caller frees even on failure. The other arguments must outlive it.
 * Returns false when out of memory.
 */
bool stack_loader_init(struct stack_loader *loader, struct profile *profile,
		       const struct spec *spec, const struct load_options *options);
void stack_loader_free(struct stack_loader *loader);

/*
 * Return the stack that consists of @parent (0 at the root) and its callee @location, or -ENOMEM.
 * Also pass the frames that the report omits because of ->native or ->no_inline, with @is_hidden.
 */
long stack_loader_add_frame(struct stack_loader *loader, uint32_t parent,
			    const struct profile_location *location, bool is_hidden);

static inline const struct profile_location *
stack_loader_get_location(const struct stack_loader *loader, uint32_t node)
{
	return loader->profile->locations.items[loader->stacks.nodes.items[node].label / 2];
}

static inline uint32_t stack_loader_get_parent(const struct stack_loader *loader, uint32_t node)
{
	return loader->stacks.nodes.items[node].parent;
}

static inline bool stack_loader_matches_symbol(const struct stack_loader *loader, uint32_t stack)
{
	return loader->stack_infos.items[stack].matches_symbol;
}

/*
 * Set ->frames and ->frame_nodes from @stack. Inlined native functions and tail calls are omitted,
 * since only some views load them. Returns false when out of memory.
 */
bool stack_loader_collect_frames(struct stack_loader *loader, uint32_t stack);

/* Return the node of @stack that flat views credit, or -ENOMEM. */
long stack_loader_find_credited_node(struct stack_loader *loader, uint32_t stack);

/* Like stack_loader_find_credited_node(), but replace an inlined function by its host. */
long stack_loader_find_credited_function(struct stack_loader *loader, uint32_t stack);

/*
 * Return 1 if the image tags and --exclude-dependent accept @stack in the profile's @task, 0 if
 * not, or -ENOMEM.
 */
int stack_loader_accepts_images(struct stack_loader *loader, uint32_t stack, uint32_t task);

/*
 * Copy the visible frames of @stack below the profile's node @parent, and set the nodes of @sample.
 * Returns 0 or -ENOMEM.
 */
int stack_loader_copy_stack(struct stack_loader *loader, uint32_t parent, uint32_t stack,
			    struct profile_sample *sample);

#endif
