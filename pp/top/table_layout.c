#include "pp/top/table_layout.h"

#include <math.h>
#include <stdio.h>

#include "libutil/units.h"
#include "pp/top/display.h"

#define VALUE_TEXT_SIZE 32
#define GAP_WIDTH 2
#define STATE_WIDTH 10
#define FILE_WIDTH 18
#define NAME_WIDTH_MIN 18
/* Names get this width before columns of PRIORITY_LOW are added. */
#define NAME_WIDTH_PREFERRED 26
#define NAME_WIDTH_MAX 48
#define SPARKLINE_WIDTH_MIN 8
#define SPARKLINE_WIDTH_PREFERRED 16

/* The width includes the space before the value. */
static size_t get_column_width(const struct page_column *column)
{
	static const size_t widths[] = {
		[VALUE_RATE] = 6,   [VALUE_PRECISE_RATE] = 9, [VALUE_PERCENT] = 7,
		[VALUE_COUNT] = 11, [VALUE_BYTES] = 10,	      [VALUE_BYTES_CHANGE] = 11,
	};
	return widths[column->format];
}

static const char *format_value(enum value_format format, double value,
				char text[static VALUE_TEXT_SIZE])
{
	char size[16];
	if (value == 0)
		return "-";
	if (format == VALUE_BYTES || format == VALUE_BYTES_CHANGE) {
		const char *sign = value < 0 ? "-" : "+";
		snprintf(text, VALUE_TEXT_SIZE, "%s%s", format == VALUE_BYTES ? "" : sign,
			 units_format_size((uint64_t)fabs(value), size));
	} else if (format == VALUE_PERCENT) {
		snprintf(text, VALUE_TEXT_SIZE, "%.1f%%", value);
	} else {
		int precision = (format == VALUE_PRECISE_RATE) + (value < 99.95) + (value < 9.995);
		snprintf(text, VALUE_TEXT_SIZE, "%.*f", format == VALUE_COUNT ? 0 : precision,
			 value);
	}
	return text;
}

/* Remove up to @amount from *@free_width, and return what was removed. */
static size_t take_width(size_t *free_width, size_t amount)
{
	amount = MIN(amount, *free_width);
	*free_width -= amount;
	return amount;
}

static void add_columns(struct table_layout *layout, enum column_priority priority,
			size_t *free_width)
{
	const struct page *page = layout->page;
	for (int i = 0; i < page->column_count; i++) {
		const struct page_column *column = &page->columns[i];
		bool is_required =
			column->priority == PRIORITY_REQUIRED ||
			(i == layout->order.column && column->priority != PRIORITY_HIDDEN);
		if ((is_required ? PRIORITY_REQUIRED : column->priority) != priority ||
		    get_column_width(column) > *free_width)
			continue;
		layout->is_visible[i] = true;
		*free_width -= get_column_width(column);
	}
}

static size_t get_longest_name_width(const struct page *page)
{
	size_t width = strlen(page->name_title) + 1;
	array_for_each(row, &page->rows)
		width = MAX(width, display_get_width(row->name));
	return width;
}

/* On a screen, the widths do not depend on the names, so that columns do not move at a refresh. */
static void plan_task_table(struct table_layout *layout)
{
	size_t free_width = layout->width;
	layout->name_width = take_width(&free_width, MIN(NAME_WIDTH_MIN, layout->width / 2));
	add_columns(layout, PRIORITY_REQUIRED, &free_width);
	add_columns(layout, PRIORITY_HIGH, &free_width);
	if (free_width >= GAP_WIDTH + SPARKLINE_WIDTH_MIN)
		layout->sparkline_width =
			take_width(&free_width, GAP_WIDTH + SPARKLINE_WIDTH_PREFERRED) - GAP_WIDTH;
	layout->name_width += take_width(&free_width, NAME_WIDTH_PREFERRED - NAME_WIDTH_MIN);
	add_columns(layout, PRIORITY_LOW, &free_width);
	if (layout->sparkline_width)
		layout->sparkline_width +=
			take_width(&free_width, SPARKLINE_CELL_COUNT - layout->sparkline_width);
	layout->name_width += take_width(&free_width, NAME_WIDTH_MAX - layout->name_width);
	if (layout->width == WIDTH_UNLIMITED)
		layout->name_width = get_longest_name_width(layout->page);
}

