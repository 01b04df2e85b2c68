/* Runs sysprofd-symbols. Thread-safe. */
#ifndef SYMBOLS_SPAWN_H
#define SYMBOLS_SPAWN_H
#include "libpp/symbols/protocol.h"

struct buffer;
struct error;

/*
 * Run `sysprofd-symbols @subcommand @argument` with @input on stdin, and wait for it to exit. The
 * worker enforces its own timeout. @binary_fd and @extra_fd may be -1. Returns a memfd with the
 * output, positioned at offset 0, or -errno: -EBADMSG for invalid input, and -ECANCELED if the
 * worker timed out or was killed.
 */
int spawn_worker(const char *subcommand, const char *argument, const struct buffer *input,
		 int binary_fd, int extra_fd, struct error *err);

#endif
