/* The segments that the server has of one source, and their relation to the store's segments. */
#ifndef REMOTE_H
#define REMOTE_H
#include "libpp/fleet/upload.h"

/* The server's state of one segment. */
struct remote_segment {
	uint64_t key; /* see encode_segment_key() */
	int64_t start_ms, end_ms;
	uint64_t sample_count;
	enum run_scope scope;
	struct upload_resume resume;
	bool has_measure;    /* false for a segment that did not record the table's data */
	bool has_duplicates; /* some key has a row on several shards */
	/* No longer in the store, and not yet matched to a rolled-up segment. */
	bool is_orphan;
};

struct remote_list {
	enum schema_table table;
	ARRAY(struct remote_segment) segments;
	struct map numbers_by_key; /* the index in @segments plus 1 */
};

void remote_list_free(struct remote_list *list);

/*
 * Fill the zero-initialized @list with the segments of @source in @table. @local_keys is the set of
 * the store's segment keys. Returns 0 or -errno.
 */
int remote_read_list(struct client *client, enum schema_table table, uint64_t source,
		     const struct map *local_keys, struct remote_list *list, struct error *err);

/* Return the server's state of @segment, or NULL if the server has none of its rows. */
const struct remote_segment *remote_find_segment(const struct remote_list *list,
						 const struct segment_info *segment);

/* What the server has of the segments that retention has merged into another. */
enum remote_parts {
	REMOTE_PARTS_NONE,
	REMOTE_PARTS_COMPLETE,
	REMOTE_PARTS_INCOMPLETE,
	/* Incomplete, and indistinguishable from other segments of the same time. */
	REMOTE_PARTS_AMBIGUOUS,
};

/*
 * Find the orphans that @rollup has replaced, append their keys to @keys, and mark them as matched.
 * The samples in @omitted were not sent.
 */
enum remote_parts remote_match_rollup(struct remote_list *list, const struct segment_info *rollup,
				      const struct coverage *omitted, struct buffer *keys);

#endif
