/*
 * Decodes the server's replies into a profile. Each function is declared next to the column list
 * that it reads.
 */
#ifndef DECODE_H
#define DECODE_H
#include "libpp/query/load.h"
#include "libutil/buffer.h"
#include "libutil/cursor.h"

/* An aggregated sample count whose stack is not resolved yet. */
struct decode_sum {
	struct profile_sample sample;
	uint64_t weight; /* the weight of each sample */
	uint64_t id;	 /* the stack id; without by_stack, the leaf frame id */
};

/*
 * Set the first five fields, and zero the rest. Decode the replies in the order: sums, frames,
 * stacks.
 */
struct reply_decoder {
	struct profile *profile;
	const struct load_options *options;
	bool by_stack, by_host;
	uint32_t format; /* of the schema */

	ARRAY(struct decode_sum) sums;
	struct map locations;	    /* frame id -> location id + 1 */
	struct map internal_frames; /* the set of frame ids with SCHEMA_INTERNAL */
	struct map nodes;	    /* stack id -> node in the profile's tree */
	/* hash of a dynamic symbol's names -> its only discriminator, or UINT64_MAX */
	struct map discriminators;
	struct map uids; /* user name -> its only user id + 1, or PROFILE_ALL + 1 */
};

void decode_free(struct reply_decoder *decode);

/*
 * Append to @sql the columns that decode_read_task() reads. That function returns NULL when out of
 * memory.
 */
void decode_append_task_columns(const struct reply_decoder *decode, struct buffer *sql);
const struct profile_task *decode_read_task(struct reply_decoder *decode, struct cursor *cursor);

/* With NEED_TIMES, append to @sql a comma and the column that decode_read_time() reads. */
void decode_append_time_column(const struct reply_decoder *decode, struct buffer *sql);
int64_t decode_read_time(const struct reply_decoder *decode, struct cursor *cursor);

/* Return the id of the profile's class for @event, or -errno. */
long decode_add_class(struct reply_decoder *decode, const struct profile_event *event,
		      struct error *err);

/* Append to @sql the columns that decode_sums() reads before the final count column. */
void decode_append_sum_columns(const struct reply_decoder *decode, struct buffer *sql);
int decode_sums(struct reply_decoder *decode, uint32_t diff_index, const struct buffer *reply,
		struct error *err);

/*
 * The signature, the start column and the discriminator follow these columns. Frames with the
 * discriminator 0 must come last.
 */
#define DECODE_FRAME_COLUMNS "id, image, kind, build, name, raw_name, file, flags"
int decode_frames(struct reply_decoder *decode, const struct buffer *reply, struct error *err);

/* Return the location of the frame @id, which may be a placeholder; or NULL when out of memory. */
const struct profile_location *decode_get_location(struct reply_decoder *decode, uint64_t id);

#define DECODE_STACK_COLUMNS "id, frames"
/* Append to @ids the distinct frame ids of the stacks in @reply. */
int decode_frame_ids(const struct buffer *reply, struct buffer *ids, struct error *err);

/* Returns the node for the frame @id below @parent, which is 0 at the root; or -ENOMEM. */
typedef long decode_frame_fn(void *context, uint32_t parent, uint64_t id);

/* Build each stack in @reply with @add_frame, and map its id to its leaf node in @nodes. */
int decode_stack_nodes(const struct buffer *reply, decode_frame_fn *add_frame, void *context,
		       struct map *nodes, struct error *err);

/* Add the stacks in @reply to the profile. */
int decode_stacks(struct reply_decoder *decode, const struct buffer *reply, struct error *err);

/* Add the sums to the profile, in units of each event's shortest period. This is the last step. */
int decode_add_samples(struct reply_decoder *decode, struct error *err);

#endif
