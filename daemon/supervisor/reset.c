#include "daemon/supervisor/reset.h"

#include <stdio.h>

#include "daemon/supervisor/log.h"
#include "daemon/supervisor/store_access.h"
#include "libdb/control.h"
#include "libdb/maintenance/deletion_log.h"
#include "libdb/store_path.h"
#include "libutil/error.h"

static int summarize_session(struct store *store, const char *session,
			     struct deletion_summary *summary, struct error *err)
{
	cleanup(array_free) struct segment_list segments = {};
	int ret = store_list_segments(store, session, INT64_MIN, INT64_MAX, &segments, err);
	array_for_each(segment, &segments.entries)
		deletion_summary_add(summary, segment);
	return ret;
}

static int confirm_deletion(const char *path, const char *session, const char *summary_text,
			    struct error *err)
{
	if (!isatty(STDIN_FILENO) || !isatty(STDERR_FILENO))
		return error_set(
			err, EPERM,
			"there is no ./" STORE_LOCAL_DIR ", so nothing was deleted; to delete "
			"the session '%s' of the machine's store (%s), add --session-dir=%s",
			session, summary_text, path);
	fprintf(stderr,
		"sysprofd: there is no ./" STORE_LOCAL_DIR ". The session '%s' in %s has %s.\n"
		"Delete it? [y/N] ",
		session, path, summary_text);
	char response[16];
	if (fgets(response, sizeof(response), stdin) &&
	    (strcasecmp(response, "y\n") == 0 || strcasecmp(response, "yes\n") == 0))
		return 0;
	return error_set(err, ECANCELED,
			 "the deletion of session '%s' was not confirmed, so nothing was deleted",
			 session);
}

static int delete_session(const struct options *options, const char *path, struct error *err)
{
	cleanup(store_close_p) struct store *store = NULL;
	int ret = store_access_open(path, STORE_WRITE, &store, err);
	if (ret < 0)
		return ret;
	autoclose int lock_fd =
		control_lock_session(store_get_directory_fd(store), options->session, err);
	if (lock_fd < 0)
		return lock_fd;

	struct deletion_summary summary = {};
	ret = summarize_session(store, options->session, &summary, err);
	if (ret < 0)
		return ret;
	char summary_text[DELETION_SUMMARY_SIZE];
	deletion_summary_format(&summary, summary_text);
	if (summary.segment_count && !options->session_dir_is_explicit) {
		ret = confirm_deletion(path, options->session, summary_text, err);
		if (ret < 0)
			return ret;
	}
	ret = store_delete_session(store, options->session, err);
	if (ret < 0)
		return ret;

	char line[DELETION_LINE_SIZE];
	snprintf(line, sizeof(line), "deleted the session '%s', %s: --reset was given",
		 options->session, summary_text);
	deletion_log_append(store_get_directory_fd(store), line);
	log_notice("%s: %s", store_get_path(store), line);
	return 0;
}

int reset_session(const struct options *options, struct error *err)
{
	autofree char *path = options_get_store_dir(options, err);
	if (!path)
		return -err->code;
	int ret = delete_session(options, path, err);
	/* Scripts run --reset before every recording, so a missing store is not an error. */
	if (ret == -ENOENT && strcmp(options->session, STORE_CURRENT) == 0) {
		log_info("%s: the session '%s' has nothing to delete", path, options->session);
		return 0;
	}
	return ret;
}
