#include "daemon/supervisor/store_setup.h"

#include <stdio.h>

#include "daemon/supervisor/log.h"
#include "libdb/control.h"
#include "libdb/maintenance/retention_forecast.h"
#include "libsym/boot.h"
#include "libutil/error.h"
#include "libutil/units.h"

#define SUFFIX_MAX 1000

bool store_setup_should_rotate_sessions(const struct options *options)
{
	return options->mode == MODE_COMMAND && !options->append &&
	       strcmp(options->session, STORE_CURRENT) == 0;
}

/*
 * Return whether a daemon other than a command's is recording `current`; it may have no segment
 * yet. An unresponsive daemon is assumed not to record a command.
 */
static bool has_running_daemon(struct store *store)
{
	if (!control_is_locked(store_get_directory_fd(store), STORE_CURRENT))
		return false;
	cleanup(buffer_free) struct buffer status = {};
	control_execute_request(store_get_directory_fd(store), STORE_CURRENT, CONTROL_STATUS,
				&(struct control_wait_options){ .timeout_seconds = 2 }, &status,
				NULL);
	return !strstr(buffer_get_text(&status), "\"scope\":\"command\"");
}

/* Return 1 if `current` holds a machine, cgroup or pid recording, 0 if not, or -errno. */
static int check_for_continuous_recording(struct store *store, struct error *err)
{
	cleanup(array_free) struct segment_list segments = {};
	int ret = store_list_segments(store, STORE_CURRENT, INT64_MIN, INT64_MAX, &segments, err);
	if (ret < 0)
		return ret;
	array_for_each(segment, &segments.entries)
		if (segment->scope != SCOPE_COMMAND)
			return 1;
	return has_running_daemon(store);
}

/* Lock @session like control_lock_session(), but also return -EBUSY if it has segments. */
static int lock_empty_session(struct store *store, const char *session, struct error *err)
{
	autoclose int lock_fd = control_lock_session(store_get_directory_fd(store), session, err);
	if (lock_fd < 0)
		return lock_fd;
	cleanup(array_free) struct segment_list segments = {};
	int ret = store_list_segments(store, session, INT64_MIN, INT64_MAX, &segments, err);
	if (ret < 0)
		return ret;
	if (segments.entries.count) {
		control_unlink_lock(store_get_directory_fd(store), session);
		return error_set(err, EBUSY, "the session '%s' already exists", session);
	}
	return take_fd(&lock_fd);
}

static int lock_dated_session(struct recording *recording, struct store *store, struct error *err)
{
	time_t now = time(NULL);
	struct tm date;
	char session[STORE_SESSION_NAME_MAX + 1];
	size_t length = strftime(session, sizeof(session), STORE_TIMESTAMPED_SESSION_FORMAT,
				 localtime_r(&now, &date));
	int lock_fd = lock_empty_session(store, session, err);
	for (int suffix = 2; lock_fd == -EBUSY && suffix <= SUFFIX_MAX; suffix++) {
		snprintf(session + length, sizeof(session) - length, ".%d", suffix);
		lock_fd = lock_empty_session(store, session, err);
	}
	if (lock_fd < 0)
		return lock_fd;
	recording->lock_fd = lock_fd;
	recording->dated_options = *recording->options;
	recording->dated_options.session = pool_intern_string(&recording->strings, session);
	if (!recording->dated_options.session)
		return error_no_memory(err);
	recording->options = &recording->dated_options;
	log_notice("%s: the session 'current' holds a continuous recording and is unchanged; to "
		   "report on this recording, run sysreport session:%s",
		   recording->path, session);
	return 0;
}

/* Return whether @options describe an investigation of one target, and name no session. */
static bool is_on_demand_recording(const struct options *options)
{
	return options->mode == MODE_FOREGROUND && options_get_scope(options) != SCOPE_MACHINE &&
	       (options->duration_ms || options->events.count) &&
	       strcmp(options->session, STORE_CURRENT) == 0;
}

int store_setup_lock_session(struct recording *recording, struct store *store, struct error *err)
{
	if (store_setup_should_rotate_sessions(recording->options)) {
		int ret = check_for_continuous_recording(store, err);
		if (ret != 0)
			return ret < 0 ? ret : lock_dated_session(recording, store, err);
	}
	if (is_on_demand_recording(recording->options) && has_running_daemon(store))
		return lock_dated_session(recording, store, err);
	recording->lock_fd = control_lock_session(store_get_directory_fd(store),
						  recording->options->session, err);
	return MIN(recording->lock_fd, 0);
}

static void log_retention_notice(void *context, const char *text)
{
	const struct recording *recording = context;
	log_notice("%s: %s", recording->path, text);
}

int store_setup_apply_limits(struct recording *recording, struct store *store, struct error *err)
{
	const struct options *options = recording->options;
	struct retention_limits old_limits = retention_get_limits(store);
	recording->limits = options->limits;
	int ret = retention_merge_limits(store, &recording->limits, err);
	if (ret < 0)
		return ret;
	struct retention retention = {
		.limits = recording->limits,
		.command_session = retention_get_command_session(
			options->mode == MODE_COMMAND ? options->session : NULL,
			store_setup_should_rotate_sessions(options)),
		.locked_session = options->session,
		.log = log_retention_notice,
		.log_context = recording,
	};
	struct clock_reading now = store_clock_read(boot_get_id());
	return retention_log_limit_changes(store, &retention, &old_limits, &now, err);
}
