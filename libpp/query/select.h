/* Matching of images, tasks, events and functions against a specification. */
#ifndef SELECT_H
#define SELECT_H
#include "libdb/format/model.h"
#include "libpp/model/service_names.h"
#include "libpp/model/thread_state.h"
#include "libpp/query/spec.h"

/* A shorter prefix of an id could equal the name of another container, such as `db`. */
#define CONTAINER_ID_PREFIX_MIN 4

/* Return whether any value of @tag matches @text or @number. False if @tag has no values. */
bool select_matches_text(const struct spec *spec, enum spec_tag tag, const char *text);
bool select_matches_number(const struct spec *spec, enum spec_tag tag, uint64_t number);

/* Return the bitmask of the image tags that match @path, for select_accepts_images(). */
unsigned int select_get_image_tags(const struct spec *spec, const char *path);
/* Return whether @spec selects a sample whose application and image have the given tag masks. */
bool select_accepts_images(const struct spec *spec, unsigned int application_tags,
			   unsigned int image_tags);

/* Usage and OOM kills have no stack, so the image tags apply to the executable's @tags alone. */
static inline bool select_accepts_executable(const struct spec *spec, unsigned int tags)
{
	return select_accepts_images(spec, tags, tags | 1 << TAG_LIB_IMAGE);
}

/*
 * Return whether @image is the file of @application. A multi-call binary is an application under
 * the name that was run, and has its frames in a second image with the same key.
 */
static inline bool select_is_same_file(const struct image_info *application,
				       const struct image_info *image)
{
	return application == image || (*image->key && strcmp(application->key, image->key) == 0);
}

/* Return whether a value of `container:` matches the container's name or is a prefix of its id. */
bool select_matches_container(const struct spec *spec, const struct service_names *names);

/*
 * These functions return true if @spec does not have the relevant tags. @application is the path of
 * the executable of @task; the image tags are not checked.
 */
bool select_accepts_task(const struct spec *spec, const struct task_info *task,
			 const char *application);
bool select_accepts_service(const struct spec *spec, const struct service_names *names);
bool select_accepts_event(const struct spec *spec, const struct event_info *event);
bool select_accepts_cpu(const struct spec *spec, uint32_t cpu);
/* Without a `state:` tag, this accepts every state except STATE_IDLE. */
bool select_accepts_state(const struct spec *spec, enum thread_state state);
/* Return whether @spec accepts any state other than STATE_RUNNING. */
bool select_accepts_waits(const struct spec *spec);

/*
 * Return whether @names contains the function's mangled name @raw_name, or its demangled @name with
 * or without the parameter list.
 */
bool select_matches_function_name(const struct string_list *names, const char *name,
				  const char *raw_name);
/* Like select_matches_function_name() for the values of `symbol:`, which may also be globs. */
bool select_matches_symbol(const struct spec *spec, const char *name, const char *raw_name);

#endif
