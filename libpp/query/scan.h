/* Filtering and weighting of the sample rows of segments, for one source of a profile. */
#ifndef SCAN_H
#define SCAN_H
#include "libpp/query/scan_state.h"

/*
 * Counts are in units of an event's shortest period. This return value means that a shorter period
 * was found and is now the event's unit, so the profile must be cleared and loaded again.
 */
#define SCAN_RESTART 1

void scan_init(struct scan *scan, struct profile *profile, const struct spec *spec,
	       uint32_t diff_index, const struct load_options *options);
void scan_free(struct scan *scan);

/* Add the selected rows of @segment to ->batch. Returns 0, SCAN_RESTART or -errno. */
int scan_segment(struct scan *scan, struct segment *segment, struct error *err);

#endif
