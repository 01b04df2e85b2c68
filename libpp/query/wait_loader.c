#include "libpp/query/wait_loader.h"

#include <errno.h>
#include <stdio.h>

#include "libpp/model/wait_rules.h"
#include "libpp/query/select.h"

struct wait_loader {
	struct profile *profile;
	const struct spec *spec;
	uint32_t diff_index;
	struct stack_loader stacks;
	struct map states; /* Maps a stack, kind and object to a state plus 1. */
};

struct wait_loader *wait_loader_create(struct profile *profile, const struct spec *spec,
				       uint32_t diff_index, const struct load_options *options)
{
	cleanup(wait_loader_destroy_p) struct wait_loader *loader = calloc(1, sizeof(*loader));
	if (!loader)
		return NULL;
	*loader = (struct wait_loader){ profile, spec, .diff_index = diff_index };
	return stack_loader_init(&loader->stacks, profile, spec, options) ? take_ptr(&loader)
									  : NULL;
}

void wait_loader_destroy(struct wait_loader *loader)
{
	if (!loader)
		return;
	stack_loader_free(&loader->stacks);
	map_free(&loader->states);
	free(loader);
}

const struct tree *wait_loader_get_stacks(const struct wait_loader *loader)
{
	return &loader->stacks.stacks;
}

struct stack_loader *wait_loader_get_stack_loader(struct wait_loader *loader)
{
	return &loader->stacks;
}

long wait_loader_add_frame(struct wait_loader *loader, uint32_t parent,
			   const struct profile_location *location, bool is_hidden)
{
	return stack_loader_add_frame(&loader->stacks, parent, location, is_hidden);
}

/* Return the state of @wait, or -ENOMEM. */
static int classify_wait(struct wait_loader *loader, const struct resolved_wait *wait)
{
	uint64_t key = (uint64_t)wait->stack << 16 | wait->kind << 8 | wait->object;
	uint64_t cached = map_get(&loader->states, key);
	if (cached)
		return cached - 1;
	if (!stack_loader_collect_frames(&loader->stacks, wait->stack))
		return -ENOMEM;
	enum thread_state state = wait_rules_classify(
		wait->kind, wait->object, loader->stacks.frames.items, loader->stacks.frames.count);
	return map_put(&loader->states, key, state + 1) ? (int)state : -ENOMEM;
}

/* Return 1 if `symbol:` and the image selection accept @wait, 0 if not, or -ENOMEM. */
static int accepts_stack(struct wait_loader *loader, const struct resolved_wait *wait)
{
	bool has_wakers = loader->profile->measure == MEASURE_WAKERS;
	if (!stack_loader_matches_symbol(&loader->stacks, wait->stack) &&
	    !(has_wakers && stack_loader_matches_symbol(&loader->stacks, wait->waker_stack)))
		return 0;
	return stack_loader_accepts_images(&loader->stacks, wait->stack, wait->task);
}

int wait_loader_selects_wait(struct wait_loader *loader, const struct resolved_wait *wait)
{
	int state = classify_wait(loader, wait);
	if (state < 0)
		return state;
	return select_accepts_state(loader->spec, state) ? accepts_stack(loader, wait) : 0;
}

/* Return the child of the profile's node @parent for the frame @name of WAKER_IMAGE, or -ENOMEM. */
static long add_synthetic_frame(struct profile *profile, uint32_t parent, const char *name)
{
	const struct image_info info = { .kind = IMAGE_UNKNOWN, .path = WAKER_IMAGE };
	const struct profile_image *image = profile_add_image(profile, &info);
	if (!image)
		return -ENOMEM;
	const struct profile_function *function = profile_add_function(
		profile,
		&(struct profile_function){ .image = image, .name = name, .has_symbol = true });
	if (!function)
		return -ENOMEM;
	const struct profile_location *location = profile_add_location(
		profile, &(struct profile_location){ .function = function, .image = image });
	return location ? tree_find_or_add_child(&profile->stacks, parent, location->id) : -ENOMEM;
}

