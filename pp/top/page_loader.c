#include "pp/top/page_loader.h"

#include "pp/top/code_page.h"
#include "pp/top/task_page.h"

static void add_time_warnings(const struct top_query *query, const struct time_cursor *cursor,
			      struct page *page)
{
	char time[TIME_TEXT_SIZE];
	const struct time_range requested = { cursor->start, cursor->start + cursor->step_seconds };
	if (!cursor->follows_end && query->coverage.spans.count &&
	    !recorded_times_overlaps(&query->coverage, requested))
		page_add_warning(page,
				 page_format_text(page, "Nothing was recorded at %s",
						  time_format_timestamp(cursor->start, time)));
	if (query->preview_error.code && page->is_latest)
		page_add_warning(page,
				 page_format_text(page, "Only committed samples are shown: %s",
						  query->preview_error.message));
}

static const char *describe_empty_page(const struct scope *scope)
{
	if (screen_shows_tasks(scope->screen))
		return "Nothing that is selected ran or waited in this time.";
	if (scope->function)
		return "This function has no samples in this time.";
	if (scope->measure == MEASURE_MEMORY)
		return "No memory that was first touched in this time is still held.";
	return scope->measure == MEASURE_CPU
		       ? "There are no CPU samples in this time."
		       : "There are no waits in this time, apart from waits for work.";
}

int page_loader_load(struct top_query *query, const struct scope *scope,
		     const struct time_cursor *cursor, struct page *page, struct error *err)
{
	const struct recorded_times *coverage = &query->coverage;
	page->range = time_cursor_get_range(cursor, coverage);
	page->has_daemon = coverage->has_daemon;
	page->is_latest = page->range.end >= coverage->end;
	add_time_warnings(query, cursor, page);
	if (!coverage->spans.count) {
		page->message = coverage->has_daemon ? "Waiting for the first samples."
						     : "Nothing was recorded.";
		return 0;
	}
	int ret = screen_shows_tasks(scope->screen) ? task_page_load(query, scope, page, err)
						    : code_page_load(query, scope, page, err);
	page->message = describe_empty_page(scope);
	return ret == 0 && page->allocation_failed ? error_no_memory(err) : ret;
}
