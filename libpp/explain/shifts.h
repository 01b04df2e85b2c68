/*
 * The search for a function that grew while the total of its service did not, as happens when the
 * service is saturated or the function is a small part of it.
 */
#ifndef EXPLAIN_SHIFTS_H
#define EXPLAIN_SHIFTS_H
#include "libpp/explain/search.h"

/*
 * Compare the range of the explanation with its baseline, for each service that has no finding
 * about CPU time, and append the incidents of the functions that grew to @incidents. Returns 0 or
 * -errno.
 */
int shifts_find_incidents(struct search *search, struct incident_list *incidents);

#endif
