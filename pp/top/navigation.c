#include "pp/top/navigation.h"

#include "pp/top/help.h"

static void free_level(struct level *level)
{
	page_destroy(level->page);
	sparklines_destroy(level->sparklines);
	array_free(&level->rows.entries);
	free(level->selected_key);
}

void navigation_free(struct navigation *navigation)
{
	array_for_each(level, &navigation->levels)
		free_level(level);
	array_free(&navigation->levels);
	array_free(&navigation->coverage.spans);
	findings_destroy(navigation->findings);
	pool_free(&navigation->scope_strings);
}

static bool level_has_query(const struct level *level)
{
	return screen_shows_tasks(level->scope.screen) || screen_shows_code(level->scope.screen);
}

/* Return the innermost level that has a query. The first level always has one. */
static struct level *get_query_level(const struct navigation *navigation)
{
	struct level *level = navigation_get_level(navigation);
	while (!level_has_query(level))
		level--;
	return level;
}

const struct page *navigation_get_timed_page(const struct navigation *navigation)
{
	for (size_t i = navigation->levels.count; i--;)
		if (level_has_query(&navigation->levels.items[i]) &&
		    navigation->levels.items[i].page)
			return navigation->levels.items[i].page;
	return nullptr;
}

const struct page_row *level_get_selected_row(const struct level *level)
{
	return level->rows.entries.count ? level->rows.entries.items[level->selected_index]
					 : nullptr;
}

static void submit_request(struct navigation *navigation, bool is_urgent)
{
	const struct load_request request = { ++navigation->request_serial,
					      get_query_level(navigation)->scope,
					      navigation->cursor, navigation->findings_serial };
	navigation->is_waiting = true;
	navigation->is_outdated |= is_urgent;
	loader_submit_request(navigation->loader, &request, is_urgent);
}

static void list_rows(struct navigation *navigation, struct level *level)
{
	auto rows = &level->rows.entries;
	rows->count = 0;
	if (level->page && !page_list_rows(level->page, level->order, level->filter, &level->rows))
		navigation->allocation_failed = true;
	for (size_t i = 0; level->selected_key && i < rows->count; i++)
		if (strcmp(rows->items[i]->key ?: "", level->selected_key) == 0)
			level->selected_index = i;
	level->selected_index = MIN(level->selected_index, MAX(rows->count, 1) - 1);
}

static void add_findings_rows(const struct navigation *navigation, struct page *page)
{
	findings_add_rows(navigation->findings, navigation->width, page);
	const struct page *timed_page = navigation_get_timed_page(navigation);
	if (!timed_page || !timed_page->warnings.count)
		return;
	page_add_text(page, (struct page_row){}, "", navigation->width);
	array_for_each(warning, &timed_page->warnings)
		page_add_text(page, (struct page_row){}, *warning, navigation->width);
}

void navigation_update_rows(struct navigation *navigation)
{
	struct level *level = navigation_get_level(navigation);
	if (!level_has_query(level)) {
		page_destroy(level->page);
		level->page = page_create();
		if (level->page && level->scope.screen == SCREEN_HELP)
			help_add_rows(navigation->width, level->page);
		else if (level->page)
			add_findings_rows(navigation, level->page);
		navigation->allocation_failed |= !level->page || level->page->allocation_failed;
	}
	list_rows(navigation, level);
}

static void intern_scope_strings(struct navigation *navigation, struct scope *scope)
{
	const char **strings[] = { &scope->service, &scope->process, &scope->function,
				   &scope->function_key };
	for (size_t i = 0; i < ARRAY_SIZE(strings); i++) {
		if (!*strings[i])
			continue;
		const char *copy = pool_intern_string(&navigation->scope_strings, *strings[i]);
		navigation->allocation_failed |= !copy;
		*strings[i] = copy ?: "";
	}
}

