/*
 * Shrinks a capture. Readers scan tens of megabytes of symbols, relocations and data for a few
 * values, so the scanned pages that do not affect the result are replaced with zeros.
 */
#ifndef REDUCER_H
#define REDUCER_H
#include "tests/replay/capture_file.h"

/* Reduce @capture in place, and write it to stdout without the pages that are no longer read. */
void reducer_write_capture(struct capture *capture);

#endif
