/* The cause of a rise in CPU time. */
#ifndef EXPLAIN_CPU_FINDING_H
#define EXPLAIN_CPU_FINDING_H
#include "libpp/explain/selection.h"

/*
 * Set the kind, the summary and the call path of @finding from @selection, which has the CPU
 * samples of its service. Returns 1, or 0 if the change is noise; or -errno.
 */
int cpu_finding_describe(const struct selection *selection, struct finding *finding);

/*
 * Return whether @function has at least doubled its cost in @selection, beyond noise and relative
 * to the other samples.
 */
bool cpu_finding_is_function_costlier(const struct selection *selection,
				      const struct profile_function *function);

#endif
