/* The shell command that shows more about a finding. */
#ifndef EXPLAIN_COMMAND_H
#define EXPLAIN_COMMAND_H
#include "libpp/explain/query.h"

/*
 * Return the command that reports @finding in the ranges of @query, with the user's store and tags.
 * The explanation owns the string.
 */
const char *command_format(struct explain_context *context, const struct finding *finding,
			   const struct query *query);

#endif
