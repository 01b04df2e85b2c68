#include "daemon/runtime/frame_merge.h"

/* Return the insert index for @sp, which is at least @start, or 0 if it is unknown. */
static size_t find_index_by_sp(const struct walk *walk, size_t start, uint64_t sp)
{
	/* A binary search would fail, because a signal or a fiber may have switched stacks. */
	for (size_t index = MAX(start, 1); index < walk->frame_count; index++)
		if (walk->frames[index - 1].sp <= sp && sp < walk->frames[index].sp)
			return index;
	return !walk->is_complete && sp >= walk->frames[walk->frame_count - 1].sp
		       ? walk->frame_count
		       : 0;
}

static size_t find_interpreter_index(const struct walk *walk, const struct image *interpreter)
{
	size_t index = 1;
	while (index < walk->frame_count &&
	       !frame_is_in_image(&walk->frames[index - 1], interpreter))
		index++;
	return index;
}

static void compute_insert_indexes(const struct walk *walk, struct managed_frame *managed,
				   size_t managed_count, const struct image *interpreter)
{
	size_t index = 0;
	for (size_t i = 0; i < managed_count; i++) {
		if (managed[i].native_sp)
			index = find_index_by_sp(walk, index, managed[i].native_sp) ?: index;
		managed[i].insert_index = index;
	}

	/* Leading frames without an index must still precede the first frame that has one. */
	size_t leading_count = 0;
	while (leading_count < managed_count && !managed[leading_count].insert_index)
		leading_count++;
	if (!leading_count)
		return;
	index = find_interpreter_index(walk, interpreter);
	if (leading_count < managed_count)
		index = MIN(index, managed[leading_count].insert_index);
	while (leading_count)
		managed[--leading_count].insert_index = index;
}

/* Whether @walk is truncated and its outermost frame was inserted for another runtime. */
static bool ends_in_managed_frame(const struct walk *walk)
{
	const struct walk_frame *outermost = &walk->frames[walk->frame_count - 1];
	return !walk->is_complete && walk->frame_count > 1 && !outermost->mapping;
}

void frame_merge_into_walk(struct walk *walk, struct managed_frame *managed, size_t managed_count,
			   bool is_truncated, const struct image *interpreter)
{
	if (!managed_count || !walk->frame_count)
		return;
	compute_insert_indexes(walk, managed, managed_count, interpreter);
	/* Beyond the last native frame, the call order of two runtimes is unknown. */
	if (ends_in_managed_frame(walk)) {
		while (managed_count &&
		       managed[managed_count - 1].insert_index == walk->frame_count) {
			managed_count--;
			is_truncated = false;
		}
		if (!managed_count)
			return;
	}

	size_t callee_count = managed[managed_count - 1].insert_index;
	for (size_t i = 0; i < callee_count; i++)
		if (frame_is_in_image(&walk->frames[i], interpreter))
			walk->frames[i].frame |= FRAME_INTERPRETER_INTERNAL;

	size_t native_count = is_truncated ? callee_count : walk->frame_count;
	walk->is_complete &= !is_truncated && native_count + managed_count <= WALK_FRAMES_MAX;
	walk->frame_count = MIN(native_count + managed_count, WALK_FRAMES_MAX);

	/* Merging from the outermost frame moves each frame only once. */
	while (managed_count) {
		size_t target_index = native_count + managed_count - 1;
		struct walk_frame frame = walk->frames[native_count - 1];
		if (managed[managed_count - 1].insert_index == native_count)
			frame = (struct walk_frame){ .frame = managed[--managed_count].frame,
						     .sp = frame.sp };
		else
			native_count--;
		if (target_index < WALK_FRAMES_MAX)
			walk->frames[target_index] = frame;
	}
}
