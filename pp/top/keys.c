#include "pp/top/keys.h"

#define NCURSES_NOMACROS
#include <curses.h>
#include <stdio.h>

#include "libutil/units.h"
#include "pp/top/screen.h"

#define CONTROL_KEY(letter) ((letter) & 0x1f)
#define ESCAPE_KEY 0x1b
#define DELETE_KEY 0x7f
#define LONG_MOVE_STEP_COUNT 10

/* Make the selection follow its row when the rows change. */
static void follow_selected_row(struct level *level)
{
	const struct page_row *row = level_get_selected_row(level);
	free(level->selected_key);
	level->selected_key = row && row->key ? strdup(row->key) : nullptr;
}

static void move_selection(struct level *level, long distance)
{
	long last_index = (long)level->rows.entries.count - 1;
	if (last_index < 0)
		return;
	long index = MIN(MAX((long)level->selected_index + distance, 0), last_index);
	long direction = distance < 0 ? -1 : 1, next = index;
	while (next >= 0 && next <= last_index &&
	       level->rows.entries.items[next]->kind == ROW_HEADING)
		next += direction;
	level->selected_index = next >= 0 && next <= last_index ? next : index;
	follow_selected_row(level);
}

static void select_first_row(struct navigation *navigation)
{
	struct level *level = navigation_get_level(navigation);
	free(take_ptr(&level->selected_key));
	level->selected_index = 0;
	navigation_update_rows(navigation);
}

static bool handle_selection_key(struct navigation *navigation, int key)
{
	struct level *level = navigation_get_level(navigation);
	long capacity = screen_get_row_capacity(navigation);
	switch (key) {
	case KEY_UP:
	case 'k':
		move_selection(level, -1);
		return true;
	case KEY_DOWN:
	case 'j':
		move_selection(level, 1);
		return true;
	case KEY_PPAGE:
		move_selection(level, -capacity);
		return true;
	case KEY_NPAGE:
		move_selection(level, capacity);
		return true;
	case KEY_HOME:
		select_first_row(navigation);
		return true;
	case KEY_END:
		move_selection(level, level->rows.entries.count);
		return true;
	default:
		return false;
	}
}

static void move_sort_column(struct navigation *navigation, int direction)
{
	struct level *level = navigation_get_level(navigation);
	const struct page *page = level->page;
	if (!page || !page->column_count)
		return;
	int column = level->order.column;
	do {
		column += direction;
		if (column == page->column_count)
			column = COLUMN_NAME;
		else if (column < COLUMN_NAME)
			column = page->column_count - 1;
	} while (column != COLUMN_NAME && page->columns[column].priority == PRIORITY_HIDDEN);
	level->order = (struct row_order){ .column = column };
	select_first_row(navigation);
}

static void begin_prompt(struct navigation *navigation, enum prompt prompt, const char *text)
{
	navigation->prompt = prompt;
	snprintf(navigation->input, sizeof(navigation->input), "%s", text);
}

static void set_filter(struct navigation *navigation, const char *filter)
{
	struct level *level = navigation_get_level(navigation);
	snprintf(level->filter, sizeof(level->filter), "%s", filter);
	select_first_row(navigation);
}

static bool handle_table_key(struct navigation *navigation, int key)
{
	struct level *level = navigation_get_level(navigation);
	if (!screen_shows_tasks(level->scope.screen) && !screen_shows_code(level->scope.screen))
		return false;
	switch (key) {
	case '<':
	case '>':
		move_sort_column(navigation, key == '<' ? -1 : 1);
		return true;
	case 'r':
		level->order.is_reversed = !level->order.is_reversed;
		select_first_row(navigation);
		return true;
	case '/':
		begin_prompt(navigation, PROMPT_SEARCH, level->filter);
		return true;
	default:
		return false;
	}
}

/* Return a cursor for the time on screen, unless the user has already asked for another time. */
static struct time_cursor get_paused_cursor(const struct navigation *navigation)
{
	struct time_cursor cursor = navigation->cursor;
	cursor.start = time_cursor_get_range(&cursor, &navigation->coverage).start;
	cursor.follows_end = !navigation->coverage.spans.count;
	return cursor;
}

static bool handle_time_key(struct navigation *navigation, int key)
{
	struct time_cursor cursor = navigation->cursor;
	switch (key) {
	case KEY_LEFT:
	case KEY_RIGHT:
		time_cursor_move(&cursor, &navigation->coverage, key == KEY_LEFT ? -1 : 1);
		break;
	case '[':
	case ']':
		time_cursor_move(&cursor, &navigation->coverage,
				 key == '[' ? -LONG_MOVE_STEP_COUNT : LONG_MOVE_STEP_COUNT);
		break;
	case '+':
	case '=':
	case '-':
		time_cursor_change_step(&cursor, key != '-');
		break;
	case ' ':
	case 'p':
		cursor.follows_end = true;
		if (navigation->cursor.follows_end)
			cursor = get_paused_cursor(navigation);
		break;
	case 'n':
		cursor.follows_end = true;
		break;
	case 'g':
		begin_prompt(navigation, PROMPT_TIME, "");
		return true;
	default:
		return false;
	}
	navigation_set_cursor(navigation, cursor);
	return true;
}

