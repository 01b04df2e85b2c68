/* The profiles that an explanation loads, which are narrowed forms of the user's specifications. */
#ifndef EXPLAIN_QUERY_H
#define EXPLAIN_QUERY_H
#include "libpp/explain/finding.h"
#include "libpp/explain/options.h"
#include "libutil/buffer.h"
#include "libutil/error.h"

/* The state of one call of explain_build(). */
struct explain_context {
	const struct specs *specs;
	const struct explain_options *options;
	struct explanation *explanation;
	struct error *err;
	/* Set when an allocation fails in a function that does not return an error. */
	bool is_out_of_memory;
};

/* What a profile needs to attribute a change to processes and call paths. */
#define QUERY_ATTRIBUTION_NEEDS                                                                    \
	(NEED_FUNCTIONS | NEED_FUNCTION_LINES | NEED_LINES | NEED_STACKS | NEED_INLINES | NEED_TGID)

struct query {
	enum profile_measure measure;
	unsigned int needs; /* In addition to NEED_SERVICE. */
	/* Unless @baseline is empty, the profile is a difference whose costs are rates. */
	struct time_range baseline, range;
	/* Each of these three replaces the user's tag, unless it is NULL or 0. */
	const char *service, *symbol;
	unsigned int state_mask; /* A bit for each enum thread_state. */
	/* As in struct load_options. */
	uint32_t bucket_seconds, bucket_count_max;
	bool separates_segments;
	bool requires_samples; /* The opposite of ->allows_empty. */
};

/*
 * Load the profile of @query into *@profile, which the caller destroys. It can also contain other
 * services that the tag `service:` matches for @query->service. Returns 0 or -errno.
 */
int query_load_profile(struct explain_context *context, const struct query *query,
		       struct profile **profile);

/* Return the class of @profile that measures its time or its bytes, or -1 if it has none. */
int query_find_class(const struct profile *profile);

/* Return the explanation's copy of @text. When out of memory, set the flag and return "". */
const char *explain_intern_string(struct explain_context *context, const char *text);
/* Like explain_intern_string(), for the contents of @text. */
const char *explain_intern_buffer(struct explain_context *context, struct buffer *text);

/* Add a message to the explanation's notes, unless they already have it. */
__attribute__((format(printf, 2, 3))) void explain_add_note(struct explain_context *context,
							    const char *format, ...);

/* Return the specification of the range to explain. */
static inline const struct spec *explain_get_spec(const struct explain_context *context)
{
	return &context->specs->entries[context->specs->count - 1];
}

static inline int64_t time_range_get_seconds(struct time_range range)
{
	return range.end > range.start ? range.end - range.start : 0;
}

static inline struct time_range time_range_intersect(struct time_range a, struct time_range b)
{
	int64_t start = MAX(a.start, b.start);
	return (struct time_range){ start, MAX(start, MIN(a.end, b.end)) };
}

static inline int64_t time_range_get_overlap(struct time_range a, struct time_range b)
{
	return time_range_get_seconds(time_range_intersect(a, b));
}

#endif
