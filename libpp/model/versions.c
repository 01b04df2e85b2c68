#include "libpp/model/versions.h"

#include <limits.h>
#include <stdio.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libpp/model/evidence.h"
#include "libpp/model/function_pairing.h"
#include "libpp/model/line_alignment.h"
#include "libpp/model/path_pairing.h"
#include "libpp/model/rewrite.h"
#include "libpp/model/stable_names.h"

/* The path that replaces those of anonymous mappings, which contain a pid and an address. */
#define ANONYMOUS_PATH "anon"

struct image_state {
	unsigned int source_mask; /* A bit for each source that has the image. */
	const struct profile_image *target;
};

struct function_state {
	double sample_counts[2];
	uint32_t depth; /* The number of its frames in the current stack of a traversal. */
	const struct profile_function *targets[2]; /* NULL to retain the function. */
};

struct unification {
	struct profile *profile;
	/* Indexed by id. Items that are added later have no state. */
	struct image_state *images;
	struct function_state *functions;
	size_t image_count, function_count;
	struct path_pairing image_paths, files;
	/* The set of target paths that have a build in only one source. */
	struct map rebuilt_paths;
	bool has_changes;
};

static void unification_free(struct unification *state)
{
	free(state->images);
	free(state->functions);
	path_pairing_free(&state->image_paths);
	path_pairing_free(&state->files);
	map_free(&state->rebuilt_paths);
}

static unsigned int get_source_mask(const double counts[static 2])
{
	return (counts[0] > 0) | (counts[1] > 0) << 1;
}

/* Find the images, files and functions of each source. Returns false when out of memory. */
static bool collect_usage(struct unification *state)
{
	const struct profile *profile = state->profile;
	autofree struct node_samples *nodes = profile_sum_node_samples(profile);
	if (!nodes)
		return false;
	for (struct tree_walk walk = {}; tree_walk_next(&profile->stacks, &walk);) {
		const struct profile_location *location =
			profile_get_node_location(profile, walk.node);
		struct function_state *function = &state->functions[location->function->id];
		if (walk.is_leaving) {
			function->depth--;
			continue;
		}
		const double *counts = nodes[walk.node].counts;
		if (!function->depth++) {
			function->sample_counts[0] += counts[0];
			function->sample_counts[1] += counts[1];
		}
		unsigned int mask = get_source_mask(counts);
		state->images[location->image->id].source_mask |= mask;
		if (*location->file && !path_pairing_add_path(&state->files, location->file, mask))
			return false;
	}
	array_for_each(sample, &profile->samples)
		state->images[profile->tasks.items[sample->task]->application->id].source_mask |=
			1 << sample->diff_index;
	return true;
}

static bool pair_paths(struct unification *state)
{
	const struct profile *profile = state->profile;
	for (size_t id = 0; id < state->function_count; id++) {
		const struct profile_function *function = profile->functions.items[id];
		if (*function->file && image_is_dynsym(function->image->info.kind) &&
		    !path_pairing_add_path(&state->files, function->file,
					   get_source_mask(state->functions[id].sample_counts)))
			return false;
	}
	for (size_t id = 0; id < state->image_count; id++) {
		const struct image_info *info = &profile->images.items[id]->info;
		if (info->kind == IMAGE_ELF &&
		    !path_pairing_add_path(&state->image_paths, info->path,
					   state->images[id].source_mask))
			return false;
	}
	return path_pairing_pair_paths(&state->files) &&
	       path_pairing_pair_paths(&state->image_paths);
}

