/* The search for the incidents in the selected range, on series without call paths. */
#ifndef EXPLAIN_SEARCH_H
#define EXPLAIN_SEARCH_H
#include "libpp/explain/change_points.h"
#include "libpp/explain/plan.h"

struct search {
	struct explain_context *context;
	const struct plan *plan;
	struct incident_list incidents;	 /* Those that overlap the plan's range. */
	ARRAY(struct finding) oom_kills; /* Findings without call paths and commands. */
	uint32_t cpu_count;
	/* The series that were last loaded to refine an incident, and their query. */
	struct series_set refined_set;
	struct query refined_query;
};

void search_free(struct search *search);

/*
 * Find the incidents of every service. Only the first two fields of @search are set. This also
 * sets the fields of the explanation that describe what was examined. Returns 0 or -errno.
 */
int search_find_incidents(struct search *search);

/*
 * Append to @incidents those in the time that @service spent running @symbol, around the plan's
 * range. Returns 0 or -errno.
 */
int search_find_function_incidents(struct search *search, const char *service, const char *symbol,
				   struct incident_list *incidents);

/* Return whether the store may have narrower buckets than those in which @incident was found. */
bool search_can_refine_incident(const struct search *search, const struct incident *incident);

/*
 * If the store has narrower buckets for @incident, use them to correct
 * its edges, its baseline and its amounts, and to clear ->is_tentative. Returns 0 or -errno.
 */
int search_refine_incident(struct search *search, struct incident *incident);

/* Return the smallest rise that is an incident for a series in @state. */
struct rise_threshold search_get_threshold(const struct search *search, enum thread_state state);

#endif
