/*
 * Translates a profile specification into SQL conditions. The server lists the distinct names in
 * the time range, select.h matches them locally, and the matching names are sent back as external
 * tables. Patterns therefore have the same meaning as in a local report, and no name is ever part
 * of the query text.
 */
#ifndef FILTER_H
#define FILTER_H
#include "libpp/fleet/schema.h"
#include "libpp/query/load.h"

#define FILTER_SETS_MAX 14

struct filter {
	struct buffer host_condition; /* on rows of samples: time, hosts and labels */
	/* All conditions, including @host_condition, for use after ARRAY JOIN hits. */
	struct buffer sample_condition;
	/* On the rows of `memory` that a report reads, some of which precede the time range. */
	struct buffer memory_condition;
	struct client_set sets[FILTER_SETS_MAX];
	size_t set_count;
	size_t host_set_count; /* the first @sets, which @host_condition and @memory_condition use
				*/
};

/*
 * Set the host condition of the zero-initialized @filter for @spec. The caller frees @filter.
 * Returns -ENODATA, with the tag named in @err, if a tag matches nothing.
 */
int filter_build_host_condition(struct client *client, const struct spec *spec,
				struct filter *filter, struct error *err);

/*
 * Then replace the sample condition with that for @table in the schema @format. It starts with
 * the host condition. For `waits` and `memory`, it omits the tags that a stack loader applies.
 * Returns like filter_build_host_condition().
 */
int filter_build_sample_condition(struct client *client, uint32_t format, enum schema_table table,
				  const struct spec *spec, const struct load_options *options,
				  struct filter *filter, struct error *err);
void filter_free(struct filter *filter);

#endif
