#include "pp/top/header.h"

#include <time.h>

#include "libpp/explain/text.h"
#include "pp/top/display.h"

static void append_time(struct buffer *out, int64_t time, const char *format)
{
	char text[TIME_TEXT_SIZE] = "";
	struct tm fields;
	if (localtime_r(&(time_t){ time }, &fields))
		strftime(text, sizeof(text), format, &fields);
	buffer_printf(out, "%s", text);
}

/* Append a line with @right at the end of @width, and as much of @left as fits before it. */
static void append_justified(struct buffer *out, const char *left, enum text_style right_style,
			     const char *right, size_t width)
{
	size_t right_width = MIN(display_get_width(right), width);
	size_t left_width = width == SIZE_MAX ? display_get_width(left) + 2 : width - right_width;
	size_t gap_width = MIN(left_width, *right ? 2 : 0);
	display_append_padded(out, left, left_width - gap_width);
	buffer_printf(out, "%*s%c", (int)gap_width, "", right_style);
	display_append_clipped(out, right, right_width);
	buffer_add_u8(out, '\n');
}

void header_append_summary(const struct page *page, const char *status, size_t width,
			   struct buffer *out)
{
	cleanup(buffer_free) struct buffer left = {}, right = {};
	display_append_clipped(&left, page && page->host ? page->host : "systop",
			       MAX(width / 6, 1));
	if (page && page->busy_cpus >= 0)
		buffer_printf(&left, "  %.2f of %u CPUs busy", page->busy_cpus, page->cpu_count);
	if (page && page->range.start != page->range.end) {
		char duration[TIME_TEXT_SIZE];
		append_time(&right, page->range.start, "%F %T");
		append_time(&right, page->range.end, "-%T");
		buffer_printf(&right, " (%s)%s",
			      time_format_duration(page->range.end - page->range.start, duration),
			      *status ? "  " : "");
	}
	buffer_printf(&right, "%s", status);
	append_justified(out, buffer_get_text(&left), STYLE_BOLD, buffer_get_text(&right), width);
}

size_t header_append_headlines(const struct findings *findings, const struct page *page,
			       size_t line_count_max, size_t width, struct buffer *out)
{
	size_t finding_count = findings ? findings->explanation.findings.count : 0;
	size_t line_count = MAX(MIN(finding_count, line_count_max), 1);
	for (size_t i = 0; i < line_count; i++) {
		cleanup(buffer_free) struct buffer text = {}, suffix = {};
		if (finding_count) {
			buffer_printf(&text, "%zu. ", i + 1);
			finding_append_headline(&findings->explanation.findings.items[i], &text);
		} else {
			buffer_printf(&text, "%s", findings_describe_absence(findings));
		}
		if (i == 0 && findings && page && findings->range.end != page->range.end)
			append_time(&suffix, findings->range.end, "at %T");
		else if (i + 1 == line_count && finding_count > line_count)
			buffer_printf(&suffix, "+%zu more", finding_count - line_count);
		buffer_add_u8(out, finding_count ? STYLE_ALERT : STYLE_DIM);
		append_justified(out, buffer_get_text(&text), STYLE_DIM, buffer_get_text(&suffix),
				 width);
	}
	return line_count;
}

static const char *get_screen_title(enum screen_kind screen)
{
	static const char *const titles[] = {
		[SCREEN_SERVICES] = "Services",	  [SCREEN_PROCESSES] = "Processes",
		[SCREEN_FUNCTIONS] = "Functions", [SCREEN_CALLS] = "Calls",
		[SCREEN_LINES] = "Lines",	  [SCREEN_FINDINGS] = "Findings",
		[SCREEN_HELP] = "Help",
	};
	return titles[screen];
}

static const char *get_measure_title(enum profile_measure measure)
{
	static const char *const titles[MEASURE_COUNT] = {
		[MEASURE_CPU] = "CPU time",	    [MEASURE_OFF_CPU] = "waits",
		[MEASURE_WALL] = "wall time",	    [MEASURE_WAKERS] = "wakers",
		[MEASURE_MEMORY] = "memory growth",
	};
	return titles[measure];
}

void header_append_path(const struct scope *scope, const char *selection, const char *filter,
			size_t width, struct buffer *out)
{
	cleanup(buffer_free) struct buffer left = {}, right = {};
	buffer_printf(&left, "%s", get_screen_title(scope->screen));
	if (screen_shows_code(scope->screen))
		buffer_printf(&left, " by %s", get_measure_title(scope->measure));
	if (screen_shows_code(scope->screen) && scope->has_state &&
	    measure_has_waits(scope->measure))
		buffer_printf(&left, " (%s)", thread_state_get_name(scope->state));
	const char *separator = ": ";
	const char *const names[] = { scope->service, scope->process, scope->function };
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (!names[i])
			continue;
		bool is_outer = scope->function && names[i] != scope->function;
		buffer_printf(&left, "%s", separator);
		display_append_clipped(&left, names[i], is_outer ? MAX(width / 5, 1) : width);
		separator = " > ";
	}
	cleanup(buffer_free) struct buffer filters = {};
	buffer_printf(&filters, "%s%s%s%s", selection, *selection && *filter ? "  " : "",
		      *filter ? "/" : "", filter);
	display_append_clipped(&right, buffer_get_text(&filters), width / 2);
	buffer_add_u8(out, STYLE_BOLD);
	append_justified(out, buffer_get_text(&left), STYLE_NORMAL, buffer_get_text(&right), width);
}
