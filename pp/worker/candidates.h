/* Collects symbol candidates from all sources, and merges them into one symbol index. */
#ifndef WORKER_CANDIDATES_H
#define WORKER_CANDIDATES_H
#include "libpp/symbols/build.h"
#include "libsym/symbol_index.h"
#include "pp/worker/candidate_list.h"

#define FUNCTION_NAME_MAX 16384 /* longer names are truncated */

void candidates_free(struct candidate_list *candidates);
void candidates_add_symbol(struct candidate_list *candidates,
			   const struct symbol_candidate *candidate);

/* Return true if the name of @a is preferable to that of its alias @b. */
bool candidates_has_better_name(const struct symbol_candidate *a, const struct symbol_candidate *b);

/*
 * Resolve overlaps among @candidates, and add the resulting ranges to @builder as frame offsets of
 * @build.
 */
void candidates_resolve_overlaps(struct candidate_list *candidates, const struct build *build,
				 struct index_builder *builder);

#endif
