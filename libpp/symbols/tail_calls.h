/* Reconstructs the stack frames that tail calls removed, where the call path is unambiguous. */
#ifndef TAIL_CALLS_H
#define TAIL_CALLS_H
#include "libpp/symbols/populate.h"

struct code_location {
	struct symtab *symtab;
	uint64_t offset;
};

/* A function that was exited by a tail call. */
struct tail_call {
	struct code_location location;
	/* False if several jumps are possible; @location is then the start of the function. */
	bool is_at_jump;
};

/* Two adjacent native frames of a stack. @caller must not be FRAME_INTERRUPTED. */
struct call_edge {
	struct code_location caller, callee;
	/*
	 * Output: the frames between @caller and @callee, outermost first. Owned by the populator.
	 */
	const struct tail_call *tail_calls;
	size_t tail_call_count;
};

/*
 * Compute the tail calls of all @edges in one batch. Each resulting frame is in the image of the
 * caller or of the callee. Returns 0 or -ENOMEM.
 */
int tail_calls_resolve(struct call_edge *edges, size_t edge_count, struct error *err);

#endif
