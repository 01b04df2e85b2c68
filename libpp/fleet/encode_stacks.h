/* Encodes the stacks of one segment as rows of the tables `frames` and `stacks`. */
#ifndef ENCODE_STACKS_H
#define ENCODE_STACKS_H
#include "libpp/model/profile.h"
#include "libutil/buffer.h"

/* Set the first four fields, and zero the rest. */
struct encode_stacks {
	const struct profile *profile;
	/* The profile's stacks or, with @has_hidden_frames, those of a stack loader. */
	const struct tree *tree;
	bool has_hidden_frames;
	uint32_t format; /* of the schema */

	/* The ids are hashes of the names, so they are equal on every host. */
	uint64_t *frame_ids; /* indexed by label */
	uint64_t *stack_ids; /* indexed by node; 0 for the root */
};

/* Compute the frame and stack ids. Returns false when out of memory. */
bool encode_compute_ids(struct encode_stacks *stacks);
void encode_stacks_free(struct encode_stacks *stacks);

/* Append the row of `frames` for @label to @out. */
void encode_frame(const struct encode_stacks *stacks, uint32_t label, struct buffer *out);
/* Append a row of `stacks` to @out. @frames contains @depth frame ids, outermost first. */
void encode_stack(uint64_t id, const uint64_t *frames, size_t depth, struct buffer *out);

#endif
