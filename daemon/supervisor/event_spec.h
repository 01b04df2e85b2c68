/* The syntax of an event specification. */
#ifndef EVENT_SPEC_H
#define EVENT_SPEC_H
#include <stdint.h>

/*
 * The fields of OProfile's `name[:count[:unitmask[:kernel[:user]]]]`. The name may contain colons.
 */
struct event_spec {
	char name[128], mask_name[64];
	uint64_t count, unit_mask; /* 0 if not given */
	bool includes_kernel, includes_user;
};

#endif