void navigation_push_level(struct navigation *navigation, const struct scope *scope)
{
	struct level level = { .scope = *scope };
	intern_scope_strings(navigation, &level.scope);
	if (scope->screen == SCREEN_PROCESSES && navigation->levels.count)
		level.order = navigation_get_level(navigation)->order;
	/* The calls of a function are on its lines too, so those are sorted by their totals. */
	if (scope->screen == SCREEN_LINES)
		level.order.column = 1;
	if (!array_push(&navigation->levels, level)) {
		navigation->allocation_failed = true;
		return;
	}
	navigation_update_rows(navigation);
	/* The findings of a live screen may be minutes old. */
	bool needs_findings =
		scope->screen == SCREEN_FINDINGS && navigation_needs_refresh(navigation);
	navigation->findings_serial += needs_findings;
	if (level_has_query(&level) || needs_findings)
		submit_request(navigation, true);
}

void navigation_pop_levels(struct navigation *navigation, size_t level_count)
{
	const struct level *query_level = get_query_level(navigation);
	while (navigation->levels.count > level_count)
		free_level(&navigation->levels.items[--navigation->levels.count]);
	navigation_update_rows(navigation);
	if (get_query_level(navigation) != query_level)
		submit_request(navigation, true);
}

void navigation_reload_level(struct navigation *navigation)
{
	struct level *level = navigation_get_level(navigation);
	page_destroy(take_ptr(&level->page));
	free(take_ptr(&level->selected_key));
	level->selected_index = 0;
	navigation_update_rows(navigation);
	submit_request(navigation, true);
}

void navigation_set_cursor(struct navigation *navigation, struct time_cursor cursor)
{
	navigation->cursor = cursor;
	navigation->findings_serial++;
	findings_destroy(take_ptr(&navigation->findings));
	navigation_update_rows(navigation);
	submit_request(navigation, true);
}

void navigation_start(struct navigation *navigation)
{
	const struct scope *scope = &navigation->settings->scope;
	navigation->cursor = navigation->settings->cursor;
	navigation->findings_serial = 1;
	if (scope->screen == SCREEN_FINDINGS)
		navigation_push_level(navigation, &(struct scope){ .screen = SCREEN_SERVICES });
	if (!navigation->allocation_failed)
		navigation_push_level(navigation, scope);
}

bool navigation_needs_refresh(const struct navigation *navigation)
{
	const struct time_cursor *cursor = &navigation->cursor;
	return cursor->follows_end || navigation->load_error.code ||
	       (navigation->coverage.has_daemon &&
		cursor->start + cursor->step_seconds > navigation->coverage.end);
}

void navigation_refresh(struct navigation *navigation)
{
	submit_request(navigation, false);
}

static void apply_page(struct navigation *navigation, struct load_result *result)
{
	struct level *level = get_query_level(navigation);
	navigation->is_waiting = navigation->is_outdated = false;
	navigation->load_error = result->error;
	page_destroy(level->page);
	level->page = take_ptr(&result->page);
	list_rows(navigation, level);
	if (!level->page)
		return;
	navigation->has_loaded = true;
	array_free(&navigation->coverage.spans);
	navigation->coverage = result->coverage;
	result->coverage = (struct recorded_times){};
}

static void apply_result(struct navigation *navigation, struct load_result *result)
{
	if (result->findings) {
		if (result->request.findings_serial != navigation->findings_serial)
			return;
		findings_destroy(navigation->findings);
		navigation->findings = take_ptr(&result->findings);
	} else if (result->request.serial != navigation->request_serial) {
		return;
	} else if (result->sparklines) {
		struct level *level = get_query_level(navigation);
		sparklines_destroy(level->sparklines);
		level->sparklines = take_ptr(&result->sparklines);
	} else if (result->page || result->error.code) {
		apply_page(navigation, result);
	}
}

void navigation_receive_results(struct navigation *navigation)
{
	for (struct load_result result; loader_take_result(navigation->loader, &result);) {
		apply_result(navigation, &result);
		load_result_free(&result);
	}
	if (navigation_get_level(navigation)->scope.screen == SCREEN_FINDINGS)
		navigation_update_rows(navigation);
}
