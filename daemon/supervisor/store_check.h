/* The modes --check and --repair. */
#ifndef STORE_CHECK_H
#define STORE_CHECK_H
#include "daemon/supervisor/options.h"

/*
 * Verify the store, after repairing it in the second function, and print the problems found. Both
 * return an exit status or -errno.
 */
int store_check_run(const struct options *options, struct error *err);
int store_check_run_repair(const struct options *options, struct error *err);

#endif
