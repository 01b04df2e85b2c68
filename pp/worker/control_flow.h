/* Decodes the control flow of a binary's machine code. */
#ifndef WORKER_CONTROL_FLOW_H
#define WORKER_CONTROL_FLOW_H
#include "pp/worker/object.h"

struct instruction_flow {
	uint64_t next_address; /* 0 if execution cannot continue with the next instruction */
	uint64_t target;       /* of a direct jump or call; otherwise 0 */
	uint8_t length;
	bool is_indirect_jump;
};

/* Decode the instruction of @binary at the link-time @address. Returns false if it is invalid. */
bool control_flow_decode(const struct object *binary, uint64_t address,
			 struct instruction_flow *flow);

/* Return the target of the direct call that returns to @return_address, or 0 if there is none. */
uint64_t control_flow_get_call_target(const struct object *binary, uint64_t return_address);

/*
 * Call @visit with the target of each direct call in @binary. The code is not decoded, so bytes
 * that only resemble a call are included.
 */
void control_flow_visit_call_targets(const struct object *binary,
				     void (*visit)(uint64_t target, void *context), void *context);

#endif
