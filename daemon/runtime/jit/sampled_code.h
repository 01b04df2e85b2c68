/* Cache of the frames, unwind data and bytes of the sampled code ranges of one JIT source. */
#ifndef JIT_SAMPLED_CODE_H
#define JIT_SAMPLED_CODE_H
#include "daemon/runtime/jit/source.h"
#include "daemon/unwind/walk.h"

/*
 * A zeroed cache is empty. All caches share one memory limit and are cleared when it is exceeded.
 */
struct sampled_code {
	struct map ranges_by_start;
	unsigned int generation; /* The source's generation when the cache was filled. */
	size_t memory_usage;
};

void sampled_code_free(struct sampled_code *sampled);

/* How reliable the file is, which determines how it is validated against process memory. */
enum trust_level {
	TRUST_FULLY,
	/* The file may be out of date: valid unless memory has different code. */
	TRUST_UNLESS_CHANGED,
	TRUST_IF_UNCHANGED, /* Valid only if memory matches the code bytes in the file. */
};

/* Push the frames for the PC of @walk, which is in @range of @source, and unwind to the caller. */
enum step sampled_code_unwind_frame(struct sampled_code *sampled, const struct jit_source *source,
				    const struct code_range *range, enum trust_level trust,
				    struct walk *walk);

#endif
