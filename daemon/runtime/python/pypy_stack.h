/* The frame chain that pypy.bpf.c captured, and its relation to the native stack. */
#ifndef PYPY_STACK_H
#define PYPY_STACK_H
#include "daemon/runtime/python/pypy_shared.h"
#include "daemon/unwind/walk.h"

struct pypy_chain {
	const struct pypy_frame *frames;
	size_t frame_count;
};

static inline struct pypy_chain pypy_get_chain(const struct walk *walk)
{
	size_t count = walk->probe_data->size / sizeof(struct pypy_frame);
	return (struct pypy_chain){ (const void *)walk->probe_data->bytes,
				    MIN(count, PYPY_FRAMES_MAX) };
}

static inline bool pypy_is_trace(const struct pypy_frame *frame)
{
	return frame->kind == PYPY_TRACE || frame->kind == PYPY_UNMAPPED;
}

/* The unwind_frame() callback of struct runtime. It unwinds the frames of JIT traces. */
enum step pypy_unwind_frame(void *state, struct walk *walk);

/* Set @native_sps[i] for each interpreted frame i of @chain whose native frame can be found. */
void pypy_find_native_sps(struct walk *walk, struct pypy_chain chain, uint64_t *native_sps);

#endif
