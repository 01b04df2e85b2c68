/*
 * The state and the inserts that all uploads share. Frames are inserted before the stacks that
 * reference them, and stacks before samples, so an interrupted push leaves the server consistent.
 */
#ifndef UPLOAD_H
#define UPLOAD_H
#include "libpp/fleet/client.h"
#include "libpp/fleet/coverage.h"
#include "libpp/fleet/encode.h"
#include "libpp/fleet/schema.h"
#include "libpp/symbols/populate.h"

struct upload_stats {
	uint64_t segment_count, stack_count, byte_count;
	uint64_t damaged_count; /* segments that were partly or completely unreadable */
	/* Samples of commands in rolled-up time buckets that were to be omitted only in part. */
	uint64_t unsent_count;
};

/* Set the first three fields, and zero the rest. */
struct upload {
	struct client *client;
	const struct populate_options *symbols;
	struct schema schema;
	struct upload_stats stats;

	size_t read_segment_count;
	struct populator *populator;
	struct map frames, stacks; /* sets of ids that exist on the server */
	struct buffer rows;	   /* of one table, until upload_flush() */
	struct map sent_segments;  /* a set of keys */
	struct pool user_names;
	struct map user_names_by_uid;
};

void upload_free(struct upload *upload);

/*
 * The point at which to resume a segment's upload. @samples_before counts the server's samples in
 * the minutes before @minute.
 */
struct upload_resume {
	int64_t minute;
	uint64_t samples_before;
	uint64_t version; /* of the last complete push; 0 if there was none */
};

/* One segment to send. */
struct upload_request {
	struct segment *segment;
	const struct encode_sender *sender;
	const struct upload_resume *resume; /* NULL if the server has none of its rows */
	const struct coverage *omitted;	    /* the time whose samples must not be sent */
};

/* The attributes that a push loads. Command lines may contain secrets, and are never pushed. */
#define UPLOAD_NEEDS                                                                               \
	(NEED_STACKS | NEED_INLINES | NEED_TIMES | NEED_USER | NEED_CGROUP | NEED_SERVICE)

/*
 * Create a profile whose time buckets are the rows of @segment, and prepare @upload->populator.
 * Earlier profiles become invalid. Returns NULL when out of memory.
 */
struct profile *upload_create_profile(struct upload *upload, const struct segment *segment);

/* Set the user name of each task of @profile. Returns false when out of memory. */
bool upload_resolve_user_names(struct upload *upload, struct profile *profile);

/* Add @segment to the statistics. Returns false when out of memory. */
bool upload_count_segment(struct upload *upload, const struct segment *segment);

/*
 * Send the stacks that the server lacks among the nodes for which @is_leaf is set, with their
 * frames.
 */
int upload_send_stacks(struct upload *upload, const struct encode_stacks *stacks,
		       const bool *is_leaf, struct error *err);

/* Insert @upload->rows into @table. */
int upload_flush(struct upload *upload, enum schema_table table, struct error *err);
int upload_flush_if_full(struct upload *upload, enum schema_table table, struct error *err);

/* Insert @rows, unless it is empty, into @target, a table with an optional column list. */
int upload_insert_rows(struct upload *upload, const char *target, const struct buffer *rows,
		       struct error *err);

/* Permanently replace all rows of the segments in @ids with tombstones. */
int upload_write_tombstones(struct upload *upload, enum schema_table table, uint64_t source,
			    const struct client_set *ids, struct error *err);

#endif
