#include "pp/top/screen.h"

#include "pp/top/display.h"
#include "pp/top/header.h"
#include "pp/top/help.h"
#include "pp/top/table_layout.h"

/* A lower terminal shows no headlines and no warnings. */
#define FULL_HEIGHT_MIN 12
/* The summary, the path, the column titles and the keys. */
#define FIXED_LINE_COUNT 4

static size_t get_headline_count(const struct navigation *navigation)
{
	enum screen_kind screen = navigation_get_level(navigation)->scope.screen;
	bool is_table = screen_shows_tasks(screen) || screen_shows_code(screen);
	return is_table && navigation->height >= FULL_HEIGHT_MIN ? HEADLINE_COUNT_MAX : 0;
}

static bool has_warning_line(const struct navigation *navigation)
{
	const struct page *page = navigation_get_level(navigation)->page;
	return page && page->warnings.count && navigation->height >= FULL_HEIGHT_MIN;
}

size_t screen_get_row_capacity(const struct navigation *navigation)
{
	size_t other_count =
		FIXED_LINE_COUNT + get_headline_count(navigation) + has_warning_line(navigation);
	return MAX(navigation->height, other_count + 1) - other_count;
}

static const char *get_status(const struct navigation *navigation)
{
	if (navigation->is_outdated)
		return "loading";
	if (!navigation->coverage.has_daemon)
		return navigation->cursor.follows_end ? "stopped" : "history";
	if (!navigation->cursor.follows_end)
		return "paused";
	return navigation->settings->recording.monitor_pid ? "recording" : "live";
}

static void append_line(struct buffer *out, enum text_style style, const char *text, size_t width)
{
	buffer_add_u8(out, style);
	display_append_clipped(out, text, width);
	buffer_add_u8(out, '\n');
}

static void append_empty_lines(struct buffer *out, size_t line_count)
{
	while (line_count--)
		buffer_add_u8(out, '\n');
}

static void append_header(const struct navigation *navigation, struct buffer *out)
{
	const struct level *level = navigation_get_level(navigation);
	const struct page *page = navigation_get_timed_page(navigation);
	header_append_summary(page, get_status(navigation), navigation->width, out);
	size_t line_count = get_headline_count(navigation);
	if (line_count && navigation->coverage.spans.count)
		line_count -= header_append_headlines(navigation->findings, page, line_count,
						      navigation->width, out);
	append_empty_lines(out, line_count);
	header_append_path(&level->scope, navigation->settings->selection, level->filter,
			   navigation->width, out);
}

static const char *describe_missing_rows(const struct navigation *navigation)
{
	const struct level *level = navigation_get_level(navigation);
	if (!level->page)
		return navigation->is_outdated ? "Loading." : navigation->load_error.message;
	return level->page->rows.count ? "No row contains the search text." : level->page->message ?: "";
}

/* Append @text wrapped to at most @line_count_max lines, and return their number. */
static size_t append_message(struct buffer *out, const char *text, size_t width,
			     size_t line_count_max)
{
	size_t line_count = 0;
	for (; *text && line_count < line_count_max; line_count++) {
		size_t length = display_find_line_break(text, width);
		autofree char *line = strndup(text, length);
		append_line(out, STYLE_NORMAL, line ?: "", width);
		text += length;
	}
	return line_count;
}

static void scroll_to_selection(struct level *level, size_t capacity)
{
	size_t row_count = level->rows.entries.count,
	       top_index_max = MAX(row_count, capacity) - capacity;
	/* The help has no selection, so each key scrolls it. */
	if (level->scope.screen == SCREEN_HELP)
		level->top_index = level->selected_index =
			MIN(level->selected_index, top_index_max);
	level->top_index = MIN(MIN(level->top_index, level->selected_index), top_index_max);
	if (level->selected_index >= level->top_index + capacity)
		level->top_index = level->selected_index + 1 - capacity;
}

static void append_table(struct navigation *navigation, struct buffer *out)
{
	struct level *level = navigation_get_level(navigation);
	struct table_layout layout = { level->page, level->scope.screen, level->order,
				       level->sparklines, .width = navigation->width };
	if (level->page && level->page->column_count) {
		table_layout_plan(&layout);
		table_layout_append_titles(&layout, out);
	} else {
		append_empty_lines(out, 1);
	}

	size_t capacity = screen_get_row_capacity(navigation), line_count = 0;
	scroll_to_selection(level, capacity);
	for (size_t i = level->top_index; i < level->rows.entries.count && line_count < capacity;
	     i++, line_count++)
		table_layout_append_row(
			&layout, level->rows.entries.items[i],
			i == level->selected_index && level->scope.screen != SCREEN_HELP, out);
	if (!line_count)
		line_count = append_message(out, describe_missing_rows(navigation),
					    navigation->width, capacity);
	append_empty_lines(out, capacity - line_count);
}

static void append_footer(const struct navigation *navigation, struct buffer *out)
{
	const struct level *level = navigation_get_level(navigation);
	cleanup(buffer_free) struct buffer text = {};
	if (has_warning_line(navigation)) {
		size_t count = level->page->warnings.count;
		if (count > 1)
			buffer_printf(&text, "(1 of %zu; f shows all) ", count);
		buffer_printf(&text, "%s", level->page->warnings.items[0]);
		append_line(out, STYLE_DIM, buffer_get_text(&text), navigation->width);
	}
	if (navigation->prompt != PROMPT_NONE) {
		text.size = 0;
		buffer_printf(&text, "%s: %s_",
			      navigation->prompt == PROMPT_SEARCH ? "Search" : "Go to time",
			      navigation->input);
		append_line(out, STYLE_BOLD, buffer_get_text(&text), navigation->width);
	} else if (navigation->input_error.code) {
		append_line(out, STYLE_ALERT, navigation->input_error.message, navigation->width);
	} else {
		append_line(out, STYLE_TITLE, help_get_key_summary(level->scope.screen),
			    navigation->width);
	}
}

void screen_append_text(struct navigation *navigation, struct buffer *out)
{
	append_header(navigation, out);
	append_table(navigation, out);
	append_footer(navigation, out);
}
