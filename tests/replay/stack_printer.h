/*
 * Prints each row and diagnostic that the recorder passes to its writer, one per line, to stdout.
 * A row is a folded stack, outermost frame first, that starts with `[truncated]` if it is
 * incomplete. Its frames have these forms, in which IMAGE and FILE are base names:
 *
 *   IMAGE`SYMBOL or IMAGE+0xOFFSET   native code
 *   NAME (FILE:LINE) or NAME         managed code, followed by ` inlined` if it was
 *
 * LINE is the function's first line if the reader does not know the current line.
 */
#ifndef STACK_PRINTER_H
#define STACK_PRINTER_H
#include "libutil/cursor.h"

/* Name native frames with the CAPTURE_SYMBOL entry @payload, which must remain valid. */
void stack_printer_add_symbol(struct cursor payload);

#endif
