/* The step from an incident to a finding, which loads the call paths of one service. */
#ifndef EXPLAIN_DIAGNOSIS_H
#define EXPLAIN_DIAGNOSIS_H
#include "libpp/explain/incident.h"

/*
 * Append the finding for @incident to the explanation, with @score, unless the call paths show it
 * to be noise or routine. Returns 0 or -errno.
 */
int diagnosis_add_incident(struct explain_context *context, const struct incident *incident,
			   double score);

/* Append @kill to the explanation, with its call path and command. Returns 0 or -errno. */
int diagnosis_add_oom_kill(struct explain_context *context, const struct finding *kill);

#endif
