/* Finds the files that the two sources of a difference have in different directories. */
#ifndef PATH_PAIRING_H
#define PATH_PAIRING_H
#include "libutil/array.h"
#include "libutil/map.h"

struct paired_path {
	const char *path;
	unsigned int source_mask; /* A bit for each source that has the path. */
	size_t target;		  /* The index of the path that represents this one. */
	bool has_other_version;
};

/* A zeroed pairing is empty. Its paths must be interned. */
struct path_pairing {
	ARRAY(struct paired_path) paths;
	struct map indexes; /* Maps a path to its index plus 1. */
};

void path_pairing_free(struct path_pairing *pairing);

/* Record that the sources in @source_mask have @path. Returns false when out of memory. */
[[nodiscard]] bool path_pairing_add_path(struct path_pairing *pairing, const char *path,
					 unsigned int source_mask);

/*
 * Pair each path that only one source has: with the paths that differ from it only in a version
 * number, or else with the path that only the other source has and that shares the longest suffix,
 * if that is unambiguous. Returns false when out of memory.
 */
[[nodiscard]] bool path_pairing_pair_paths(struct path_pairing *pairing);

/* Return the path that represents @path, which is preferably one of the comparison profile. */
const char *path_pairing_get_target(const struct path_pairing *pairing, const char *path);

bool path_pairing_is_in_comparison(const struct path_pairing *pairing, const char *path);

#endif