/* Give each image the path of its counterpart. Returns false when out of memory. */
static bool choose_target_images(struct unification *state)
{
	for (size_t id = 0; id < state->image_count; id++) {
		struct image_state *image = &state->images[id];
		const struct profile_image *original = state->profile->images.items[id];
		struct image_info info = original->info;
		bool is_in_one_source = image->source_mask == 1 || image->source_mask == 2;
		info.path = path_pairing_get_target(&state->image_paths, info.path);
		if (info.kind == IMAGE_ANON && is_in_one_source)
			info.path = ANONYMOUS_PATH;
		if (!(image->target = profile_add_image(state->profile, &info)))
			return false;
		state->has_changes |= image->target != original;
		if (is_in_one_source && !image_is_dynsym(info.kind) &&
		    !map_put(&state->rebuilt_paths, (uintptr_t)image->target->info.path, 1))
			return false;
	}
	array_for_each(file, &state->files.paths)
		state->has_changes |=
			file->path != path_pairing_get_target(&state->files, file->path);
	return true;
}

static const struct profile_image *get_target_image(const struct unification *state,
						    const struct profile_image *image)
{
	return state->images[image->id].target ?: image;
}

static bool is_rebuilt(const struct unification *state, const struct profile_function *function)
{
	const char *path = get_target_image(state, function->image)->info.path;
	return map_get(&state->rebuilt_paths, (uintptr_t)path);
}

/* Add the function for all unnamed code in @image, such as @example. NULL when out of memory. */
static struct profile_function *add_unnamed_function(struct profile *profile,
						     const struct profile_function *example,
						     const struct profile_image *image)
{
	/* Unnamed code is called either `IMAGE+0xOFFSET`, or by the path of its image. */
	struct profile_function function = { .image = image, .name = image->info.path };
	const char *offset = strrchr(example->name, '+');
	char name[NAME_MAX + 8];
	if (offset && example->name != example->image->info.path) {
		snprintf(name, sizeof(name), "%.*s+0x*", (int)MIN(offset - example->name, NAME_MAX),
			 example->name);
		function.name = name;
	}
	return profile_add_function(profile, &function);
}

/*
 * Offsets identify code only within one build, so merge all code without a symbol in an image that
 * the sources have in different builds. Returns false when out of memory.
 */
static bool merge_unnamed_functions(struct unification *state)
{
	struct profile *profile = state->profile;
	/* Both are keyed by the target path. */
	cleanup(map_free) struct map source_masks = {}, targets = {};
	for (size_t id = 0; id < state->image_count; id++) {
		uintptr_t path = (uintptr_t)state->images[id].target->info.path;
		if (!map_put(&source_masks, path,
			     map_get(&source_masks, path) | state->images[id].source_mask))
			return false;
	}
	for (size_t id = 0; id < state->function_count; id++) {
		const struct profile_function *function = profile->functions.items[id];
		const struct profile_image *image = get_target_image(state, function->image);
		uintptr_t path = (uintptr_t)image->info.path;
		if (function->has_symbol || !is_rebuilt(state, function) ||
		    (map_get(&source_masks, path) != 3 && image->info.kind != IMAGE_ANON))
			continue;
		struct profile_function *target = map_get_pointer(&targets, path);
		if (!target) {
			target = add_unnamed_function(profile, function, image);
			if (!target || !map_put_pointer(&targets, path, target))
				return false;
		}
		state->functions[id].targets[0] = state->functions[id].targets[1] = target;
	}
	return true;
}

/* Set the name by which @member is paired. Returns false when out of memory. */
static bool set_pairing_name(struct profile *profile, struct pairing_member *member)
{
	const struct profile_function *function = member->function;
	member->name = function->name;
	if (profile->source_count == 1)
		return true;
	cleanup(buffer_free) struct buffer name = {};
	stable_names_append_function(function->name, &name);
	member->has_generated_name = strcmp(buffer_get_text(&name), function->name) != 0;
	/* The parameters of a C++ function take the role of a Java method's signature. */
	const char *parameters = stable_names_find_parameters(function->name);
	if (parameters && !member->has_generated_name &&
	    !image_is_dynsym(function->image->info.kind)) {
		name.size = MIN(name.size, (size_t)(parameters - function->name));
		member->signature = XXH3_64bits(parameters, strlen(parameters)) | 1;
	}
	const char *text = buffer_get_text(&name);
	member->name = name.failed ? NULL : pool_intern_string(&profile->strings, text);
	return member->name;
}

