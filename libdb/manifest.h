/*
 * The manifest codec. A manifest holds all metadata of one segment as a sequence of blocks, one per
 * commit, each with the data that the commit added. manifest_file.h handles its storage. Internal
 * to libdb.
 */
#ifndef MANIFEST_H
#define MANIFEST_H
#include "libdb/format/block.h"
#include "libdb/format/segment_data.h"

/* The samples that one commit adds to an image, and the new lengths of the image's files. */
struct manifest_image_update {
	uint32_t image;
	uint64_t added_samples, added_value;
	uint64_t samples_length, dynsym_length;
};

/* The fields that every commit stores as absolute values. */
struct manifest_state {
	const char *session;
	uint64_t duration_ms;
	uint32_t node_count;
	uint64_t stacks_length, shared_length, totals_length, waits_length, memory_length;
	bool is_totals_attempted;
};

/* A borrowed array of records. */
struct manifest_list {
	const void *items;
	size_t count;
};

#define MANIFEST_LIST(array) ((struct manifest_list){ (array)->items, (array)->count })

struct manifest_commit {
	struct manifest_state state;
	struct manifest_list image_updates; /* of struct manifest_image_update */
	struct manifest_list tasks;	    /* of struct task_info */
	struct manifest_list images;	    /* of struct image_info */
	struct manifest_list losses;	    /* of struct segment_loss */
	struct manifest_list diagnostics;   /* of const char * */
	struct manifest_list oom_kills;	    /* of struct oom_kill */
	/* The remaining fields are used only in the first commit of a segment. */
	const struct run_info *run;
	int64_t start_ms;
	uint32_t bucket_seconds;
	struct manifest_list replaced_ids; /* of int64_t */
};

/* Return the state of @segment after its last commit. */
struct manifest_state manifest_get_state(const struct segment *segment);

/*
 * Encode @commit as the next manifest block of @segment and append it to @out. The only side effect
 * is that new strings are added to @segment->strings, so the call can be retried. Returns 0 or
 * -errno.
 */
[[nodiscard]] int manifest_encode_commit(struct segment *segment,
					 const struct manifest_commit *commit, struct buffer *out);

/*
 * Apply the current block of @reader, which must be the next commit, to @segment. Returns 0,
 * -ENOMEM or -EBADMSG. After an error, the only valid operation on @segment is to close it.
 */
[[nodiscard]] int manifest_apply_commit(struct segment *segment, struct block_reader *reader);

#endif
