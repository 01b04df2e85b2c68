/*
 * Conversion of symbolized waits into the samples of a profile, for every loader. It classifies
 * each wait, applies `state:`, `symbol:`, the image tags and --exclude-dependent, finds the
 * credited frame, and joins the waker's stack. The caller applies the other tags.
 *
 * With MEASURE_WAKERS, the stack of a sample is, from the root:
 *
 *   - the credited frame of the wait;
 *   - one frame in the image WAKER_IMAGE: `[woken by COMM]`, `[interrupt]`, `[CPU held by COMM]`,
 *     `[idle CPU]`, `[still waiting]` or `[unknown waker]`;
 *   - the waker's stack, if there is one, after a `[truncated]` frame if it is incomplete.
 *
 * Its self node is the credited frame of the waker's stack, or else the frame that names the waker.
 * Its task and its state are those of the wait, and tags select the same waits as with
 * MEASURE_OFF_CPU, except that `symbol:` also matches the waker's stack.
 */
#ifndef WAIT_LOADER_H
#define WAIT_LOADER_H
#include "libdb/format/wait.h"
#include "libpp/query/stack_loader.h"

#define WAKER_IMAGE "[waker]"

struct wait_loader;

/* Equal waits in one time bucket. Its stacks are results of wait_loader_add_frame(). */
struct resolved_wait {
	uint64_t microseconds;
	int64_t time; /* As in struct profile_sample. */
	uint32_t sample_count;
	uint32_t continued_count; /* As in struct wait_row. The loader ignores it. */
	uint32_t task;		  /* An id in the profile. */
	uint32_t stack;		  /* Must not be 0. */
	uint16_t class;		  /* A class of the event from profile_add_measure_event(). */
	uint8_t kind;		  /* enum wait_kind */
	uint8_t object;		  /* enum wait_object */
	bool is_truncated;
	/* The remaining fields are read only with MEASURE_WAKERS. */
	bool is_waker_truncated;
	uint8_t waker_kind;	/* enum waker_kind */
	uint32_t waker_stack;	/* 0 if there is none. */
	const char *waker_comm; /* For WAKER_TASK and WAKER_CPU_HOLDER. */
};

/* Add the time and the sample counts of @wait to @sum. The counts saturate. */
static inline void resolved_wait_accumulate(struct resolved_wait *sum,
					    const struct resolved_wait *wait)
{
	sum->microseconds += wait->microseconds;
	sum->sample_count = MIN((uint64_t)sum->sample_count + wait->sample_count, UINT32_MAX);
	sum->continued_count =
		MIN((uint64_t)sum->continued_count + wait->continued_count, UINT32_MAX);
}

struct resolved_wait_list {
	ARRAY(struct resolved_wait) entries;
};

/*
 * Create a loader for source @diff_index of @profile, whose ->measure must include waits. The
 * arguments must outlive the loader. Returns NULL when out of memory.
 */
struct wait_loader *wait_loader_create(struct profile *profile, const struct spec *spec,
				       uint32_t diff_index, const struct load_options *options);
void wait_loader_destroy(struct wait_loader *loader);
DEFINE_CLEANUP(struct wait_loader *, wait_loader_destroy)

/*
 * Return the stack that consists of @parent (0 at the root) and its callee @location, or -ENOMEM.
 * Classification needs every frame and its function in every view, so also pass the frames that the
 * report omits because of ->native or ->no_inline, with @is_hidden set.
 */
long wait_loader_add_frame(struct wait_loader *loader, uint32_t parent,
			   const struct profile_location *location, bool is_hidden);

/*
 * Return 1 if wait_loader_add_wait() would add @wait to the profile, 0 if not, or -ENOMEM. This
 * does not read @wait->class, so a caller can avoid adding classes that would stay empty.
 */
int wait_loader_selects_wait(struct wait_loader *loader, const struct resolved_wait *wait);

/*
 * Return the tree of the stacks that were added. A label is a location id times 2, plus 1 if the
 * frame is hidden.
 */
const struct tree *wait_loader_get_stacks(const struct wait_loader *loader);
/* Return the part of @loader to which wait_loader_add_frame() adds. */
struct stack_loader *wait_loader_get_stack_loader(struct wait_loader *loader);

/*
 * Add @wait to the profile if it is selected, or to the source's ->idle_microseconds if it is
 * omitted only for being idle. Returns 0 or -ENOMEM.
 */
int wait_loader_add_wait(struct wait_loader *loader, const struct resolved_wait *wait);

#endif
