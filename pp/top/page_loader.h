/* Loading the page of any scope that needs a query. */
#ifndef TOP_PAGE_LOADER_H
#define TOP_PAGE_LOADER_H
#include "pp/top/query.h"

/*
 * Fill the empty @page for @scope at @cursor, as of the last top_query_extend(). Returns 0 or
 * -errno. The page may refer to the strings of @scope.
 */
[[nodiscard]] int page_loader_load(struct top_query *query, const struct scope *scope,
				   const struct time_cursor *cursor, struct page *page,
				   struct error *err);

#endif
