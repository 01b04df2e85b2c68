/*
 * Saves the samples of a recorder that hangs or crashes on input from a profiled program, such as a
 * file on an unresponsive server. The supervisor then starts a new recorder, which quarantines that
 * input.
 */
#ifndef WATCHDOG_H
#define WATCHDOG_H
#include "daemon/ipc/status.h"

#define WATCHDOG_EXIT_STATUS 70

/*
 * Start a thread that monitors the calling thread. If the calling thread faults, or blocks or runs
 * for several seconds within one work item (status_begin_work()), it is halted, @emergency_flush is
 * called with @context on the watchdog thread, and the process exits. Waiting for a CPU has a
 * longer timeout. Returns 0 or -errno.
 */
int watchdog_start(struct shared_status *status, void (*emergency_flush)(void *context),
		   void *context);

#endif
