#include "pp/top/batch.h"

#include <poll.h>
#include <stdio.h>

#include "libutil/units.h"
#include "pp/top/display.h"
#include "pp/top/header.h"
#include "pp/top/page_loader.h"
#include "pp/top/table_layout.h"

struct batch_printer {
	struct top_query *query;
	const struct top_settings *settings;
	struct time_cursor cursor;
	struct sparklines *sparklines;
	uint64_t screen_count;
	int64_t reported_cpu_ns;
};

static void batch_printer_free(struct batch_printer *printer)
{
	sparklines_destroy(printer->sparklines);
}

/* Write @text without its styles and trailing spaces. */
static int write_plain_text(struct buffer *text, struct error *err)
{
	if (text->failed)
		return error_no_memory(err);
	size_t size = 0;
	for (size_t i = 0; i < text->size; i++) {
		while (text->data[i] == '\n' && size && text->data[size - 1] == ' ')
			size--;
		if (text->data[i] >= STYLE_END)
			text->data[size++] = text->data[i];
	}
	if (fwrite(text->data, 1, size, stdout) != size || fflush(stdout) != 0)
		return error_sys(err, errno, "cannot write to stdout");
	return 0;
}

static int load_sparklines(struct batch_printer *printer, struct time_range range,
			   struct error *err)
{
	struct sparklines *sparklines = nullptr;
	int ret = sparklines_load(printer->query, &printer->settings->scope, range,
				  printer->sparklines, &sparklines, err);
	sparklines_destroy(printer->sparklines);
	printer->sparklines = sparklines;
	return ret;
}

static int load_findings(struct batch_printer *printer, struct page *page, struct error *err)
{
	cleanup(findings_destroy_p) struct findings *findings = nullptr;
	page->range = time_cursor_get_range(&printer->cursor, &printer->query->coverage);
	int ret = findings_load(printer->query, page->range, &findings, err);
	if (ret != 0)
		return ret;
	if (findings->error.code)
		return error_set(err, findings->error.code, "%s", findings->error.message);
	findings_add_rows(findings, WIDTH_UNLIMITED, page);
	return 0;
}

static int load_page(struct batch_printer *printer, struct page *page, struct error *err)
{
	const struct scope *scope = &printer->settings->scope;
	if (scope->screen == SCREEN_FINDINGS)
		return load_findings(printer, page, err);
	int ret = page_loader_load(printer->query, scope, &printer->cursor, page, err);
	if (ret < 0 || !screen_shows_tasks(scope->screen))
		return ret;
	return load_sparklines(printer, page->range, err);
}

static int print_screen(struct batch_printer *printer, struct error *err)
{
	const struct top_settings *settings = printer->settings;
	cleanup(page_destroy_p) struct page *page = page_create();
	int ret = page ? load_page(printer, page, err) : error_no_memory(err);
	if (ret != 0)
		return ret;
	cleanup(array_free) struct row_list rows = {};
	if (page->allocation_failed || !page_list_rows(page, (struct row_order){}, "", &rows))
		return error_no_memory(err);

	cleanup(buffer_free) struct buffer text = {};
	if (printer->screen_count++)
		buffer_add_u8(&text, '\n');
	header_append_summary(page, "", WIDTH_UNLIMITED, &text);
	header_append_path(&settings->scope, settings->selection, "", WIDTH_UNLIMITED, &text);
	struct table_layout layout = { page, settings->scope.screen,
				       .sparklines = printer->sparklines,
				       .width = WIDTH_UNLIMITED };
	table_layout_plan(&layout);
	if (page->column_count)
		table_layout_append_titles(&layout, &text);
	array_for_each(row, &rows.entries)
		table_layout_append_row(&layout, *row, false, &text);
	if (!rows.entries.count)
		buffer_printf(&text, "%s\n", page->message);
	array_for_each(warning, &page->warnings)
		table_layout_append_row(&layout, &(struct page_row){ ROW_TEXT, .name = *warning },
					false, &text);
	return write_plain_text(&text, err);
}

static void print_cpu_time(struct batch_printer *printer)
{
	int64_t cpu_ns = units_get_time_ns(CLOCK_PROCESS_CPUTIME_ID);
	fprintf(stderr, "systop: this screen took %.1f ms of CPU time\n",
		(double)(cpu_ns - printer->reported_cpu_ns) / NSEC_PER_MSEC);
	printer->reported_cpu_ns = cpu_ns;
}

/* Sleep for @milliseconds, or until the temporary recording fails. */
static int wait_for_samples(const struct top_settings *settings, int64_t milliseconds,
			    struct error *err)
{
	const struct temporary_recording *recording = &settings->recording;
	struct pollfd poll_fd = { recording->monitor_pid ? recording->monitor_fd : -1, POLLIN, 0 };
	poll(&poll_fd, 1, milliseconds);
	return temporary_recording_check(recording, err);
}

/* Extend the query until it has any samples. */
static int read_new_samples(struct batch_printer *printer, struct error *err)
{
	const struct recorded_times *coverage = &printer->query->coverage;
	for (;;) {
		int ret = top_query_extend(printer->query, err);
		if (ret < 0 || coverage->spans.count)
			return ret;
		if (!coverage->has_daemon)
			return error_set(err, ENODATA,
					 "nothing was recorded in the selected session");
		ret = wait_for_samples(printer->settings, STARTUP_INTERVAL_MS, err);
		if (ret < 0)
			return ret;
	}
}

/* Move the cursor to the next step. Returns false if there is none. */
static bool advance_cursor(struct batch_printer *printer)
{
	const struct recorded_times *coverage = &printer->query->coverage;
	struct time_cursor *cursor = &printer->cursor;
	if (cursor->follows_end)
		return coverage->has_daemon;
	cursor->start = time_cursor_get_range(cursor, coverage).end;
	return cursor->start < coverage->end &&
	       time_cursor_get_range(cursor, coverage).start < printer->settings->until;
}

int batch_mode_run(struct top_query *query, const struct top_settings *settings, struct error *err)
{
	cleanup(batch_printer_free) struct batch_printer printer = { query, settings,
								     .cursor = settings->cursor };
	int ret = read_new_samples(&printer, err);
	while (ret == 0) {
		ret = print_screen(&printer, err);
		if (ret == 0 && settings->is_verbose)
			print_cpu_time(&printer);
		if (ret < 0 || printer.screen_count == settings->iteration_count ||
		    !advance_cursor(&printer))
			return ret;
		if (!printer.cursor.follows_end)
			continue;
		ret = wait_for_samples(settings, settings->interval_ms, err);
		if (ret == 0)
			ret = read_new_samples(&printer, err);
	}
	return ret;
}
