/* The composition of the interactive screen from its header, table and footer. */
#ifndef TOP_SCREEN_H
#define TOP_SCREEN_H
#include "pp/top/navigation.h"

/* Return the number of table rows that fit on the screen; at least 1. */
size_t screen_get_row_capacity(const struct navigation *navigation);

/* Scroll the current level to its selection, and append the screen as styled text (display.h). */
void screen_append_text(struct navigation *navigation, struct buffer *out);

#endif
