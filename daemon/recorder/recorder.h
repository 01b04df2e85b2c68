/*
 * The recorder: the process that drains the ring buffers, unwinds samples and writes the store. It
 * parses data that any user can write, so it runs without capabilities, under seccomp, and with
 * file access restricted to the store.
 */
#ifndef RECORDER_H
#define RECORDER_H
#include "daemon/ipc/recorder_setup.h"

/*
 * Run the recorder in a newly forked child of the supervisor. Closes all inherited descriptors that
 * @setup does not name. Returns an exit status.
 */
int recorder_main(const struct recorder_setup *setup);

#endif
