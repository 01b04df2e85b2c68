/* The terminal, through ncurses. */
#ifndef TOP_TERMINAL_H
#define TOP_TERMINAL_H
#include <stddef.h>

struct error;

/* Switch stdout to full-screen mode, and stdin to single keys. Returns 0 or -errno. */
[[nodiscard]] int terminal_open(bool has_color, struct error *err);
/* Restore the terminal. */
void terminal_close(void);

/* Adopt the terminal's current size, and return it. Both values are at least 1. */
void terminal_update_size(size_t *width, size_t *height);

/* Return the next key as keys_handle_key() takes it, or -1 if none is waiting. */
int terminal_read_key(void);

/* Replace the screen by the styled @text; see display.h. */
void terminal_draw_text(const char *text);

#endif
