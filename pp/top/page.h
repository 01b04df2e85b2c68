/*
 * The contents of one screen, independent of the terminal's size. A page owns its strings and does
 * not refer to a profile, so it can be passed between threads. Strings are unescaped.
 */
#ifndef TOP_PAGE_H
#define TOP_PAGE_H
#include "libpp/explain/finding.h"
#include "libutil/cleanup.h"
#include "pp/top/scope.h"

#define PAGE_COLUMNS_MAX (THREAD_STATE_COUNT + 2)
/* The sort column that stands for the names of the rows. */
#define COLUMN_NAME (-1)

enum value_format {
	VALUE_RATE,	    /* CPUs or threads */
	VALUE_PRECISE_RATE, /* the same, with one more digit */
	VALUE_PERCENT,
	VALUE_COUNT,
	VALUE_BYTES,
	VALUE_BYTES_CHANGE,
};

/* If the terminal is too narrow, columns are omitted from the last of these classes first. */
enum column_priority {
	PRIORITY_REQUIRED,
	PRIORITY_HIGH,
	PRIORITY_LOW,
	PRIORITY_HIDDEN, /* never shown */
};

struct page_column {
	const char *title; /* a literal */
	enum value_format format;
	enum column_priority priority;
	/* The measure that shows the code behind the column, and for waits their state. */
	enum profile_measure measure;
	enum thread_state state;
};

enum row_kind {
	ROW_DATA,
	ROW_HEADING, /* precedes the other rows of its section */
	ROW_TEXT,    /* has only a name, which spans the line */
};

struct page_row {
	enum row_kind kind;
	uint32_t section; /* Rows are sorted within their sections. */
	const char
		*key; /* identifies the row in later pages of the same scope, and its sparkline */
	const char *name;
	const char *state, *detail; /* may be NULL */
	double values[PAGE_COLUMNS_MAX];
	bool has_target;
	struct scope target;		/* the screen that Enter opens */
	struct time_range target_range; /* empty if Enter does not change the time */
};

/* The zero-initialized value is an empty page. */
struct page {
	struct time_range range;
	bool is_latest, has_daemon; /* @is_latest: @range ends with the last recorded second. */
	const char *host;	    /* NULL if nothing was recorded in @range */
	uint32_t cpu_count;
	double busy_cpus; /* of all recorded tasks; negative if unknown */

	/* The titles of the text columns; NULL if the rows have no such column. */
	const char *name_title, *state_title, *detail_title;
	struct page_column columns[PAGE_COLUMNS_MAX];
	int column_count;
	ARRAY(struct page_row) rows;
	const char *message; /* shown if there are no rows; may be NULL */
	ARRAY(const char *) warnings;

	struct pool strings;
	bool allocation_failed;
};

/* Returns NULL when out of memory. */
struct page *page_create(void);
void page_destroy(struct page *page);
DEFINE_CLEANUP(struct page *, page_destroy)

/* These functions set @page->allocation_failed when out of memory. */

/* Return formatted text that belongs to @page, or "" on failure. */
[[gnu::format(printf, 2, 3)]] const char *page_format_text(struct page *page, const char *format,
							   ...);
void page_add_row(struct page *page, const struct page_row *row);
/* Add a ROW_TEXT with the target of @row for each line of @text, once it is wrapped at @width. */
void page_add_text(struct page *page, struct page_row row, const char *text, size_t width);
/* Add a copy of @text to ->warnings, unless it is already there. */
void page_add_warning(struct page *page, const char *text);

/* Return the index of the new column. */
int page_add_column(struct page *page, struct page_column column);

struct row_order {
	int column; /* Values are sorted in descending order, and names in ascending order. */
	bool is_reversed;
};

struct row_list {
	ARRAY(const struct page_row *) entries;
};

/*
 * Replace the contents of @list by the sorted rows of @page. A data row is omitted unless its name,
 * state or detail contains @filter, in either case. Returns false when out of memory.
 */
[[nodiscard]] bool page_list_rows(const struct page *page, struct row_order order,
				  const char *filter, struct row_list *list);

#endif
