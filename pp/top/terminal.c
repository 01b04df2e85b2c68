#include "pp/top/terminal.h"

#define NCURSES_NOMACROS
#include <curses.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "libutil/array.h"
#include "libutil/error.h"
#include "pp/top/display.h"

/* The time for the rest of an escape sequence. The default makes the Esc key take a second. */
#define ESCAPE_DELAY_MS 50
#define REDRAW_KEY '\f'
#define DEFAULT_COLOR (-1)

static const struct style {
	attr_t monochrome_attributes, color_attributes;
	short foreground, background;
	bool fills_line;
} styles[STYLE_END] = {
	[STYLE_NORMAL] = { A_NORMAL, A_NORMAL, DEFAULT_COLOR, DEFAULT_COLOR, false },
	[STYLE_BOLD] = { A_BOLD, A_BOLD, DEFAULT_COLOR, DEFAULT_COLOR, false },
	[STYLE_DIM] = { A_DIM, A_DIM, DEFAULT_COLOR, DEFAULT_COLOR, false },
	[STYLE_TITLE] = { A_BOLD | A_UNDERLINE, A_NORMAL, COLOR_BLACK, COLOR_CYAN, true },
	[STYLE_SELECTED] = { A_REVERSE, A_REVERSE, DEFAULT_COLOR, DEFAULT_COLOR, true },
	[STYLE_CHART] = { A_NORMAL, A_NORMAL, COLOR_GREEN, DEFAULT_COLOR, false },
	[STYLE_ALERT] = { A_BOLD, A_BOLD, COLOR_RED, DEFAULT_COLOR, false },
};

/* Like the state of curses itself, these belong to the process. */
static SCREEN *curses_screen;
static bool uses_color;

int terminal_open(bool has_color, struct error *err)
{
	curses_screen = newterm(nullptr, stdout, stdin);
	const char *cursor_addressing = curses_screen ? tigetstr("cup") : nullptr;
	if (!cursor_addressing) {
		terminal_close();
		return error_set(err, ENOTTY,
				 "the terminal type TERM=%.80s is unknown or cannot position the "
				 "cursor; set TERM, or use --batch",
				 getenv("TERM") ?: "");
	}
	cbreak();
	noecho();
	keypad(stdscr, true);
	nodelay(stdscr, true);
	set_escdelay(ESCAPE_DELAY_MS);
	/* Otherwise the screen would not be updated while a key repeats. */
	typeahead(-1);
	curs_set(0);
	uses_color = has_color && has_colors() && start_color() == OK && use_default_colors() == OK;
	for (short style = STYLE_NORMAL; uses_color && style < STYLE_END; style++)
		init_pair(style, styles[style].foreground, styles[style].background);
	return 0;
}

void terminal_close(void)
{
	if (!curses_screen)
		return;
	endwin();
	delscreen(curses_screen);
	curses_screen = nullptr;
}

void terminal_update_size(size_t *width, size_t *height)
{
	struct winsize size;
	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col) {
		resize_term(size.ws_row, size.ws_col);
		clearok(curscr, true);
	}
	*width = MAX(COLS, 1);
	*height = MAX(LINES, 1);
}

int terminal_read_key(void)
{
	int key = getch();
	if (key == REDRAW_KEY)
		clearok(curscr, true);
	return key == ERR ? -1 : key;
}

static void set_style(enum text_style style)
{
	attr_set(uses_color ? styles[style].color_attributes : styles[style].monochrome_attributes,
		 uses_color ? style : 0, nullptr);
}

/* Draw the line at @text in row @y, and return the start of the next line. */
static const char *draw_line(const char *text, int y)
{
	/* Text that wrapped from the previous line is erased too. */
	move(y, 0);
	clrtoeol();
	enum text_style style = STYLE_NORMAL;
	while (*text && *text != '\n') {
		if ((uint8_t)*text < STYLE_END)
			style = (uint8_t)*text++;
		set_style(style);
		int length = 0;
		while ((uint8_t)text[length] >= ' ')
			length++;
		addnstr(text, length);
		text += length;
	}
	set_style(style);
	for (int x = getcurx(stdscr); styles[style].fills_line && getcury(stdscr) == y && x < COLS;
	     x++)
		addch(' ');
	return text + (*text == '\n');
}

void terminal_draw_text(const char *text)
{
	for (int y = 0; y < LINES; y++)
		text = draw_line(text, y);
	refresh();
}
