/* Profile specifications: the command-line arguments that select the samples of a report. */
#ifndef SPEC_H
#define SPEC_H
#include <stdint.h>

#include "libpp/model/measure.h"
#include "libpp/model/memory_usage.h"
#include "libutil/string_list.h"
#include "libutil/suggestion.h"

struct error;

enum spec_tag {
	TAG_UNTAGGED, /* Image names given without a tag. */
	TAG_ARCHIVE,
	TAG_SESSION,
	TAG_SESSION_EXCLUDE,
	TAG_IMAGE,
	TAG_LIB_IMAGE,
	TAG_IMAGE_EXCLUDE,
	TAG_EVENT,
	TAG_COUNT,
	TAG_UNIT_MASK,
	TAG_TGID,
	TAG_TID,
	TAG_CPU,
	TAG_COMM,
	TAG_USER,
	TAG_CGROUP,
	TAG_SERVICE,
	TAG_CONTAINER,
	TAG_SCRIPT,
	TAG_SYMBOL,
	TAG_STATE, /* Its numbers are values of enum thread_state. */
	TAG_HOST,
	TAG_LABEL,
	TAG_SINCE,
	TAG_UNTIL,
	SPEC_TAG_COUNT
};

/* The values of one tag. An empty list matches everything. */
struct spec_list {
	struct string_list values; /* As the user entered them. */
	struct string_list paths;  /* For image tags: the paths with symbolic links resolved. */
	ARRAY(uint64_t) numbers;   /* For numeric tags and `user:`: the parsed values. */
	bool is_literal;	   /* @values match only equal strings. Parsing never sets this. */
};

struct spec {
	struct spec_list tags[SPEC_TAG_COUNT];
	/* The half-open time range; INT64_MIN and INT64_MAX if unbounded. */
	int64_t since, until;
	bool uses_pid_synonym; /* TAG_TGID was written as `pid:`. */
	char *text;	       /* The arguments, joined with spaces. */
};

/* The specifications of a command line: one, or a baseline and a comparison for a diff. */
struct specs {
	struct spec entries[2];
	uint32_t count;
};

/*
 * Parse @arguments into the zero-initialized @specs, which the caller frees even on failure.
 * Relative times are based on @now. Returns 0 or -errno.
 */
int specs_parse(const char *const *arguments, size_t argument_count, int64_t now,
		struct specs *specs, struct error *err);
void specs_free(struct specs *specs);

/*
 * Change *@measure from MEASURE_CPU to MEASURE_WALL if @specs has a `state:` tag. Returns 0, or
 * -EINVAL if that tag selects only a state that *@measure does not include.
 */
int specs_resolve_measure(const struct specs *specs, enum profile_measure *measure,
			  struct error *err);

/* Return whether @value of `user:` is a name, as opposed to a user id. */
bool spec_is_user_name(const char *value);

/*
 * Return -EINVAL if `user:` has a name that this machine does not have, else 0. Parsing accepts
 * such a name, because the hosts of a fleet may have it.
 */
int spec_check_local_users(const struct spec *spec, struct error *err);

/* Return the name of @tag with its colon, such as `image:`, or "" for TAG_UNTAGGED. */
const char *spec_get_tag_name(enum spec_tag tag);
/* Like spec_get_tag_name(), but return `pid:` if @spec was written with that synonym. */
const char *spec_get_written_tag_name(const struct spec *spec, enum spec_tag tag);

/* Add each tag as a candidate to @suggestion, whose input must not include the colon. */
void spec_add_tag_suggestions(struct suggestion *suggestion);

/*
 * Replace *@metric, the default of MEASURE_MEMORY, with the one that `event:` selects. Returns 0,
 * or -EINVAL if @specs has another event, or a tag that does not apply to memory.
 */
int specs_resolve_memory_metric(const struct specs *specs, enum memory_metric *metric,
				struct error *err);

static inline bool spec_has_tag(const struct spec *spec, enum spec_tag tag)
{
	return spec->tags[tag].values.entries.count > 0;
}

static inline bool spec_has_application_tag(const struct spec *spec)
{
	return spec_has_tag(spec, TAG_UNTAGGED) || spec_has_tag(spec, TAG_IMAGE) ||
	       spec_has_tag(spec, TAG_IMAGE_EXCLUDE);
}

/* Return whether @spec has no tag that selects only some stacks or threads of a process. */
static inline bool spec_selects_whole_processes(const struct spec *spec)
{
	return !spec_has_tag(spec, TAG_SYMBOL) && !spec_has_tag(spec, TAG_LIB_IMAGE) &&
	       !spec_has_tag(spec, TAG_IMAGE_EXCLUDE) && !spec_has_tag(spec, TAG_TID);
}

static inline bool spec_has_service_tag(const struct spec *spec)
{
	return spec_has_tag(spec, TAG_SERVICE) || spec_has_tag(spec, TAG_CONTAINER) ||
	       spec_has_tag(spec, TAG_SCRIPT);
}

#endif
