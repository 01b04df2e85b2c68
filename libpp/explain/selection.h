/* A subset of the samples of a profile, and its change from the baseline. */
#ifndef EXPLAIN_SELECTION_H
#define EXPLAIN_SELECTION_H
#include "libpp/explain/query.h"
#include "libpp/model/code_origin.h"
#include "libpp/model/difference.h"

/* A loaded profile, with what its selections share. */
struct attribution {
	struct explain_context *context;
	struct profile *profile;
	int class; /* The result of query_find_class(). */
	/* The cost of one count in CPUs, threads or bytes, by diff index. */
	double count_costs[2];
	uint8_t *origins; /* A cache of enum code_origin, by function id. */
};

/*
 * If an allocation fails, these functions set ->is_out_of_memory in the context and continue with
 * an empty result. The caller frees a selection with selection_free().
 */
struct selection {
	ARRAY(const struct profile_sample *) samples;
	struct attribution *attribution;
	/* The summed costs. A profile that is not a difference has only @after. */
	double before, after;
};

typedef bool selection_predicate_fn(struct attribution *attribution,
				    const struct profile_sample *sample, const void *argument);

/* Load @query into the zero-initialized @attribution, which the caller frees even on failure. */
int attribution_load(struct attribution *attribution, struct explain_context *context,
		     const struct query *query);
void attribution_free(struct attribution *attribution);

enum code_origin attribution_get_origin(struct attribution *attribution,
					const struct profile_function *function);

/* Return whether @sample is in the range to explain, rather than in the baseline. */
static inline bool attribution_is_in_range(const struct attribution *attribution,
					   const struct profile_sample *sample)
{
	return sample->diff_index == attribution->profile->source_count - 1;
}

/* Return the cost of @sample, which is negative for the baseline. */
static inline double attribution_get_change(const struct attribution *attribution,
					    const struct profile_sample *sample)
{
	double cost = sample->count * attribution->count_costs[sample->diff_index];
	return attribution_is_in_range(attribution, sample) ? cost : -cost;
}

static inline const struct profile_task *attribution_get_task(const struct attribution *attribution,
							      const struct profile_sample *sample)
{
	return attribution->profile->tasks.items[sample->task];
}

static inline uint32_t attribution_get_caller(const struct attribution *attribution, uint32_t node)
{
	return attribution->profile->stacks.nodes.items[node].parent;
}

static inline const struct profile_function *
attribution_get_function(const struct attribution *attribution, uint32_t node)
{
	return profile_get_node_location(attribution->profile, node)->function;
}

/* Return the samples of the service whose name is exactly @service. */
struct selection selection_create(struct attribution *attribution, const char *service);
/* Return the samples of @selection for which @predicate returns @expected. */
struct selection selection_filter(const struct selection *selection,
				  selection_predicate_fn *predicate, const void *argument,
				  bool expected);
void selection_free(struct selection *selection);

/* A predicate: whether the stack of @sample has the profile_function @function. */
selection_predicate_fn selection_has_function;

static inline double selection_get_change(const struct selection *selection)
{
	return selection->after - selection->before;
}

/* Return whether the noise test finds that the cost of @selection rose, in a difference. */
bool selection_has_cost_risen(const struct selection *selection);
/* Like selection_has_cost_risen(), for the share of @selection in @whole. */
bool selection_has_share_risen(const struct selection *selection, const struct selection *whole);

/* Return the number of equally weighted samples that the baseline of @selection is worth. */
double selection_count_baseline_samples(const struct selection *selection);

#endif
