/* Subtraction of released memory from the stacks that acquired it, for every loader. */
#ifndef MEMORY_NETTING_H
#define MEMORY_NETTING_H
#include <stdint.h>

#include "libutil/pool.h"

/* Acquired bytes, or with negative counts released ones. */
struct memory_row {
	int64_t bytes, sample_count;
	/* The remaining fields are the row's key. */
	int64_t time; /* the time bucket of the acquisition, as in struct profile_sample */
	int64_t tracking_since_ms; /* identifies the recorder, as in struct memory_segment */
	uint32_t process;	   /* an index in struct memory_history */
	uint32_t task;		   /* an id in the profile */
	uint32_t stack;		   /* not 0 */
	uint16_t class;
	bool is_truncated;
};

/* Rows with distinct keys. A zeroed table is empty. */
struct memory_rows {
	ARRAY(struct memory_row) entries;
	struct pool keys;
};

/* The properties of a stack that are the same in every segment. */
struct stack_identity {
	uint64_t hash; /* of the functions and lines */
	/* Retention deleted the name of a frame, or its block is damaged. */
	bool has_lost_names;
};

void memory_rows_free(struct memory_rows *rows);

/* Add the counts of @row to the element of @rows with its key. Returns 0 or -ENOMEM. */
int memory_rows_add(struct memory_rows *rows, const struct memory_row *row);

/*
 * Make every row nonnegative. A release whose key has no acquisition is subtracted from the rows of
 * its process that have an equal stack, and then from those whose stacks are incomplete. The
 * remainder is discarded. @stacks is indexed by ->stack. Returns 0 or -ENOMEM.
 */
int memory_rows_net(struct memory_rows *rows, const struct stack_identity *stacks);

#endif
