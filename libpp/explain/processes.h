/* The evidence that a change came from a new process or from a new build of a program. */
#ifndef EXPLAIN_PROCESSES_H
#define EXPLAIN_PROCESSES_H
#include "libpp/explain/selection.h"

/*
 * If most of the change in @selection is in a program that started at the onset of @finding, set
 * the kind, the summary and the process of @finding. Workers that a server forks are not a new
 * program. Returns 1 if so, 0 if not, or -errno.
 */
int processes_describe_new_process(const struct selection *selection, struct finding *finding);

/*
 * Like processes_describe_new_process(), if @selection has a build or a source version that its
 * baseline does not have.
 */
bool processes_describe_new_build(const struct selection *selection, struct finding *finding);

#endif
