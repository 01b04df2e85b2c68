/* Recreating the parts of the store that were deleted or moved away while the daemon runs. */
#ifndef STORE_RECOVERY_H
#define STORE_RECOVERY_H
#include "daemon/supervisor/recording.h"

/*
 * Recreate any missing part of the store: its directory, subdirectories, limits, lock, control
 * socket and kernel symbols. If nothing is missing, this costs a few stat() calls. The descriptors
 * in @recording keep their numbers, and *@listen_fd may be replaced.
 *
 * Sets *@is_reopened, even on failure, if the store's directory, samples/ or symbols/ was
 * recreated, which makes the recorder's descriptors stale. Returns 0 or -errno; -EBUSY if another
 * daemon now records the session.
 */
int store_recovery_run(struct recording *recording, int *listen_fd, bool *is_reopened,
		       struct error *err);

#endif
