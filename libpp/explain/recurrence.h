/* The grouping of incidents that occur at the same time of day on several days. */
#ifndef EXPLAIN_RECURRENCE_H
#define EXPLAIN_RECURRENCE_H
#include "libpp/explain/incident.h"

/*
 * Replace each group of similar incidents in @incidents with its latest member that is not
 * tentative, and set that member's ->recurrence_days. This changes the order.
 */
void recurrence_merge_incidents(struct incident_list *incidents);

#endif
