/* The implementation of `sysprofd --reset`. */
#ifndef RESET_H
#define RESET_H
#include "daemon/supervisor/options.h"

/*
 * Delete the session that @options name, and log a summary of its contents. Without an explicit
 * store path this applies to the system-wide store, and the user must confirm on a terminal.
 * Returns 0 or -errno.
 */
int reset_session(const struct options *options, struct error *err);

#endif
