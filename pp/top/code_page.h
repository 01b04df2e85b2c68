/* The pages that list functions, the callers and callees of one, and its source lines. */
#ifndef TOP_CODE_PAGE_H
#define TOP_CODE_PAGE_H
#include "pp/top/query.h"

/* Fill @page, whose range is set, for @scope, whose screen satisfies screen_shows_code(). */
[[nodiscard]] int code_page_load(struct top_query *query, const struct scope *scope,
				 struct page *page, struct error *err);

#endif
