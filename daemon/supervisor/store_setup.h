/* Selection of a recording's session and retention limits, before sampling starts. */
#ifndef STORE_SETUP_H
#define STORE_SETUP_H
#include "daemon/supervisor/recording_state.h"

/*
 * Lock the session that @recording writes to. Recording a command renames `current`, so if
 * `current` holds any other kind of recording, the command uses a dated session instead, and
 * @recording->options is updated to name it. Returns 0 or -errno.
 */
int store_setup_lock_session(struct recording *recording, struct store *store, struct error *err);

/*
 * Set @recording->limits, save the explicitly specified limits in @store, and log which data a
 * lowered limit will delete. Returns 0 or -errno.
 */
int store_setup_apply_limits(struct recording *recording, struct store *store, struct error *err);

/* Return whether the recording renames `current` to `previous` before its first commit. */
bool store_setup_should_rotate_sessions(const struct options *options);

#endif
