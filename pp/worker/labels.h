/* Determines which code belongs to each label, that is, to each symbol without a size. */
#ifndef WORKER_LABELS_H
#define WORKER_LABELS_H
#include "pp/worker/candidate_list.h"

/*
 * Reduce the size of each label in @candidates, which are sorted by address, to the code that it
 * names. The size of a label that names no code becomes 0.
 */
void labels_clamp_sizes(struct candidate_list *candidates);

#endif
