#include "pp/top/page.h"

#include <stdarg.h>
#include <stdio.h>

#include "pp/top/display.h"

#define CONTINUATION_INDENT 13

struct page *page_create(void)
{
	struct page *page = calloc(1, sizeof(*page));
	if (page)
		page->busy_cpus = -1;
	return page;
}

void page_destroy(struct page *page)
{
	if (!page)
		return;
	array_free(&page->rows);
	array_free(&page->warnings);
	pool_free(&page->strings);
	free(page);
}

const char *page_format_text(struct page *page, const char *format, ...)
{
	autofree char *text = nullptr;
	va_list arguments;
	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		text = nullptr;
	va_end(arguments);
	const char *copy = text ? pool_intern_string(&page->strings, text) : nullptr;
	page->allocation_failed |= !copy;
	return copy ?: "";
}

void page_add_row(struct page *page, const struct page_row *row)
{
	page->allocation_failed |= !array_push(&page->rows, *row);
}

void page_add_text(struct page *page, struct page_row row, const char *text, size_t width)
{
	row.kind = ROW_TEXT;
	size_t indent = 0;
	/* Indented lines have a label, after which their text continues. */
	size_t continuation_indent = *text == ' ' ? MIN(CONTINUATION_INDENT, width / 2) : 0;
	do {
		size_t length = display_find_line_break(text, width - indent);
		row.name = page_format_text(page, "%*s%.*s", (int)indent, "", (int)length, text);
		page_add_row(page, &row);
		text += length;
		indent = continuation_indent;
	} while (*text);
}

void page_add_warning(struct page *page, const char *text)
{
	const char *copy = page_format_text(page, "%s", text);
	array_for_each(warning, &page->warnings)
		if (*warning == copy)
			return;
	page->allocation_failed |= !array_push(&page->warnings, copy);
}

int page_add_column(struct page *page, struct page_column column)
{
	page->columns[page->column_count] = column;
	return page->column_count++;
}

/* Ties are broken by the other columns, so that idle rows follow those with any activity. */
static int compare_data_rows(const struct page_row *a, const struct page_row *b, int column)
{
	if (column == COLUMN_NAME)
		return strverscmp(a->name, b->name);
	int order = COMPARE(b->values[column], a->values[column]);
	for (size_t i = 0; !order && i < PAGE_COLUMNS_MAX; i++)
		order = COMPARE(b->values[i], a->values[i]);
	return order ?: strverscmp(a->name, b->name);
}

static int compare_rows(const void *left, const void *right, void *context)
{
	const struct row_order *order = context;
	const struct page_row *a = *(const struct page_row *const *)left;
	const struct page_row *b = *(const struct page_row *const *)right;
	if (a->section != b->section)
		return COMPARE(a->section, b->section);
	if (a->kind != ROW_DATA || b->kind != ROW_DATA)
		return COMPARE(a->kind == ROW_DATA, b->kind == ROW_DATA) ?: COMPARE(a, b);
	int result = compare_data_rows(a, b, order->column) ?: COMPARE(a, b);
	return order->is_reversed ? -result : result;
}

static bool matches_filter(const struct page_row *row, const char *filter)
{
	return row->kind != ROW_DATA || strcasestr(row->name, filter) ||
	       strcasestr(row->state ?: "", filter) || strcasestr(row->detail ?: "", filter);
}

bool page_list_rows(const struct page *page, struct row_order order, const char *filter,
		    struct row_list *list)
{
	list->entries.count = 0;
	array_for_each(row, &page->rows)
		if (matches_filter(row, filter) && !array_push(&list->entries, row))
			return false;
	if (list->entries.count > 1)
		qsort_r(list->entries.items, list->entries.count, sizeof(*list->entries.items),
			compare_rows, &order);
	return true;
}
