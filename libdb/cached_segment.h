/*
 * A segment that stays open while the recorder extends it. It retains the bytes of each file and
 * the decoded stacks, so that each is read once. Internal to libdb.
 */
#ifndef CACHED_SEGMENT_H
#define CACHED_SEGMENT_H
#include "libdb/format/segment_data.h"
#include "libdb/format/stack_tree.h"
#include "libdb/preview.h"

/* Zero-initialize it, and then set @committed, which it owns. */
struct cached_segment {
	struct segment *committed;
	/* The batches that follow the last commit; borrowed from a preview. */
	ARRAY(const struct preview_batch *) pending_batches;
	unsigned int snapshot_count; /* the number of open snapshots */

	struct map files; /* struct buffer with the bytes read so far, by kind and image */
	/* The nodes of @committed, and then those of @pending_batches. */
	ARRAY(struct stack_node) nodes;
	struct stack_tree_position stacks_position; /* after the last decoded commit */
	uint64_t decoded_stacks_length;
	bool has_current_nodes, has_damaged_stacks;
};

void cached_segment_destroy(struct cached_segment *cached);
DEFINE_CLEANUP(struct cached_segment *, cached_segment_destroy)

/*
 * Apply the commits that were added to the manifest, and select the batches of @preview that follow
 * them. No snapshot may be open. Returns 0 or -errno; after an error, @cached can only be
 * destroyed.
 */
[[nodiscard]] int cached_segment_extend(struct cached_segment *cached,
					const struct preview *preview, int64_t start_ms);

/*
 * Set *@snapshot to a segment with the commits and the pending batches of @cached, for the
 * functions of segment.h. The caller closes it. Returns 0, -ENOMEM or -EBADMSG.
 */
[[nodiscard]] int cached_segment_open_snapshot(struct cached_segment *cached,
					       struct segment **snapshot);

#endif