static void plan_code_table(struct table_layout *layout)
{
	const struct page *page = layout->page;
	size_t free_width = layout->width;
	layout->name_width = take_width(&free_width, MIN(NAME_WIDTH_MIN, layout->width / 2));
	take_width(&free_width, GAP_WIDTH + (page->state_title ? STATE_WIDTH : 0));
	add_columns(layout, PRIORITY_REQUIRED, &free_width);
	free_width += layout->name_width;
	if (layout->screen == SCREEN_LINES || layout->width == WIDTH_UNLIMITED)
		layout->name_width = MIN(get_longest_name_width(page), free_width);
	else if (free_width >= NAME_WIDTH_MIN + GAP_WIDTH + FILE_WIDTH)
		layout->name_width = free_width - GAP_WIDTH - MAX(FILE_WIDTH, free_width / 5);
	else
		layout->name_width = free_width;
	take_width(&free_width, layout->name_width + GAP_WIDTH);
	layout->detail_width = free_width;
	if (layout->width == WIDTH_UNLIMITED)
		layout->name_width = MIN(layout->name_width, NAME_WIDTH_MAX);
}

void table_layout_plan(struct table_layout *layout)
{
	if (!layout->page->column_count)
		return;
	if (screen_shows_tasks(layout->screen))
		plan_task_table(layout);
	else
		plan_code_table(layout);
}

static void append_name(const struct table_layout *layout, const char *name, struct buffer *out)
{
	bool is_unlimited = layout->width == WIDTH_UNLIMITED;
	display_append_name(out, name,
			    MAX(layout->name_width, is_unlimited ? display_get_width(name) : 0));
}

/* The texts of one line, which is a row or the titles. */
struct cells {
	const char *name, *state, *detail, *values[PAGE_COLUMNS_MAX];
};

static void append_cells(const struct table_layout *layout, const struct cells *cells,
			 struct buffer *out)
{
	const struct page *page = layout->page;
	if (screen_shows_tasks(layout->screen))
		append_name(layout, cells->name, out);
	for (int i = 0; i < page->column_count; i++) {
		if (!layout->is_visible[i])
			continue;
		size_t width = get_column_width(&page->columns[i]);
		size_t text_width = display_get_width(cells->values[i]);
		buffer_printf(out, "%*s%s", (int)(width - MIN(text_width, width)), "",
			      cells->values[i]);
	}
	if (screen_shows_tasks(layout->screen))
		return;
	buffer_printf(out, "%*s%-*s", GAP_WIDTH, "", page->state_title ? STATE_WIDTH : 0,
		      cells->state ?: "");
	append_name(layout, cells->name, out);
	if (layout->detail_width && cells->detail) {
		buffer_printf(out, "%*s", GAP_WIDTH, "");
		display_append_clipped(out, cells->detail, layout->detail_width);
	}
}

static const char *get_sort_marker(const struct table_layout *layout, int column)
{
	if (column != layout->order.column || layout->width == WIDTH_UNLIMITED)
		return "";
	if ((column == COLUMN_NAME) != layout->order.is_reversed)
		return display_is_unicode() ? "↑" : "^";
	return display_is_unicode() ? "↓" : "v";
}

void table_layout_append_titles(const struct table_layout *layout, struct buffer *out)
{
	const struct page *page = layout->page;
	char titles[PAGE_COLUMNS_MAX][VALUE_TEXT_SIZE], name_title[VALUE_TEXT_SIZE];
	snprintf(name_title, sizeof(name_title), "%s%s", page->name_title,
		 get_sort_marker(layout, COLUMN_NAME));
	struct cells cells = { name_title, page->state_title, page->detail_title, {} };
	for (int i = 0; i < page->column_count; i++) {
		snprintf(titles[i], sizeof(titles[i]), "%s%s", get_sort_marker(layout, i),
			 page->columns[i].title);
		cells.values[i] = titles[i];
	}
	buffer_add_u8(out, STYLE_TITLE);
	append_cells(layout, &cells, out);
	if (layout->sparkline_width)
		buffer_printf(out, "%*sHISTORY", GAP_WIDTH, "");
	buffer_add_u8(out, '\n');
}

void table_layout_append_row(const struct table_layout *layout, const struct page_row *row,
			     bool is_selected, struct buffer *out)
{
	const struct page *page = layout->page;
	if (is_selected || row->kind == ROW_HEADING)
		buffer_add_u8(out, is_selected ? STYLE_SELECTED : STYLE_BOLD);
	if (row->kind != ROW_DATA) {
		display_append_clipped(out, row->name, layout->width);
		buffer_add_u8(out, '\n');
		return;
	}
	char values[PAGE_COLUMNS_MAX][VALUE_TEXT_SIZE];
	struct cells cells = { row->name, row->state, row->detail, {} };
	for (int i = 0; i < page->column_count; i++)
		cells.values[i] = format_value(page->columns[i].format, row->values[i], values[i]);
	append_cells(layout, &cells, out);
	if (layout->sparkline_width && layout->sparklines) {
		buffer_printf(out, "%*s%c", GAP_WIDTH, "", STYLE_CHART);
		sparklines_append_text(layout->sparklines, row->key, layout->sparkline_width, out);
	}
	buffer_add_u8(out, '\n');
}
