/* The base struct of the library's handles, and the result lists that they return. */
#ifndef API_HANDLE_H
#define API_HANDLE_H
#include "libpp/api/sysreport.h"
#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/cleanup.h"
#include "libutil/error.h"

#define DETAIL_FLAGS (SYSREPORT_LINES | SYSREPORT_INLINES)

/* Return the calling thread's error object, which sysreport_error() reports. */
struct error *handle_get_error(void);

/*
 * The first member of a resolver or profile. Each result list holds a reference, because it points
 * to the handle's strings.
 */
struct handle {
	unsigned int list_count; /* atomic; excludes the caller's own reference */
	void (*destroy)(struct handle *handle);
	struct buffer warnings;
};

/* Release one reference to @handle, which may be NULL. The last release frees it. */
void handle_release(void *handle);

/* Evaluate to the name of @argument if it is NULL, and to NULL otherwise. */
#define NAME_IF_NULL(argument) ((argument) ? NULL : #argument)

/*
 * Validate the arguments of an API call. Returns 0, -EBADF if @handle is NULL, or -EINVAL if
 * @null_argument names an argument or @flags has bits outside @allowed_flags.
 */
static inline int handle_validate_call(const void *handle, const char *null_argument,
				       unsigned int flags, unsigned int allowed_flags)
{
	if (!handle)
		return error_set(handle_get_error(), EBADF, "the handle is closed");
	if (null_argument)
		return error_set(handle_get_error(), EINVAL, "the argument %s must not be NULL",
				 null_argument);
	if (flags & ~allowed_flags)
		return error_set(
			handle_get_error(), EINVAL,
			"flags %#x are not valid for this function (the valid mask is %#x)",
			flags & ~allowed_flags, allowed_flags);
	return 0;
}

/*
 * Append the line @text to the warnings of @handle. Usable as the warn callback of struct
 * populate_options.
 */
void handle_add_warning(const char *text, void *handle);

enum list_kind {
	LIST_ADDRESSES,
	LIST_ROWS,
	LIST_STACKS,
	LIST_USAGE,
	LIST_OOM_KILLS
};

struct sysreport_list {
	struct handle *owner;
	enum list_kind kind;
	size_t item_count;
	void *items;
	struct sysreport_difference *differences; /* NULL unless the items are of a comparison */
	ARRAY(struct sysreport_frame *) frame_blocks;
	struct sysreport_frame *free_frames; /* the unused part of the last block */
	size_t free_frame_count;
};

/*
 * Create a list of @item_count zeroed items that holds a reference to @owner. Returns NULL when out
 * of memory.
 */
struct sysreport_list *list_create(struct handle *owner, enum list_kind kind, size_t item_count);

/*
 * Allocate @frame_count zeroed frames that are freed with @list. Returns NULL when out of memory.
 */
struct sysreport_frame *list_allocate_frames(struct sysreport_list *list, size_t frame_count);

static inline const char *convert_empty_to_null(const char *text)
{
	return text && *text ? text : NULL;
}

#endif
