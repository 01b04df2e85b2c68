/* The pages that list services and processes. */
#ifndef TOP_TASK_PAGE_H
#define TOP_TASK_PAGE_H
#include "libpp/views/row_field.h"
#include "pp/top/query.h"

/* Fill @page, whose range is set, for @scope, which has SCREEN_SERVICES or SCREEN_PROCESSES. */
[[nodiscard]] int task_page_load(struct top_query *query, const struct scope *scope,
				 struct page *page, struct error *err);

/* Return the bitmask of enum profile_need for the rows of @screen. */
static inline unsigned int task_page_get_needs(enum screen_kind screen)
{
	return screen == SCREEN_PROCESSES ? NEED_SERVICE | NEED_TGID : NEED_SERVICE;
}

/* Return the field by which the rows of @screen are grouped. */
static inline enum row_field task_page_get_field(enum screen_kind screen)
{
	return screen == SCREEN_PROCESSES ? FIELD_TGID : FIELD_SERVICE;
}

/* Append the key of the row of @task to @key. @field is FIELD_SERVICE or FIELD_TGID. */
void task_page_append_key(const struct profile_task *task, enum row_field field,
			  struct buffer *key);

#endif
