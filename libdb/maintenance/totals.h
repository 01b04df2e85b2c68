/*
 * Pre-aggregated rows. Most reports do not distinguish times within a segment, CPUs, or the
 * processes and threads of a program. A large closed segment therefore gets a second, smaller set
 * of rows, aggregated over those dimensions. Internal to libdb.
 */
#ifndef TOTALS_H
#define TOTALS_H
#include "libdb/store.h"

/* Below this sample count, reading the rows takes about as long as opening the segment. */
#define TOTALS_SAMPLES_MIN 100000

/*
 * Write the totals of the closed segment @id, unless it is damaged or they would not reduce the row
 * count enough. Returns 0 or -errno.
 */
int totals_write(struct store *store, int64_t id, struct error *err);

#endif
