#include "libpp/query/stack_loader.h"

#include <errno.h>

#include "libpp/model/wait_rules.h"
#include "libpp/query/canonical_name.h"
#include "libpp/query/select.h"

bool stack_loader_init(struct stack_loader *loader, struct profile *profile,
		       const struct spec *spec, const struct load_options *options)
{
	*loader = (struct stack_loader){ .profile = profile, .spec = spec, .options = options };
	struct stack_info root = { .matches_symbol = !spec_has_tag(spec, TAG_SYMBOL) };
	return tree_init(&loader->stacks) && array_push(&loader->stack_infos, root);
}

void stack_loader_free(struct stack_loader *loader)
{
	tree_free(&loader->stacks);
	array_free(&loader->stack_infos);
	map_free(&loader->image_tags);
	map_free(&loader->copied_stacks);
	array_free(&loader->frames);
	array_free(&loader->frame_nodes);
	array_free(&loader->path);
}

static bool is_node_hidden(const struct stack_loader *loader, uint32_t node)
{
	return loader->stacks.nodes.items[node].label % 2;
}

long stack_loader_add_frame(struct stack_loader *loader, uint32_t parent,
			    const struct profile_location *location, bool is_hidden)
{
	long node = tree_find_or_add_child(&loader->stacks, parent, location->id * 2 + is_hidden);
	if (node < (long)loader->stack_infos.count)
		return node;
	const struct profile_function *function = location->function;
	struct stack_info info = {
		.matches_symbol = loader->stack_infos.items[parent].matches_symbol ||
				  (!is_hidden && select_matches_symbol(loader->spec, function->name,
								       function->raw_name)),
	};
	return array_push(&loader->stack_infos, info) ? node : -ENOMEM;
}

/* Return whether @function was inlined from the C, C++ or Rust standard library. */
static bool is_inlined_library_function(const struct profile_function *function)
{
	return function->is_inlined && (strstr(function->file, "/include/c++/") ||
					strstr(function->file, "/usr/include/") ||
					strncmp(function->file, "/rustc/", strlen("/rustc/")) == 0);
}

bool stack_loader_collect_frames(struct stack_loader *loader, uint32_t stack)
{
	loader->frames.count = loader->frame_nodes.count = 0;
	/* A frame is represented by the innermost of the program's own functions inlined in it. */
	uint32_t inlined_node = 0;
	for (uint32_t node = stack; node; node = stack_loader_get_parent(loader, node)) {
		const struct profile_location *location = stack_loader_get_location(loader, node);
		const struct profile_function *function = location->function;
		if (is_inlined_library_function(function))
			continue;
		if (function->is_inlined) {
			inlined_node = inlined_node ?: node;
			continue;
		}
		enum image_kind kind = location->image->info.kind;
		struct wait_frame frame = {
			.name = canonical_name_get(function, loader->options),
			.image = location->image->base_name,
			.file = kind == IMAGE_DYNSYM ? function->file : "",
			.is_kernel = image_is_kernel(kind),
			.is_managed = kind == IMAGE_DYNSYM,
		};
		if (!array_push(&loader->frames, frame) ||
		    !array_push(&loader->frame_nodes, inlined_node ?: node))
			return false;
		inlined_node = 0;
	}
	return true;
}

long stack_loader_find_credited_node(struct stack_loader *loader, uint32_t stack)
{
	struct stack_info *info = &loader->stack_infos.items[stack];
	if (info->credited_node)
		return info->credited_node;
	if (!stack_loader_collect_frames(loader, stack))
		return -ENOMEM;
	uint32_t node = stack;
	if (loader->frames.count)
		node = loader->frame_nodes.items[wait_rules_find_credited_frame(
			loader->frames.items, loader->frames.count)];
	uint32_t visible_node = node;
	while (visible_node && is_node_hidden(loader, visible_node))
		visible_node = stack_loader_get_parent(loader, visible_node);
	/* A sample needs a credited frame, so one without a visible caller is never hidden. */
	info->credited_node = visible_node ?: node;
	return info->credited_node;
}

long stack_loader_find_credited_function(struct stack_loader *loader, uint32_t stack)
{
	long node = stack_loader_find_credited_node(loader, stack);
	while (node > 0 && stack_loader_get_location(loader, node)->function->is_inlined &&
	       stack_loader_get_parent(loader, node))
		node = stack_loader_get_parent(loader, node);
	return node;
}

/* Return the result of select_get_image_tags() for @image, or -ENOMEM. */
static long get_image_tags(struct stack_loader *loader, const struct profile_image *image)
{
	uint64_t cached = map_get(&loader->image_tags, image->id);
	if (cached)
		return cached - 1;
	long tags = select_get_image_tags(loader->spec, image->info.path);
	return map_put(&loader->image_tags, image->id, tags + 1) ? tags : -ENOMEM;
}

/* Return the image of @stack that is the file of @application; see select_is_same_file(). */
static const struct profile_image *find_application_file(const struct stack_loader *loader,
							 uint32_t stack,
							 const struct profile_image *application)
{
	for (; stack && spec_has_application_tag(loader->spec);
	     stack = stack_loader_get_parent(loader, stack)) {
		const struct profile_image *image = stack_loader_get_location(loader, stack)->image;
		if (select_is_same_file(&application->info, &image->info))
			return image;
	}
	return application;
}

int stack_loader_accepts_images(struct stack_loader *loader, uint32_t stack, uint32_t task)
{
	long credited_node = stack_loader_find_credited_node(loader, stack);
	if (credited_node < 0)
		return credited_node;

	const struct profile_image *image = stack_loader_get_location(loader, credited_node)->image;
	const struct profile_image *application = loader->profile->tasks.items[task]->application;
	long image_tags = get_image_tags(loader, image);
	long application_tags = get_image_tags(loader, application);
	long file_tags = get_image_tags(loader, find_application_file(loader, stack, application));
	if (image_tags < 0 || application_tags < 0 || file_tags < 0)
		return -ENOMEM;
	return select_accepts_images(loader->spec, application_tags | file_tags, image_tags) &&
	       (!loader->options->exclude_dependent ||
		select_is_same_file(&application->info, &image->info));
}

int stack_loader_copy_stack(struct stack_loader *loader, uint32_t parent, uint32_t stack,
			    struct profile_sample *sample)
{
	uint64_t key = (uint64_t)parent << 32 | stack;
	uint64_t cached = map_get(&loader->copied_stacks, key);
	if (cached) {
		sample->node = cached >> 32;
		sample->self_node = (uint32_t)cached;
		return 0;
	}
	long credited_node = stack_loader_find_credited_node(loader, stack);
	if (credited_node < 0)
		return credited_node;
	uint32_t leaf = loader->options->needs & NEED_STACKS ? stack : credited_node;
	for (uint32_t node = leaf; node; node = stack_loader_get_parent(loader, node))
		if ((node == credited_node || !is_node_hidden(loader, node)) &&
		    !array_push(&loader->path, node))
			return -ENOMEM;

	long current = parent;
	while (loader->path.count) {
		uint32_t node = loader->path.items[--loader->path.count];
		current = tree_find_or_add_child(&loader->profile->stacks, current,
						 stack_loader_get_location(loader, node)->id);
		if (current < 0)
			return current;
		if (node == credited_node)
			sample->self_node = current;
	}
	sample->node = current;
	cached = (uint64_t)sample->node << 32 | sample->self_node;
	return map_put(&loader->copied_stacks, key, cached) ? 0 : -ENOMEM;
}
