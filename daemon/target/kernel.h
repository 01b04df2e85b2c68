/* Converts the kernel addresses of a sample to frames. */
#ifndef KERNEL_H
#define KERNEL_H
#include "daemon/ipc/kernel_info.h"
#include "daemon/target/kernel_modules.h"

struct sample;

struct kernel {
	/* The caller sets these and the first fields of @modules, and zeroes the rest. */
	const struct kernel_info *info;
	struct segment_output *output;
	struct kernel_modules modules;

	uint32_t segment_generation;
	uint64_t first_frame;
	uint64_t guest_frame; /* valid for @segment_generation; 0 until first used */
};

/* Return the frame for offset 0 of the kernel image in the current segment. */
uint64_t kernel_get_first_frame(struct kernel *kernel);

/*
 * Return true if @sample, which belongs to the idle task, is idle time rather than interrupt
 * handling.
 */
bool kernel_is_idle(const struct kernel *kernel, const struct sample *sample);

/*
 * Remove from the callchain of @sample the frames of the interrupt that wrote the sample. If the
 * end of those frames is not found, set the sample's address to unknown and return false.
 */
bool kernel_strip_interrupt_frames(const struct kernel *kernel, struct sample *sample);

/*
 * Return whether @address is in an entry point. The kernel's unwinder does not report failure, so a
 * callchain counts as complete only if it ends at one.
 */
bool kernel_is_entry_point(const struct kernel *kernel, uint64_t address);

struct kernel_stack {
	size_t frame_count;
	bool is_complete;	/* reaches a kernel entry point or the start of a kthread */
	bool has_no_user_stack; /* the task is in exec or exit */
};

/*
 * Write at most @capacity frames of the kernel stack of @sample to @frames, innermost first. A
 * sample in a KVM guest yields the single frame `[guest]`.
 */
struct kernel_stack kernel_resolve_stack(struct kernel *kernel, const struct sample *sample,
					 uint64_t *frames, size_t capacity);

#endif
