/* The batch: the unit of data that a writer passes to a commit. Internal to libdb. */
#ifndef BATCH_H
#define BATCH_H
#include "libdb/format/block.h"
#include "libdb/format/segment_data.h"
#include "libdb/manifest.h"

/* A batch contains only the images and tasks added since the writer's previous batch. */
struct batch {
	struct segment_info info; /* only the session, times and bucket width are set */
	struct run_info run;
	uint32_t node_count;
	uint64_t sequence; /* 0 for the first batch of a segment */
	ARRAY(struct image_info) images;
	ARRAY(struct task_info) tasks;
	ARRAY(const char *) diagnostics;
	ARRAY(struct segment_loss) losses;
	ARRAY(struct oom_kill) oom_kills;
	ARRAY(struct block) blocks;
	struct pool strings;
	bool allocation_failed; /* an allocation failed */
};

/* Return the manifest commit for @batch, with the file lengths of @state and no image updates. */
struct manifest_commit batch_describe_commit(const struct batch *batch,
					     struct manifest_state state);

/*
 * Write @batch like store_commit_batch(), from the callback of removal_replace_segments(). The
 * segment is staged, and is invisible to readers until it replaces the old segments.
 */
int batch_write(struct store *store, const struct batch *batch, int64_t *segment_id,
		struct error *err);

/* Make the segment staged by batch_write() visible to readers. Returns 0 or -errno. */
[[nodiscard]] int batch_publish_staged_segment(struct store *store, struct error *err);
/* Close the staged segment, if any, and delete its files unless it was published. */
void batch_discard_staged_segment(struct store *store);

#endif
