/* Roll-ups: merging segments into one with coarser time buckets and the same totals. */
#ifndef ROLLUP_H
#define ROLLUP_H
#include "libdb/segment_copier.h"

/*
 * Replace a prefix of the @segment_count @segments with one segment that has buckets of
 * @bucket_seconds. The prefix is the first segment and as many subsequent ones as have the same
 * recording settings, belong to the same run of a command and fit in memory. Returns the number of
 * segments replaced, or -errno. A damaged first segment yields -EBADMSG, because a copy would
 * conceal the damage.
 */
int rollup_merge_segments(struct store *store, const struct segment_info *segments,
			  size_t segment_count, uint32_t bucket_seconds, struct error *err);

struct rollup;

/*
 * Roll-ups that are complete in memory. Each update of the store takes time proportional to its
 * segment count, so a backlog is written in few updates. Zero-initialize before use.
 */
struct rollup_queue {
	ARRAY(struct rollup *) entries;
	size_t memory_usage; /* approximate, in bytes */
};

void rollup_queue_free(struct rollup_queue *queue);

/* Like rollup_merge_segments(), but add the result to @queue and leave @store unchanged. */
int rollup_queue_add(struct rollup_queue *queue, struct store *store,
		     const struct segment_info *segments, size_t segment_count,
		     uint32_t bucket_seconds, struct error *err);

/* Replace the segments of the roll-ups in @queue, which must be disjoint. Returns 0 or -errno. */
int rollup_queue_commit(const struct rollup_queue *queue, struct store *store, struct error *err);

/*
 * Replace @segment with a copy modified by @filter. Returns 1, or -errno like
 * rollup_merge_segments().
 */
int rollup_rewrite_segment(struct store *store, const struct segment_info *segment,
			   const struct segment_copier_filter *filter, struct error *err);

#endif
