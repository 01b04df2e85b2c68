/* The queries of a report on the table `memory`. */
#ifndef READ_MEMORY_H
#define READ_MEMORY_H
#include "libpp/fleet/decode_memory.h"
#include "libpp/fleet/filter.h"

/* The queries for one source of the profile. */
struct memory_query {
	struct client *client;
	struct reply_decoder *decode;
	const struct spec *spec;
	struct filter *filter;
	struct decoded_memory *memory; /* receives the results */
	struct error *err;
};

/*
 * Read the list of the segments that match the filter's host condition. Unless the profile's
 * measure is MEASURE_MEMORY, only those with OOM kills are listed. This sets the filter's memory
 * condition, and must precede its first sample condition. Returns 0 or -errno.
 */
int read_memory_segments(const struct memory_query *query);

/*
 * Then read the data of those segments that the profile's measure and metric need. The filter must
 * have the sample condition for `memory`. Returns 0 or -errno.
 */
int read_memory_hits(const struct memory_query *query);

#endif