/* Return the child of the profile's node @parent that names the waker of @wait, or -ENOMEM. */
static long add_waker_frame(struct profile *profile, uint32_t parent,
			    const struct resolved_wait *wait)
{
	static const char *const texts[WAKER_KIND_COUNT] = {
		[WAKER_UNKNOWN] = "unknown waker",   [WAKER_PENDING] = "still waiting",
		[WAKER_TASK] = "woken by ",	     [WAKER_INTERRUPT] = "interrupt",
		[WAKER_CPU_HOLDER] = "CPU held by ", [WAKER_IDLE_CPU] = "idle CPU",
	};
	enum waker_kind kind =
		wait->waker_kind < WAKER_KIND_COUNT ? wait->waker_kind : WAKER_UNKNOWN;
	const char *comm = "";
	if (kind == WAKER_TASK || kind == WAKER_CPU_HOLDER)
		comm = wait->waker_comm && *wait->waker_comm ? wait->waker_comm
							     : "an unknown process";
	char name[256];
	snprintf(name, sizeof(name), "[%s%.200s]", texts[kind], comm);
	return add_synthetic_frame(profile, parent, name);
}

/* Return the profile's node for the function that waited, or -ENOMEM. */
static long add_waiter_frame(struct wait_loader *loader, const struct resolved_wait *wait)
{
	/* my_code_filter_stacks() chooses the function from the whole stack. */
	if (loader->stacks.options->my_code) {
		struct profile_sample sample = {};
		return stack_loader_copy_stack(&loader->stacks, 0, wait->stack, &sample) < 0
			       ? -ENOMEM
			       : (long)sample.node;
	}
	long waiter = stack_loader_find_credited_function(&loader->stacks, wait->stack);
	if (waiter < 0)
		return waiter;
	return tree_find_or_add_child(&loader->profile->stacks, 0,
				      stack_loader_get_location(&loader->stacks, waiter)->id);
}

/* Set the nodes of @sample to the waker's stack, below the function that waited. */
static int join_waker_stack(struct wait_loader *loader, const struct resolved_wait *wait,
			    struct profile_sample *sample)
{
	struct profile *profile = loader->profile;
	long node = add_waiter_frame(loader, wait);
	if (node >= 0)
		node = add_waker_frame(profile, node, wait);
	if (node >= 0 && wait->waker_stack && wait->is_waker_truncated) {
		node = add_synthetic_frame(profile, node, "[truncated]");
		profile->sources[loader->diff_index].truncated_count += wait->microseconds;
	}
	if (node < 0)
		return node;
	sample->node = node;
	return wait->waker_stack
		       ? stack_loader_copy_stack(&loader->stacks, node, wait->waker_stack, sample)
		       : 0;
}

int wait_loader_add_wait(struct wait_loader *loader, const struct resolved_wait *wait)
{
	int state = classify_wait(loader, wait);
	if (state < 0)
		return state;
	bool is_omitted = !select_accepts_state(loader->spec, state);
	if (!wait->microseconds || (is_omitted && spec_has_tag(loader->spec, TAG_STATE)))
		return 0;
	int ret = accepts_stack(loader, wait);
	if (ret <= 0)
		return ret;
	if (is_omitted) {
		loader->profile->sources[loader->diff_index].idle_microseconds +=
			wait->microseconds;
		return 0;
	}

	struct profile_sample sample = {
		.count = wait->microseconds,
		.time = wait->time,
		.sample_count = wait->sample_count,
		.task = wait->task,
		.class = wait->class,
		.state = state,
		.diff_index = loader->diff_index,
	};
	if (loader->profile->measure == MEASURE_WAKERS) {
		ret = join_waker_stack(loader, wait, &sample);
	} else {
		sample.is_truncated = wait->is_truncated;
		ret = stack_loader_copy_stack(&loader->stacks, 0, wait->stack, &sample);
	}
	if (ret < 0)
		return ret;
	double squared_weights = (double)sample.count * sample.count / MAX(sample.sample_count, 1);
	return profile_add_sample(loader->profile, &sample, squared_weights);
}
