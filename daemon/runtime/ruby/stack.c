#include "daemon/runtime/ruby/stack.h"

static bool is_vm_exec_frame(const struct ruby_build *build, const struct walk_frame *frame)
{
	return frame->pc > build->exec_start && frame->pc < build->exec_end;
}

/* Return 1 + the index of the outermost rb_vm_exec() among the first @limit frames; 0 if none. */
static size_t find_next_vm_exec(const struct ruby_build *build, const struct walk *walk,
				size_t limit)
{
	while (limit && !is_vm_exec_frame(build, &walk->frames[limit - 1]))
		limit--;
	return limit;
}

/*
 * Runs are paired with rb_vm_exec() frames from the root, because at the leaf either may have one
 * extra element. If either stack is truncated, count pairs from the leaf instead, and set
 * *@native_count and *@managed_count to exclude the frames beyond the last pair.
 */
static void find_last_pair(const struct ruby_build *build, const struct walk *walk,
			   const struct ruby_stack *stack, size_t *native_count,
			   size_t *managed_count)
{
	size_t native = 0, managed = 0;
	for (;; native++, managed++) {
		size_t run_start = managed;
		while (native < walk->frame_count &&
		       !is_vm_exec_frame(build, &walk->frames[native]))
			native++;
		while (managed < stack->frame_count &&
		       !(stack->info[managed].flags & RUBY_FRAME_ENTRY))
			managed++;
		if (native < walk->frame_count && managed < stack->frame_count)
			continue;
		*native_count = MIN(native + 1, walk->frame_count);
		*managed_count = run_start;
		while (*managed_count < stack->frame_count &&
		       stack->info[*managed_count].flags & RUBY_FRAME_NATIVE)
			++*managed_count;
		return;
	}
}

/*
 * Return the insert index for the C method at address @function, or 0 if it is unknown. A method of
 * an extension belongs at the outermost frame of that extension, if there is one before the next
 * run. *@remaining is reduced so that the method's callees are inserted inside the extension's
 * frames.
 */
static size_t find_c_method_index(const struct ruby_build *build, const struct walk *walk,
				  uint64_t function, size_t *remaining)
{
	const struct mapping *extension = process_find_mapping(walk->process, function);
	if (!extension || extension->image == build->image)
		return 0;
	size_t index = *remaining;
	while (index && !frame_is_in_image(&walk->frames[index - 1], extension->image)) {
		if (is_vm_exec_frame(build, &walk->frames[--index]))
			return 0;
	}
	if (!index)
		return 0;
	for (*remaining = index;
	     *remaining && !frame_is_in_image(&walk->frames[*remaining - 1], build->image);)
		--*remaining;
	return index;
}

bool ruby_is_in_compiled_code(const struct ruby_build *build, const struct walk *walk)
{
	for (size_t i = 0; i < walk->frame_count && !is_vm_exec_frame(build, &walk->frames[i]); i++)
		if (!walk->frames[i].mapping || !walk->frames[i].mapping->image)
			return true;
	return false;
}

/* Here an index is the number of native frames that are callees of a managed frame. */
void ruby_find_native_sps(const struct ruby_build *build, const struct walk *walk,
			  struct ruby_stack *stack, bool is_truncated)
{
	size_t remaining = walk->frame_count, paired_count = stack->frame_count;
	if (is_truncated || !walk->is_complete)
		find_last_pair(build, walk, stack, &remaining, &paired_count);
	size_t index = remaining;
	if (is_vm_exec_frame(build, &walk->frames[remaining - 1]) &&
	    (is_truncated || !walk->is_complete))
		remaining--;

	for (size_t i = stack->frame_count; i--;) {
		size_t found_index = 0;
		if (i < paired_count && stack->info[i].flags & RUBY_FRAME_ENTRY) {
			found_index = find_next_vm_exec(build, walk, remaining);
			remaining = found_index ? found_index - 1 : remaining;
		} else if (i < paired_count && stack->info[i].c_function) {
			found_index = find_c_method_index(build, walk, stack->info[i].c_function,
							  &remaining);
		}
		stack->managed[i].native_sp = walk->frames[(found_index ?: index) - 1].sp;
		if (found_index)
			index = MAX(remaining, 1);
	}
}
