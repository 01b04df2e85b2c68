/* The arrangement of a page's columns in a given width, and the text of its rows. */
#ifndef TOP_TABLE_LAYOUT_H
#define TOP_TABLE_LAYOUT_H
#include "pp/top/sparklines.h"

/* The width for output that is not a screen: every column is shown, and no name is truncated. */
#define WIDTH_UNLIMITED SIZE_MAX

struct table_layout {
	const struct page *page;
	enum screen_kind screen;
	struct row_order order;
	const struct sparklines *sparklines; /* may be NULL */
	size_t width;

	/* The remaining fields are set by table_layout_plan(). */
	bool is_visible[PAGE_COLUMNS_MAX];
	size_t name_width, detail_width, sparkline_width;
};

void table_layout_plan(struct table_layout *layout);

/* These functions append one line of styled text; see display.h. */
void table_layout_append_titles(const struct table_layout *layout, struct buffer *out);
void table_layout_append_row(const struct table_layout *layout, const struct page_row *row,
			     bool is_selected, struct buffer *out);

#endif
