/* The descriptions of the keys. */
#ifndef TOP_HELP_H
#define TOP_HELP_H
#include "pp/top/page.h"

/* Add the help screen to @page, wrapped at @width. */
void help_add_rows(size_t width, struct page *page);

/* Return one line with the most important keys of @screen, which fits in 80 columns. */
const char *help_get_key_summary(enum screen_kind screen);

#endif
