/* Error messages for a specification that selects nothing, with the closest valid values. */
#ifndef DIAGNOSE_H
#define DIAGNOSE_H
#include "libpp/model/profile.h"
#include "libpp/query/load_inputs.h"
#include "libutil/buffer.h"

/* Return -errno if one of @inputs names a session that is not in its store, otherwise 0. */
int diagnose_missing_sessions(const struct load_inputs *inputs, struct error *err);

/*
 * Describe in @err that @tag matches nothing, and return -ENODATA. The caller must have added all
 * possible values of @tag to @suggestion.
 */
int diagnose_unmatched_tag(const struct spec *spec, enum spec_tag tag,
			   const struct suggestion *suggestion, struct error *err);

/*
 * Describe in @err that -i and -e exclude every function of @profile, and return -ENODATA.
 * @included is the argument of -i.
 */
int diagnose_no_functions(const struct profile *profile, const struct string_list *included,
			  struct error *err);

/* Return whether @source needs off-CPU time, but none of its runs recorded any. */
static inline bool diagnose_lacks_waits(const struct profile_source *source)
{
	return !source->has_waits && source->no_waits_reasons.count;
}

/*
 * Return whether source @diff_index of @profile has nothing to report with @options. In a
 * difference of memory, processes that did not grow are a result if those of the other source did.
 */
static inline bool diagnose_is_source_empty(const struct profile *profile, uint32_t diff_index,
					    const struct load_options *options)
{
	const struct profile_source *source = &profile->sources[diff_index];
	if (options->usage_only)
		return !source->usage_changes.count && !source->oom_kills.count;
	if (profile->source_count == 2 && profile->sources[!diff_index].total &&
	    source->memory.has_stacks && source->usage_changes.count)
		return false;
	return !source->total || diagnose_lacks_waits(source);
}

/* Append the ->no_waits_reasons of @source to @out, unescaped and on one line. */
void diagnose_append_no_waits_reasons(const struct profile_source *source, struct buffer *out);

/*
 * If @source is empty because off-CPU time was not recorded, or because all of it is idle, describe
 * that in @err and return -ENODATA. Otherwise return 0.
 */
int diagnose_missing_waits(const struct profile_source *source, struct error *err);

/*
 * If @source, of MEASURE_MEMORY, was recorded without memory samples, or with @usage_only without
 * usage, describe that in @err and return -ENODATA. Otherwise return 0.
 */
int diagnose_missing_memory(const struct profile_source *source, bool usage_only,
			    struct error *err);

/* Describe in @err that @spec selects no bytes of the profile's metric. Returns -ENODATA. */
int diagnose_no_growth(const struct profile *profile, const struct spec *spec, struct error *err);

/*
 * Describe in @err why @spec selects no samples. Returns -ENODATA, or another -errno if the
 * diagnosis fails.
 */
int diagnose_no_samples(const struct profile *profile, uint32_t diff_index, const struct spec *spec,
			const struct load_inputs *inputs, const struct load_options *options,
			struct error *err);

#endif
