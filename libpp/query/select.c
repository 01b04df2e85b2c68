#include "libpp/query/select.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

/* The kernel truncates a command name to this length. */
#define COMM_LENGTH 15

/* Compare literally first, because a name such as `[vdso]` does not match itself as a glob. */
static bool match_glob(const char *pattern, const char *text)
{
	return strcmp(pattern, text) == 0 || fnmatch(pattern, text, 0) == 0;
}

static bool match_image(const char *pattern, const char *path)
{
	return match_glob(pattern, path) ||
	       (!strchr(pattern, '/') && match_glob(pattern, basename(path)));
}

static bool match_comm(const char *pattern, const char *comm)
{
	return match_glob(pattern, comm) ||
	       (strlen(comm) == COMM_LENGTH && strncmp(pattern, comm, COMM_LENGTH) == 0);
}

static bool match_unit(const char *pattern, const char *unit)
{
	if (match_glob(pattern, unit))
		return true;
	const char *suffix = strrchr(unit, '.');
	if (!suffix || (strcmp(suffix, ".service") != 0 && strcmp(suffix, ".scope") != 0 &&
			strcmp(suffix, ".slice") != 0))
		return false;
	char name[NAME_MAX + 1];
	snprintf(name, sizeof(name), "%.*s", (int)(suffix - unit), unit);
	return match_glob(pattern, name);
}

/* A pattern that matches a cgroup also matches its descendants. */
static bool match_cgroup(const char *pattern, const char *cgroup)
{
	char absolute_pattern[PATH_MAX], path[PATH_MAX];
	snprintf(path, sizeof(path), "%s", cgroup);
	if (!strchr(pattern, '/')) {
		for (char *rest = path, *unit; (unit = strsep(&rest, "/"));)
			if (*unit && match_unit(pattern, unit))
				return true;
		return false;
	}

	/* On a system that also mounts cgroup v1, cgroup v2 is mounted at the first path. */
	static const char *const mounts[] = { "/sys/fs/cgroup/unified", "/sys/fs/cgroup" };
	for (size_t i = 0; i < ARRAY_SIZE(mounts); i++) {
		size_t length = strlen(mounts[i]);
		if (strncmp(pattern, mounts[i], length) == 0 &&
		    (!pattern[length] || pattern[length] == '/'))
			pattern += length;
	}
	snprintf(absolute_pattern, sizeof(absolute_pattern), "%s%s",
		 strchr("/*", *pattern) ? "" : "/", pattern);
	for (size_t length = strlen(absolute_pattern);
	     length && absolute_pattern[length - 1] == '/';)
		absolute_pattern[--length] = 0;
	for (char *end = path + strlen(path); *cgroup && end; end = strrchr(path, '/')) {
		*end = 0;
		if (match_glob(absolute_pattern, path))
			return true;
	}
	return false;
}

static bool match_tag_value(enum spec_tag tag, const char *pattern, const char *text)
{
	switch (tag) {
	case TAG_UNTAGGED:
	case TAG_IMAGE:
	case TAG_LIB_IMAGE:
	case TAG_IMAGE_EXCLUDE:
		return match_image(pattern, text);
	case TAG_COMM:
		return match_comm(pattern, text);
	case TAG_CGROUP:
		return match_cgroup(pattern, text);
	case TAG_SERVICE:
		return match_unit(pattern, text);
	case TAG_CONTAINER:
		return *text && match_glob(pattern, text);
	case TAG_SCRIPT:
		return *text && match_image(pattern, text);
	case TAG_EVENT:
		return strcasecmp(pattern, text) == 0;
	default:
		return match_glob(pattern, text);
	}
}

bool select_matches_text(const struct spec *spec, enum spec_tag tag, const char *text)
{
	if (spec->tags[tag].is_literal)
		return string_list_contains(&spec->tags[tag].values, text);
	array_for_each(pattern, &spec->tags[tag].values.entries)
		if (match_tag_value(tag, *pattern, text))
			return true;
	array_for_each(path, &spec->tags[tag].paths.entries)
		if (match_glob(*path, text))
			return true;
	return false;
}

bool select_matches_number(const struct spec *spec, enum spec_tag tag, uint64_t number)
{
	array_for_each(item, &spec->tags[tag].numbers)
		if (*item == number)
			return true;
	return false;
}

