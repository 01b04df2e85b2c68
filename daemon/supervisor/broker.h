/*
 * The broker opens files for the recorder, which cannot open any file outside the store. It is a
 * thread of the supervisor and has the daemon's privileges. It never returns a directory
 * descriptor, and never parses data that a profiled program wrote.
 */
#ifndef BROKER_H
#define BROKER_H
#include <time.h>

struct recording;

/*
 * Start a thread that handles requests on @socket until the peer closes it. Takes ownership of
 * @socket. Sets *@cpu_clock to the thread's CPU-time clock. Returns 0 or -errno.
 */
int broker_start(int socket, const struct recording *recording, clockid_t *cpu_clock);

#endif
