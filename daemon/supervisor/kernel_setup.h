/* Identifies the running kernel and saves its symbols, with the daemon's privileges. */
#ifndef KERNEL_SETUP_H
#define KERNEL_SETUP_H
#include "daemon/ipc/kernel_info.h"

struct options;

/*
 * Identify the running kernel. With @needs_symbols, open its symbol index in @symbols_dir, saving
 * it first if it is missing. Requires the daemon's privileges. Returns 0; 1 with @err set if the
 * kernel hides its addresses; or -errno.
 */
int kernel_setup_init(struct kernel_info *kernel, const struct options *options, bool needs_symbols,
		      int symbols_dir, struct error *err);
void kernel_setup_free(struct kernel_info *kernel);

/*
 * Save the symbol index of the current boot in @symbols_dir. Requires the daemon's privileges.
 * Returns 0 or -errno.
 */
int kernel_setup_save_symbols(const struct kernel_info *kernel, int symbols_dir, struct error *err);

#endif
