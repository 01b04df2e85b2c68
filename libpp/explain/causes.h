/* The relations between findings, and their order. */
#ifndef EXPLAIN_CAUSES_H
#define EXPLAIN_CAUSES_H
#include "libpp/explain/finding.h"

/*
 * Remove the findings of @explanation that only restate another, link each victim to the cause
 * that its wakers show, and sort the findings.
 */
void causes_rank_findings(struct explanation *explanation);

#endif