/* Make @scope, the target of a row of tasks, show the code behind the sort column. */
static void choose_measure(const struct navigation *navigation, struct scope *scope)
{
	const struct level *level = navigation_get_level(navigation);
	const struct page_column *column = &level->page->columns[MAX(level->order.column, 0)];
	if (column->measure != MEASURE_CPU)
		scope->measure = column->measure;
	else if (navigation->settings->scope.measure != MEASURE_CPU)
		scope->measure = navigation->settings->scope.measure;
	scope->has_state = column->measure == MEASURE_OFF_CPU && screen_shows_code(scope->screen);
	scope->state = column->state;
}

/* Return the first row from the selected one that leads to another screen, or NULL. */
static const struct page_row *find_target_row(const struct level *level)
{
	for (size_t i = level->selected_index; i < level->rows.entries.count; i++)
		if (level->rows.entries.items[i]->has_target)
			return level->rows.entries.items[i];
	return nullptr;
}

static void open_selected_row(struct navigation *navigation, bool shows_lines)
{
	struct level *level = navigation_get_level(navigation);
	const struct page_row *row = find_target_row(level);
	if (!row || (shows_lines && !row->target.function))
		return;
	struct scope scope = row->target;
	struct time_range range = row->target_range;
	if (shows_lines)
		scope.screen = SCREEN_LINES;
	if (screen_shows_tasks(level->scope.screen))
		choose_measure(navigation, &scope);
	follow_selected_row(level);
	navigation_push_level(navigation, &scope);
	if (range.end > range.start)
		navigation_set_cursor(
			navigation,
			(struct time_cursor){ .start = range.start,
					      .step_seconds = MIN(range.end - range.start,
								  LOAD_STEP_SECONDS_MAX) });
}

static void select_next_measure(struct navigation *navigation, bool is_backwards)
{
	static const enum profile_measure measures[] = { MEASURE_CPU, MEASURE_OFF_CPU,
							 MEASURE_WAKERS, MEASURE_MEMORY };
	struct scope *scope = &navigation_get_level(navigation)->scope;
	if (!screen_shows_code(scope->screen))
		return;
	size_t count = ARRAY_SIZE(measures), index = count - 1;
	while (index && measures[index] != scope->measure)
		index--;
	scope->measure = measures[(index + (is_backwards ? count - 1 : 1)) % count];
	navigation_reload_level(navigation);
}

static void go_back(struct navigation *navigation)
{
	if (*navigation_get_level(navigation)->filter)
		set_filter(navigation, "");
	else if (navigation->levels.count > 1)
		navigation_pop_levels(navigation, navigation->levels.count - 1);
}

static void toggle_screen(struct navigation *navigation, enum screen_kind screen)
{
	if (navigation_get_level(navigation)->scope.screen == screen)
		go_back(navigation);
	else
		navigation_push_level(navigation, &(struct scope){ .screen = screen });
}

static void handle_screen_key(struct navigation *navigation, int key)
{
	if (key == KEY_ENTER || key == 'l')
		open_selected_row(navigation, key == 'l');
	else if (key == ESCAPE_KEY || key == KEY_BACKSPACE)
		go_back(navigation);
	else if (key == '\t' || key == KEY_BTAB)
		select_next_measure(navigation, key == KEY_BTAB);
	else if (key == 'f')
		toggle_screen(navigation, SCREEN_FINDINGS);
	else if (key == '?' || key == 'h' || key == KEY_F(1))
		toggle_screen(navigation, SCREEN_HELP);
	else if (key == 'q')
		navigation->should_quit = true;
}

static void go_to_time(struct navigation *navigation, const char *text)
{
	struct time_cursor cursor = { .step_seconds = navigation->cursor.step_seconds };
	int64_t now = units_get_time_ns(CLOCK_REALTIME) / NSEC_PER_SEC;
	if (times_parse(text, now, &cursor.start, &navigation->input_error) < 0)
		return;
	cursor.follows_end = cursor.start >= now;
	navigation_set_cursor(navigation, cursor);
}

static void edit_input(char input[static INPUT_TEXT_SIZE], int key)
{
	size_t length = strlen(input);
	if (key == KEY_BACKSPACE) {
		/* Remove all bytes of a UTF-8 sequence. */
		while (length && (input[--length] & 0xc0) == 0x80)
			continue;
	} else if (key == CONTROL_KEY('U') || key == ESCAPE_KEY) {
		length = 0;
	} else if (key >= ' ' && key <= UINT8_MAX && length + 1 < INPUT_TEXT_SIZE) {
		input[length++] = key;
	}
	input[length] = 0;
}

static void handle_prompt_key(struct navigation *navigation, int key)
{
	enum prompt prompt = navigation->prompt;
	if (key == KEY_ENTER || key == ESCAPE_KEY)
		navigation->prompt = PROMPT_NONE;
	edit_input(navigation->input, key);
	if (prompt == PROMPT_SEARCH)
		set_filter(navigation, navigation->input);
	else if (key == KEY_ENTER && *navigation->input)
		go_to_time(navigation, navigation->input);
}

void keys_handle_key(struct navigation *navigation, int key)
{
	if (key == '\n' || key == '\r')
		key = KEY_ENTER;
	else if (key == DELETE_KEY || key == '\b')
		key = KEY_BACKSPACE;
	navigation->input_error = (struct error){};
	if (navigation->prompt != PROMPT_NONE)
		handle_prompt_key(navigation, key);
	else if (!handle_selection_key(navigation, key) && !handle_table_key(navigation, key) &&
		 !handle_time_key(navigation, key))
		handle_screen_key(navigation, key);
}
