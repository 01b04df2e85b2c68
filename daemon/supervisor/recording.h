/* Opens and validates the resources of a recording, with the daemon's privileges. */
#ifndef RECORDING_H
#define RECORDING_H
#include <sys/utsname.h>

#include "daemon/supervisor/recording_state.h"

/*
 * Open the target, perf events and store that @options specify. Returns 0 or -errno. Call
 * recording_close() even after a failure.
 */
int recording_open(struct recording *recording, const struct options *options, struct error *err);
void recording_close(struct recording *recording);

/*
 * Recreate the missing parts of the store at @recording->path with the recording's limits, and
 * redirect the directory descriptors to it. The descriptors keep their numbers, and are unchanged
 * on failure. Returns 0 or -errno.
 */
int recording_reopen_store(struct recording *recording, struct error *err);

#endif
