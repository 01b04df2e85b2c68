/* The recognition of the garbage collectors of language runtimes. */
#ifndef EXPLAIN_GARBAGE_COLLECTION_H
#define EXPLAIN_GARBAGE_COLLECTION_H
#include "libpp/explain/selection.h"

/* Return the samples of @selection that are in a garbage collector. */
struct selection garbage_collection_select_samples(const struct selection *selection);

#endif
