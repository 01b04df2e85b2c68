/*
 * Enforcing a store's retention limits. Segments are rolled up after two days and deleted after
 * --retain; store_clock.h defines their ages. Under space pressure, symbols and machine code are
 * dropped first, then the time resolution is reduced, and only then are the oldest samples deleted.
 * Samples of a user-named session are never deleted. doc/retention.md specifies the policy.
 */
#ifndef RETENTION_H
#define RETENTION_H
#include "libdb/maintenance/retention_state.h"
#include "libdb/store_clock.h"

/* Return the limits saved in @store, with defaults for those that are unset. */
struct retention_limits retention_get_limits(struct store *store);

/*
 * Save the non-zero fields of @limits in @store, and fill in the other fields from the saved limits
 * or the defaults. Limits persist so that a recorder started without them does not apply the
 * defaults to another recorder's data. Returns 0 or -errno.
 */
int retention_merge_limits(struct store *store, struct retention_limits *limits, struct error *err);

/*
 * Save each field of @limits for which @store has no setting, as after its directory was recreated.
 * Returns 0 or -errno.
 */
int retention_restore_limits(struct store *store, const struct retention_limits *limits,
			     struct error *err);

void retention_free(struct retention *retention);

/*
 * Measure the store and perform one unit of the work that is due at @now. Returns 1 if more work
 * may remain, 0 if not, or -errno. The call is cheap when no work is due.
 */
int retention_run_step(struct store *store, struct retention *retention,
		       const struct clock_reading *now, struct error *err);

/*
 * Return the number of bytes that may still be written, given --max-size and the free disk space.
 * The result may be negative.
 */
int64_t retention_get_available_space(struct store *store, const struct retention *retention);

/*
 * Return the value for the field command_session of struct retention. @session is the session of a
 * recorded command, or NULL for any other recording. @is_rotation_pending is true until `current`
 * has been renamed to `previous`.
 */
static inline const char *retention_get_command_session(const char *session,
							bool is_rotation_pending)
{
	return session && is_rotation_pending ? "" : session;
}

#endif
