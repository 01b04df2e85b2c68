/*
 * Decodes the server's replies about waits. The server sums waits by their stacks and by what the
 * kernel reported. A wait loader then derives their states, as it does for a store.
 */
#ifndef DECODE_WAITS_H
#define DECODE_WAITS_H
#include "libpp/fleet/decode.h"
#include "libpp/query/wait_loader.h"

/* A sum of waits whose stacks are not resolved yet. */
struct decode_wait {
	struct resolved_wait wait;
	uint64_t stack_id, waker_stack_id; /* the latter is 0 if there is none */
};

/* The waits of one source of the profile. A zero-initialized list is empty. */
struct decode_wait_list {
	ARRAY(struct decode_wait) entries;
};

/*
 * Append to @sql the columns that decode_waits() reads before the sample count and the
 * microseconds.
 */
void decode_append_wait_columns(const struct reply_decoder *decode, struct buffer *sql);
int decode_waits(struct reply_decoder *decode, const struct buffer *reply,
		 struct decode_wait_list *waits, struct error *err);

/*
 * Add the @waits that @spec selects to source @diff_index of the profile. @stacks_reply has the
 * DECODE_STACK_COLUMNS of their stacks, whose frames must have been decoded. Returns 0 or -errno.
 */
int decode_add_waits(struct reply_decoder *decode, const struct decode_wait_list *waits,
		     const struct buffer *stacks_reply, const struct spec *spec,
		     uint32_t diff_index, struct error *err);

#endif
