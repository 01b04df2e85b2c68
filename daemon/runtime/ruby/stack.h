/*
 * Maps Ruby frames to native frames. One native rb_vm_exec() frame executes each run of Ruby frames
 * that ends with RUBY_FRAME_ENTRY. The C methods between two runs are between the two corresponding
 * rb_vm_exec() frames.
 */
#ifndef RUBY_STACK_H
#define RUBY_STACK_H
#include "daemon/runtime/frame_merge.h"
#include "daemon/runtime/ruby/build.h"

/* The frames of one sample, innermost first. */
struct ruby_stack {
	size_t frame_count;
	struct managed_frame managed[RUBY_FRAMES_MAX];
	struct {
		uint32_t flags;
		uint64_t c_function;
	} info[RUBY_FRAMES_MAX];
};

/* Set ->native_sp in each frame of @stack. @is_truncated means that outer frames are missing. */
void ruby_find_native_sps(const struct ruby_build *build, const struct walk *walk,
			  struct ruby_stack *stack, bool is_truncated);

/* Whether the innermost rb_vm_exec() of @walk is running YJIT code or a helper called by it. */
bool ruby_is_in_compiled_code(const struct ruby_build *build, const struct walk *walk);

#endif
