/* Removing segments and symbol files from a store. Internal to libdb. */
#ifndef REMOVAL_H
#define REMOVAL_H
#include "libdb/store.h"

/* Writes one segment with batch_write(). Returns 0 or -errno. */
typedef int removal_write_fn(struct store *store, void *context, struct error *err);

/* Segments to delete, and the optional callback that writes their replacement. */
struct removal_group {
	const struct segment_info *segments;
	size_t segment_count;
	removal_write_fn *write_segment;
	void *context;
};

/*
 * Delete the segments of @group_count @groups, with one update of the catalog. A group's
 * replacement takes effect atomically. Returns 0, -EBUSY if another writer has modified or removed
 * one of the segments, or another -errno. Does not wait for readers: a reader of a deleted segment
 * gets -ESTALE and retries.
 */
int removal_replace_segments(struct store *store, const struct removal_group *groups,
			     size_t group_count, struct error *err);

/* Call removal_replace_segments() for the segments of @list, without a replacement. */
int removal_delete_segments(struct store *store, const struct segment_list *list,
			    struct error *err);

/*
 * Delete the symbol files that no segment references, and temporary files left by crashes. Recently
 * modified files are retained, because a recorder may be about to reference them; *@retained_size
 * is set to their total size. Returns 0 or -errno.
 */
int removal_delete_unreferenced_symbols(struct store *store, uint64_t *retained_size,
					struct error *err);

#endif
