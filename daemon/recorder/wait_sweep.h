/*
 * A sweep finds the threads that are still waiting, including those that have not run since the
 * recording began. Each wait is reported once for each segment.
 */
#ifndef WAIT_SWEEP_H
#define WAIT_SWEEP_H
#include "daemon/recorder/wait_processor.h"
#include "libutil/buffer.h"

enum sweep_purpose {
	SWEEP_REGISTER, /* only make the hooks follow the threads that already exist */
	SWEEP_PREPARE,	/* only attach runtimes, so that the first samples have managed frames */
	SWEEP_FLUSH,
	SWEEP_LAST, /* no later sample will report a short wait that is in progress */
};

struct wait_sweep {
	struct wait_processor *waits;
	enum sweep_purpose purpose;
	struct buffer events;
	size_t offset; /* of the next event to open */
};

/*
 * Claim the waits that @purpose requires. Returns false if there are none, which is always so for
 * SWEEP_REGISTER. Otherwise call wait_sweep_continue() until it returns false.
 */
bool wait_sweep_begin(struct wait_sweep *sweep, struct wait_processor *waits,
		      enum sweep_purpose purpose);

/*
 * Open claimed waits for a few milliseconds, and return whether any remain. Before each call and
 * after the last one, run a poll cycle: it updates the processes, and cancels the waits of threads
 * that have run meanwhile.
 */
bool wait_sweep_continue(struct wait_sweep *sweep);

#endif
