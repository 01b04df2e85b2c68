/* The loads behind all screens: the user's specification, narrowed to a scope and a time range. */
#ifndef TOP_QUERY_H
#define TOP_QUERY_H
#include "libpp/query/load.h"
#include "libpp/query/query_context.h"
#include "pp/top/page.h"
#include "pp/top/time_cursor.h"

/* After top_query_init(), only one thread may use it. */
struct top_query {
	const struct spec *spec; /* Its time range is ignored. */
	struct load_options options;
	struct recorded_times coverage;
	struct error preview_error; /* see struct query_source */
	struct pool symbol_warnings;
	/* The store belongs to a daemon that is starting, so it may not exist yet. */
	bool is_temporary;
	int64_t extension_time_ns;
};

/*
 * Initialize @query, which must not move and which the caller frees even on failure. @spec must
 * outlive it. Returns 0 or -ENOMEM.
 */
[[nodiscard]] int top_query_init(struct top_query *query, const struct spec *spec,
				 const struct load_options *options, struct error *err);
void top_query_free(struct top_query *query);

/* Read the new samples, and update ->coverage. Returns 0 or -errno. */
[[nodiscard]] int top_query_extend(struct top_query *query, struct error *err);

/* Return the user's specification for @range. The result borrows its lists, and is not freed. */
struct specs top_query_get_specs(const struct top_query *query, struct time_range range);

struct top_query_parameters {
	enum profile_measure measure;
	unsigned int needs; /* bitmask of enum profile_need */
	uint32_t bucket_seconds;
	bool usage_only;
};

/* Load the profile of @scope in @range, which may be empty. Returns 0 or -errno. */
[[nodiscard]] int top_query_load_profile(struct top_query *query, const struct scope *scope,
					 struct time_range range,
					 struct top_query_parameters parameters,
					 struct profile **profile, struct error *err);

/* Return the column of @profile to show: that of the first event that measures time, or else 0. */
uint32_t top_query_choose_column(const struct profile *profile);

/* Add the machine, its load and the warnings of @profile to @page. */
void top_query_describe_profile(const struct profile *profile, struct page *page);

/* Add to @page the warnings so far about the symbols of the images in @profile. */
void top_query_add_symbol_warnings(const struct top_query *query, const struct profile *profile,
				   struct page *page);

#endif
