/* The search for the call path that accounts for most of the change in a selection. */
#ifndef EXPLAIN_CALL_PATH_H
#define EXPLAIN_CALL_PATH_H
#include "libpp/explain/selection.h"

/* A function accounts for most of a change if it has this fraction of it. */
#define CALL_PATH_SHARE_MIN 0.6

/* The cost of a function and its callees. */
struct function_cost {
	double before, after;
	size_t last_sample; /* Counts a recursive function once in each sample. */
};

/*
 * Return the costs in @selection by function id, which the caller frees; or NULL when out of
 * memory. With MEASURE_WAKERS, this and call_path_find() use only the waker's part of each stack.
 */
struct function_cost *call_path_sum_function_costs(const struct selection *selection);

/*
 * Set the empty @path to the most specific calls that have the fraction @share_min of the change in
 * @selection. Returns the function that names @path, or NULL if it stays empty.
 */
const struct profile_function *call_path_find(const struct selection *selection, double share_min,
					      struct call_path *path);

/* Return whether @function is one of the synthetic frames that precede a waker's stack. */
bool call_path_is_waker_frame(const struct profile_function *function);

#endif
