#include "daemon/supervisor/store_recovery.h"

#include <fcntl.h>

#include "daemon/supervisor/kernel_setup.h"
#include "daemon/supervisor/log.h"
#include "libdb/control.h"
#include "libutil/error.h"
#include "libutil/file.h"

static bool has_all_directories(const struct recording *recording)
{
	return file_is_at_path(recording->store_dir, AT_FDCWD, recording->path) &&
	       file_is_at_path(recording->samples_dir, recording->store_dir, "samples") &&
	       file_is_at_path(recording->symbols_dir, recording->store_dir, "symbols");
}

static int restore_control_socket(struct recording *recording, int *listen_fd, struct error *err)
{
	const char *session = recording->options->session;
	if (!control_lock_is_linked(recording->store_dir, session, recording->lock_fd)) {
		int lock_fd = control_lock_session(recording->store_dir, session, err);
		if (lock_fd < 0)
			return lock_fd;
		close_fd(&recording->lock_fd);
		recording->lock_fd = lock_fd;
	} else if (control_socket_exists(recording->path, session)) {
		return 0;
	}
	int socket_fd = control_create_listener(recording->store_dir, session, err);
	if (socket_fd < 0)
		return socket_fd;
	close_fd(listen_fd);
	*listen_fd = socket_fd;
	log_warning("%s: the control socket or its lock was deleted, and has been recreated",
		    recording->path);
	return 0;
}

/* A failure only leaves kernel functions unsymbolized, and the next call retries. */
static void restore_kernel_symbols(const struct recording *recording)
{
	const struct kernel_info *kernel = &recording->kernel;
	struct error err;
	if (kernel->index && !symbol_index_is_untrimmed(recording->symbols_dir, kernel->key) &&
	    retention_get_available_disk_space(recording->symbols_dir) > 0 &&
	    kernel_setup_save_symbols(kernel, recording->symbols_dir, &err) < 0)
		log_warning("%s: %s", recording->path, err.message);
}

int store_recovery_run(struct recording *recording, int *listen_fd, bool *is_reopened,
		       struct error *err)
{
	if (!has_all_directories(recording)) {
		int ret = recording_reopen_store(recording, err);
		if (ret < 0)
			return ret;
		*is_reopened = true;
	}
	/*
	 * Restore the socket first, so that clients can connect while the symbols are being saved.
	 */
	int ret = restore_control_socket(recording, listen_fd, err);
	if (ret == 0)
		restore_kernel_symbols(recording);
	return ret;
}
