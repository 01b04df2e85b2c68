/* The commands of the keys. */
#ifndef TOP_KEYS_H
#define TOP_KEYS_H
#include "pp/top/navigation.h"

/* Apply @key, which is a byte of input or a KEY_* code of curses. This never waits for a load. */
void keys_handle_key(struct navigation *navigation, int key);

#endif
