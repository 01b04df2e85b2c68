/* The findings about memory: growth and OOM kills. */
#ifndef EXPLAIN_MEMORY_FINDING_H
#define EXPLAIN_MEMORY_FINDING_H
#include "libpp/explain/selection.h"

/*
 * Set the kind, the summary and the call path of @finding, which is growth. @selection has the
 * bytes that its service acquired meanwhile and still held at the end. Returns 1 or -errno.
 */
int memory_finding_describe_growth(const struct selection *selection, struct finding *finding);

/* Return the finding for @kill, without its call path and its command. */
struct finding memory_finding_describe_oom_kill(struct explain_context *context,
						const struct profile_oom_kill *kill);

/* Set the call path of @finding, which is an OOM kill, to the code that filled its victim. */
void memory_finding_attribute_oom_kill(const struct selection *selection, struct finding *finding);

#endif
