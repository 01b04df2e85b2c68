/*
 * A batch of samples whose frames are not yet symbolized. A batch accumulates over many segments,
 * so that symbols and lines are looked up in a few large requests, once per unique frame.
 */
#ifndef SYMBOLIZATION_BATCH_H
#define SYMBOLIZATION_BATCH_H
#include "libpp/model/profile.h"
#include "libpp/query/load_options.h"
#include "libpp/query/memory_loader.h"
#include "libpp/query/spec.h"
#include "libpp/query/wait_loader.h"

/* An image and its symbol table. */
struct batch_image {
	const struct profile_image *image;
	struct symtab *symtab; /* NULL without NEED_FUNCTIONS. */
	/* Maps a frame's offset and flags to its index in ->unique_frames, plus 1. */
	struct map frame_indexes;
};

/* Additional flags of a unique frame, stored in the bits that otherwise hold the image index. */
#define BATCH_FRAME_TAIL_CALL (1ULL << FRAME_IMAGE_SHIFT)
/* The function is known, but not the line. */
#define BATCH_FRAME_NO_LINE (2ULL << FRAME_IMAGE_SHIFT)

/* A unique frame of the batch. */
struct batch_frame {
	uint64_t frame; /* The offset and the flags. */
	uint32_t image; /* Index in ->images. */
	/* The index plus 1 of the latest row with this frame as its leaf. */
	uint32_t last_row;
	/* After resolution: the range of ->chains with the frame's locations, outermost first. */
	uint32_t chain_start, chain_length;
	bool is_hidden;
};

struct batch_node {
	uint32_t parent; /* The parent's index plus 1, or 0 for the root. */
	uint32_t frame_index;
};

struct batch_row {
	struct profile_sample sample; /* Its node is the caller of the leaf, in ->nodes. */
	uint32_t leaf;		      /* Index in ->unique_frames. */
	float squared_weights;	      /* See struct profile_class. */
};

/* The sum of equal waits. */
struct batch_wait {
	/* Its stacks are in ->nodes, and its class is not yet set. */
	struct resolved_wait wait;
	uint32_t cpu, tgid, tid; /* As in struct profile_class. */
};

struct symbolization_batch {
	struct profile *profile;
	const struct spec *spec;
	const struct load_options *options;
	uint32_t diff_index;
	/* The flags of @options, plus those that the specification requires. */
	unsigned int needs;
	struct populator *populator;

	ARRAY(struct batch_image) images;
	struct map images_by_identity;
	ARRAY(struct batch_frame) unique_frames;
	ARRAY(struct batch_node) nodes;
	ARRAY(struct batch_row) rows;
	ARRAY(uint32_t) chains;
	ARRAY(struct batch_wait) waits;
	struct pool wait_keys;		/* The key of each element of @waits, at the same index. */
	struct memory_rows memory_rows; /* Their stacks are in @nodes. */

	/* Created on first use. It outlives the batch's contents, as it caches the states. */
	struct wait_loader *wait_loader;
	/* If not NULL, this receives the symbolized waits, and the profile does not. */
	struct resolved_wait_list *unclassified_waits;
	/* The batch owns it. If NULL, a scan reads no memory data other than OOM kills. */
	struct memory_loader *memory_loader;
};

/*
 * Find or add @frame (an offset and flags) of the image with index @image. Returns its index in
 * ->unique_frames, or -ENOMEM.
 */
long symbolization_batch_add_frame(struct symbolization_batch *batch, uint32_t image,
				   uint64_t frame);

/* Add @wait to ->waits, merging it with an equal one. Returns 0 or -ENOMEM. */
int symbolization_batch_add_wait(struct symbolization_batch *batch, const struct batch_wait *wait);

/* Add ->waits to the profile. The frames must be resolved. Returns 0 or -errno. */
int symbolization_batch_resolve_waits(struct symbolization_batch *batch, struct error *err);

/* Pass ->memory_rows to ->memory_loader. The frames must be resolved. Returns 0 or -errno. */
int symbolization_batch_resolve_memory(struct symbolization_batch *batch, struct error *err);

/* Insert nodes for functions that tail calls removed from the stacks. Returns 0 or -errno. */
int symbolization_batch_add_tail_calls(struct symbolization_batch *batch, struct error *err);

/* Symbolize the frames, add the rows to the profile, and empty @batch. Returns 0 or -errno. */
int symbolization_batch_resolve(struct symbolization_batch *batch, struct error *err);

/* Return whether @batch has reached its size limit and should be resolved. */
bool symbolization_batch_is_full(const struct symbolization_batch *batch);

void symbolization_batch_free(struct symbolization_batch *batch);

#endif
