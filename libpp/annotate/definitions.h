/* Checks that a source file defines the sampled functions at their recorded lines. */
#ifndef ANNOTATE_DEFINITIONS_H
#define ANNOTATE_DEFINITIONS_H
#include "libpp/annotate/listing.h"

/*
 * Update ->definition_balance and ->is_interpreted of @file, which has been read, with @function,
 * whose recorded position is in @file. A function whose name is not an identifier is ignored.
 */
void definitions_compare_function(struct source_file *file,
				  const struct profile_function *function);

#endif
