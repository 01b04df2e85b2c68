/* Merges interpreted frames, which are not on the native stack, into the frames of a walk. */
#ifndef FRAME_MERGE_H
#define FRAME_MERGE_H
#include "daemon/unwind/walk.h"

struct managed_frame {
	uint64_t frame;
	/*
	 * A stack address inside the native frame that executes this frame, such as its ->sp. This
	 * frame is inserted as the caller of that native frame. If the address is 0 or on none of
	 * the walk's stacks, it is inserted as the caller of the previous managed frame or, if
	 * there is none, of the interpreter's innermost frame.
	 */
	uint64_t native_sp;
	/* The number of native frames that precede this frame. Set by frame_merge_into_walk(). */
	size_t insert_index;
};

/*
 * Insert the @managed_count frames of @managed, innermost first, into @walk, preserving their
 * order. Set FRAME_INTERPRETER_INTERNAL on every native frame of the image @interpreter that
 * becomes a callee of one of them.
 *
 * Frames beyond the end of a truncated walk are appended. @is_truncated means that @managed lacks
 * its outermost frames. The stack then ends with @managed, because the remaining native frames
 * would be mistaken for its direct callers.
 *
 * Each runtime of a process calls this in turn. Only the first one that has frames beyond the end
 * of a truncated walk can append them.
 */
void frame_merge_into_walk(struct walk *walk, struct managed_frame *managed, size_t managed_count,
			   bool is_truncated, const struct image *interpreter);

static inline bool frame_is_in_image(const struct walk_frame *frame, const struct image *image)
{
	return frame->mapping && frame->mapping->image == image;
}

#endif