static bool pair_named_functions(struct unification *state)
{
	struct profile *profile = state->profile;
	cleanup(array_free) ARRAY(struct pairing_member) members = {};
	for (size_t id = 0; id < state->function_count; id++) {
		struct profile_function *function = profile->functions.items[id];
		const double *counts = state->functions[id].sample_counts;
		bool is_dynsym = image_is_dynsym(function->image->info.kind);
		if (!function->has_symbol || !get_source_mask(counts) ||
		    (!is_dynsym && !is_rebuilt(state, function)))
			continue;
		struct pairing_member member = {
			.function = function,
			.image_path = get_target_image(state, function->image)->info.path,
			.file = is_dynsym ? path_pairing_get_target(&state->files, function->file)
					  : "",
			.signature = function->signature,
			.sample_counts = { counts[0], counts[1] },
		};
		if (!set_pairing_name(profile, &member) || !array_push(&members, member))
			return false;
	}
	if (!function_pairing_pair_members(profile, members.items, members.count))
		return false;
	array_for_each(member, &members)
		for (uint32_t diff_index = 0; diff_index < 2; diff_index++)
			state->functions[member->function->id].targets[diff_index] =
				member->targets[diff_index];
	return true;
}

static bool has_function_changes(const struct unification *state)
{
	for (size_t id = 0; id < state->function_count; id++)
		for (uint32_t diff_index = 0; diff_index < 2; diff_index++) {
			const struct profile_function *target =
				state->functions[id].targets[diff_index];
			if (target && target->id != id)
				return true;
		}
	return false;
}

/* Replace the function of @location with its latest version, @target. */
static void change_function(struct profile_location *location,
			    const struct profile_function *target)
{
	const struct profile_function *original = location->function;
	location->function = target;
	if (target->has_ambiguous_lines) {
		location->line = 0;
	} else if (target->has_several_versions && location->line &&
		   (original->line != target->line || original->file != target->file)) {
		location->line = MAX((int64_t)location->line + target->line - original->line, 0);
		location->flags |= LOCATION_OLD_VERSION;
	}
}

static void change_location(struct profile_location *location, uint32_t diff_index, void *context)
{
	const struct unification *state = context;
	change_function(location, state->functions[location->function->id].targets[diff_index]
					  ?: location->function);
	location->image = get_target_image(state, location->image);
	if (!path_pairing_is_in_comparison(&state->files, location->file))
		location->file = path_pairing_get_target(&state->files, location->file);
}

static void change_task(struct profile_task *task, void *context)
{
	task->application = get_target_image(context, task->application);
}

static bool has_dynamic_symbols(const struct profile *profile)
{
	array_for_each(function, &profile->functions)
		if ((*function)->has_symbol && *(*function)->file &&
		    image_is_dynsym((*function)->image->info.kind))
			return true;
	return false;
}

bool profile_unify_versions(struct profile *profile)
{
	bool is_difference = profile->source_count == 2;
	if (!is_difference && !has_dynamic_symbols(profile))
		return true;
	cleanup(unification_free) struct unification state = {
		.profile = profile,
		.images = calloc(profile->images.count + 1, sizeof(*state.images)),
		.functions = calloc(profile->functions.count + 1, sizeof(*state.functions)),
		.image_count = profile->images.count,
		.function_count = profile->functions.count,
	};
	if (!state.images || !state.functions || !collect_usage(&state))
		return false;
	if (is_difference && (!pair_paths(&state) || !choose_target_images(&state) ||
			      !merge_unnamed_functions(&state)))
		return false;
	if (!pair_named_functions(&state))
		return false;

	const struct profile_rewrite rewrite = { change_location, change_task, &state };
	if ((state.has_changes || has_function_changes(&state)) &&
	    !profile_rewrite_samples(profile, &rewrite))
		return false;
	return profile_align_lines(profile);
}
