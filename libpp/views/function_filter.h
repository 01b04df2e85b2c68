/* The selection of functions by -i and -e. */
#ifndef FUNCTION_FILTER_H
#define FUNCTION_FILTER_H
#include "libpp/views/report.h"

/*
 * Return whether each function of @profile passes -i and -e, in an array indexed by function id
 * that the caller frees; or NULL when out of memory. An item that is the name of a function, such
 * as `operator*`, matches only that name. Any other item is an fnmatch(3) pattern. Both may omit
 * the parameter list.
 */
bool *function_filter_select(const struct report_options *options, const struct profile *profile);

#endif
