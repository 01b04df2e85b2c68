/* The cause of a rise in the time that threads wait. */
#ifndef EXPLAIN_WAIT_FINDING_H
#define EXPLAIN_WAIT_FINDING_H
#include "libpp/explain/selection.h"

/*
 * Set the kind, the summary, the call path and the holder of @finding from @selection, which has
 * the waits of its service and state that @query loaded, by thread for STATE_LOCK. Returns 1, or 0
 * if the change is noise or is normal for a process that has just started; or -errno.
 */
int wait_finding_describe(const struct selection *selection, const struct query *query,
			  struct finding *finding);

#endif
