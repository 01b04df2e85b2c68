/* The state of the interactive mode: the stack of screens, the time, and their loaded contents. */
#ifndef TOP_NAVIGATION_H
#define TOP_NAVIGATION_H
#include "pp/top/loader.h"
#include "pp/top/settings.h"

#define INPUT_TEXT_SIZE 256

/* One screen on the stack. It keeps its page, so going back to it needs no load. */
struct level {
	struct scope scope;
	struct page *page; /* NULL until it is loaded */
	struct sparklines *sparklines;
	struct row_order order;
	char filter[INPUT_TEXT_SIZE];
	struct row_list rows; /* the sorted and filtered rows of @page */
	size_t selected_index, top_index;
	/* The key of the row that the selection follows. NULL if it stays at its index. */
	char *selected_key;
};

enum prompt {
	PROMPT_NONE,
	PROMPT_SEARCH,
	PROMPT_TIME,
};

struct navigation {
	const struct top_settings *settings;
	struct loader *loader;
	ARRAY(struct level) levels;
	struct pool scope_strings; /* never freed while the loader runs */
	struct time_cursor cursor;
	struct recorded_times coverage;
	struct findings *findings; /* NULL until they are loaded for this time */

	uint64_t request_serial, findings_serial;
	bool is_waiting;  /* for the page of the latest request */
	bool is_outdated; /* The page on screen is not the one that the user has asked for. */
	bool has_loaded;  /* Some request has succeeded. */
	struct error load_error; /* of the latest request */

	size_t width, height;
	enum prompt prompt;
	char input[INPUT_TEXT_SIZE];
	struct error input_error; /* shown until the next key */
	bool should_quit, allocation_failed;
};

/* Show and request the first screen. The caller has set ->settings, ->loader and the size. */
void navigation_start(struct navigation *navigation);
void navigation_free(struct navigation *navigation);

static inline struct level *navigation_get_level(const struct navigation *navigation)
{
	return &navigation->levels.items[navigation->levels.count - 1];
}

/* Return the innermost loaded page that has a time, or NULL if there is none. */
const struct page *navigation_get_timed_page(const struct navigation *navigation);

/* Return the selected row of @level, or NULL if it has no rows. */
const struct page_row *level_get_selected_row(const struct level *level);

/* Open a screen for a copy of @scope, on top of the current one. */
void navigation_push_level(struct navigation *navigation, const struct scope *scope);
/* Close the screens above the first @level_count, which is at least 1. */
void navigation_pop_levels(struct navigation *navigation, size_t level_count);

/* Load the current screen again, because its scope has changed. */
void navigation_reload_level(struct navigation *navigation);
void navigation_set_cursor(struct navigation *navigation, struct time_cursor cursor);

/* Return whether later samples can change the current screen. */
bool navigation_needs_refresh(const struct navigation *navigation);
/* Request the current screen again, without cancelling any load. */
void navigation_refresh(struct navigation *navigation);

/* Apply the results that the loader has published. */
void navigation_receive_results(struct navigation *navigation);

/* List the rows of the current screen again, after a change of its order, filter or size. */
void navigation_update_rows(struct navigation *navigation);

#endif
