/* Who ended the waits of a finding: the holder of a lock or of the CPU, or a peer. */
#ifndef EXPLAIN_WAKERS_H
#define EXPLAIN_WAKERS_H
#include "libpp/explain/selection.h"

/*
 * Set the ->holder_service of @finding, and for a lock its ->holder_path, if the wakers of the
 * waits in @query show one. Returns 1 if other threads ended the waits, even if no one service did;
 * 0 if not; or -errno.
 */
int wakers_find_holder(struct explain_context *context, const struct query *query,
		       struct finding *finding);

#endif
