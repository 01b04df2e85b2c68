/*
 * The supervisor is the process that keeps the daemon's privileges. It starts the recorder,
 * restarts it after a failure, serves the control socket, and runs the symbol indexer.
 */
#ifndef SUPERVISOR_H
#define SUPERVISOR_H
#include "daemon/ipc/recorder_setup.h"
#include "daemon/supervisor/recording.h"

/*
 * Record until a signal or stop request arrives, the duration expires or the target exits. Returns
 * 0 or -errno after all samples are stored. Each forked recorder process calls @recorder_main.
 * @on_sampling, which may be NULL, is called once every CPU is being sampled.
 */
int supervisor_run(struct recording *recording,
		   int (*recorder_main)(const struct recorder_setup *setup),
		   void (*on_sampling)(void), struct error *err);

#endif