static bool accepts_text(const struct spec *spec, enum spec_tag tag, const char *text)
{
	return !spec_has_tag(spec, tag) || select_matches_text(spec, tag, text);
}

static bool accepts_number(const struct spec *spec, enum spec_tag tag, uint64_t number)
{
	return !spec_has_tag(spec, tag) || select_matches_number(spec, tag, number);
}

unsigned int select_get_image_tags(const struct spec *spec, const char *path)
{
	return select_matches_text(spec, TAG_UNTAGGED, path) << TAG_UNTAGGED |
	       select_matches_text(spec, TAG_IMAGE, path) << TAG_IMAGE |
	       accepts_text(spec, TAG_LIB_IMAGE, path) << TAG_LIB_IMAGE |
	       select_matches_text(spec, TAG_IMAGE_EXCLUDE, path) << TAG_IMAGE_EXCLUDE;
}

bool select_accepts_images(const struct spec *spec, unsigned int application_tags,
			   unsigned int image_tags)
{
	unsigned int combined_tags = application_tags | image_tags;
	bool matches_untagged = combined_tags & 1 << TAG_UNTAGGED,
	     matches_library = image_tags & 1 << TAG_LIB_IMAGE;
	if (combined_tags & 1 << TAG_IMAGE_EXCLUDE)
		return false;
	if (spec_has_tag(spec, TAG_IMAGE))
		return matches_untagged || (matches_library && (application_tags & 1 << TAG_IMAGE));
	return matches_library && (matches_untagged || !spec_has_tag(spec, TAG_UNTAGGED));
}

bool select_matches_container(const struct spec *spec, const struct service_names *names)
{
	array_for_each(value, &spec->tags[TAG_CONTAINER].values.entries) {
		size_t length = strlen(*value);
		if (length >= CONTAINER_ID_PREFIX_MIN &&
		    strncmp(*value, names->container_id, length) == 0)
			return true;
	}
	return select_matches_text(spec, TAG_CONTAINER, names->container);
}

bool select_accepts_service(const struct spec *spec, const struct service_names *names)
{
	return accepts_text(spec, TAG_SERVICE, names->service) &&
	       accepts_text(spec, TAG_SCRIPT, names->script) &&
	       (!spec_has_tag(spec, TAG_CONTAINER) || select_matches_container(spec, names));
}

bool select_accepts_task(const struct spec *spec, const struct task_info *task,
			 const char *application)
{
	if (spec_has_service_tag(spec)) {
		struct service_names names;
		service_names_init(&names, task, application);
		if (!select_accepts_service(spec, &names))
			return false;
	}
	return accepts_number(spec, TAG_TGID, task->tgid) &&
	       accepts_number(spec, TAG_TID, task->tid) &&
	       accepts_number(spec, TAG_USER, task->uid) &&
	       accepts_text(spec, TAG_COMM, task->comm) &&
	       accepts_text(spec, TAG_CGROUP, task->cgroup);
}

bool select_accepts_event(const struct spec *spec, const struct event_info *event)
{
	return accepts_text(spec, TAG_EVENT, event->name) &&
	       accepts_number(spec, TAG_COUNT, event->period) &&
	       accepts_number(spec, TAG_UNIT_MASK, event->unit_mask);
}

bool select_accepts_cpu(const struct spec *spec, uint32_t cpu)
{
	return accepts_number(spec, TAG_CPU, cpu);
}

bool select_accepts_state(const struct spec *spec, enum thread_state state)
{
	if (!spec_has_tag(spec, TAG_STATE))
		return state != STATE_IDLE;
	return select_matches_number(spec, TAG_STATE, state);
}

bool select_accepts_waits(const struct spec *spec)
{
	return spec->tags[TAG_STATE].numbers.count != 1 ||
	       !select_accepts_state(spec, STATE_RUNNING);
}

bool select_matches_function_name(const struct string_list *names, const char *name,
				  const char *raw_name)
{
	array_for_each(pattern, &names->entries) {
		size_t length = strlen(*pattern);
		if (strcmp(*pattern, raw_name) == 0 || (strncmp(*pattern, name, length) == 0 &&
							(!name[length] || name[length] == '(')))
			return true;
	}
	return false;
}

bool select_matches_symbol(const struct spec *spec, const char *name, const char *raw_name)
{
	return select_matches_function_name(&spec->tags[TAG_SYMBOL].values, name, raw_name) ||
	       select_matches_text(spec, TAG_SYMBOL, name);
}
