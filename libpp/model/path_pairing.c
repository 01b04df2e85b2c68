#include "libpp/model/path_pairing.h"

#include "libpp/model/stable_names.h"
#include "libutil/cleanup.h"
#include "libutil/pool.h"

/* The comparison of suffixes is quadratic, so it omits a base name that has more paths. */
#define SAME_NAME_PATHS_MAX 4096

enum {
	ONLY_BASELINE = 1,
	ONLY_COMPARISON = 2,
	BOTH_SOURCES = 3
};

void path_pairing_free(struct path_pairing *pairing)
{
	array_free(&pairing->paths);
	map_free(&pairing->indexes);
}

bool path_pairing_add_path(struct path_pairing *pairing, const char *path, unsigned int source_mask)
{
	if (!source_mask)
		return true;
	if (!map_get(&pairing->indexes, (uintptr_t)path)) {
		const struct paired_path added = { path, .target = pairing->paths.count };
		if (!array_push(&pairing->paths, added) ||
		    !map_put(&pairing->indexes, (uintptr_t)path, pairing->paths.count))
			return false;
	}
	pairing->paths.items[map_get(&pairing->indexes, (uintptr_t)path) - 1].source_mask |=
		source_mask;
	return true;
}

/* The paths that are equal apart from version numbers. */
struct version_group {
	unsigned int source_mask;
	size_t target;
	bool has_unpaired_path;
};

static int get_preference(const struct paired_path *path)
{
	return (path->source_mask == ONLY_COMPARISON) - (path->source_mask == ONLY_BASELINE);
}

static bool pair_versions(struct path_pairing *pairing)
{
	struct paired_path *paths = pairing->paths.items;
	size_t count = pairing->paths.count;
	autofree struct version_group *groups = calloc(count + 1, sizeof(*groups));
	autofree size_t *group_indexes = calloc(count + 1, sizeof(*group_indexes));
	cleanup(pool_free) struct pool keys = {};
	cleanup(buffer_free) struct buffer key = {};
	if (!groups || !group_indexes)
		return false;

	for (size_t i = 0; i < count; i++) {
		key.size = 0;
		stable_names_append_path(paths[i].path, &key);
		buffer_add_u8(&key, 0);
		long index = key.failed ? -1 : pool_intern(&keys, key.data, key.size);
		if (index < 0)
			return false;
		struct version_group *group = &groups[group_indexes[i] = index];
		if (!group->source_mask ||
		    get_preference(&paths[i]) >= get_preference(&paths[group->target]))
			group->target = i;
		group->source_mask |= paths[i].source_mask;
		group->has_unpaired_path |= paths[i].source_mask != BOTH_SOURCES;
	}
	for (size_t i = 0; i < count; i++) {
		const struct version_group *group = &groups[group_indexes[i]];
		if (group->source_mask == BOTH_SOURCES && group->has_unpaired_path) {
			paths[i].target = group->target;
			paths[i].has_other_version = true;
		}
	}
	return true;
}

/* Return the number of slashes in the common suffix of @a and @b. */
static size_t count_common_components(const char *a, const char *b)
{
	size_t count = 0;
	for (size_t i = strlen(a), j = strlen(b); i && j && a[i - 1] == b[j - 1]; i--, j--)
		count += a[i - 1] == '/';
	return count;
}

/* Return the one of @candidates in the other source that is closest to @path, or NULL on a tie. */
static struct paired_path *find_closest_path(const struct paired_path *path,
					     struct paired_path **candidates, size_t count)
{
	struct paired_path *closest = NULL;
	size_t best_score = 0;
	for (size_t i = 0; i < count; i++) {
		if (candidates[i]->source_mask == path->source_mask)
			continue;
		size_t score = 1 + count_common_components(path->path, candidates[i]->path);
		if (score >= best_score)
			closest = score > best_score ? candidates[i] : NULL;
		best_score = MAX(best_score, score);
	}
	return closest;
}

static void pair_by_suffix(struct paired_path **paths, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (paths[i]->source_mask != ONLY_BASELINE)
			continue;
		const struct paired_path *closest = find_closest_path(paths[i], paths, count);
		if (closest && find_closest_path(closest, paths, count) == paths[i])
			paths[i]->target = closest->target;
	}
}

static int compare_base_names(const void *left, const void *right)
{
	const struct paired_path *const *a = left, *const *b = right;
	return strcmp(basename((*a)->path), basename((*b)->path));
}

bool path_pairing_pair_paths(struct path_pairing *pairing)
{
	if (!pair_versions(pairing))
		return false;
	cleanup(array_free) ARRAY(struct paired_path *) unpaired = {};
	array_for_each(path, &pairing->paths)
		if (path->source_mask != BOTH_SOURCES && !path->has_other_version &&
		    !array_push(&unpaired, path))
			return false;
	array_sort(&unpaired, compare_base_names);
	for (size_t start = 0, end = 0; start < unpaired.count; start = end) {
		while (end < unpaired.count &&
		       compare_base_names(&unpaired.items[start], &unpaired.items[end]) == 0)
			end++;
		if (end - start <= SAME_NAME_PATHS_MAX)
			pair_by_suffix(&unpaired.items[start], end - start);
	}
	return true;
}

static const struct paired_path *find_path(const struct path_pairing *pairing, const char *path)
{
	uint64_t position = map_get(&pairing->indexes, (uintptr_t)path);
	return position ? &pairing->paths.items[position - 1] : NULL;
}

const char *path_pairing_get_target(const struct path_pairing *pairing, const char *path)
{
	const struct paired_path *found = find_path(pairing, path);
	return found ? pairing->paths.items[found->target].path : path;
}

bool path_pairing_is_in_comparison(const struct path_pairing *pairing, const char *path)
{
	const struct paired_path *found = find_path(pairing, path);
	return found && found->source_mask != ONLY_BASELINE;
}
