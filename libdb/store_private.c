#include "libdb/store_private.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>

#include "libutil/error.h"

#define LOCK_TIMEOUT_MS 10000
#define LOCK_POLL_MS 5

static int acquire_lock_file(struct store *store, struct error *err)
{
	if (store->lock_depth) {
		store->lock_depth++;
		return 0;
	}
	/* Mode 0600, because any process that can open the file can hold the lock. */
	autoclose int fd = openat(store->directory_fd, STORE_LOCK_NAME,
				  O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
	if (fd < 0)
		return store_describe_write_error(store, STORE_LOCK_NAME, errno, err);
	for (int waited_ms = 0; flock(fd, LOCK_EX | LOCK_NB) < 0; waited_ms += LOCK_POLL_MS) {
		if (errno != EWOULDBLOCK)
			return error_sys(err, errno, "cannot lock " STORE_LOCK_NAME);
		if (waited_ms >= LOCK_TIMEOUT_MS)
			return error_set(err, EBUSY,
					 "another sysprofd has held " STORE_LOCK_NAME " for %d s",
					 LOCK_TIMEOUT_MS / 1000);
		usleep(LOCK_POLL_MS * 1000);
	}
	store->lock_fd = take_fd(&fd);
	store->lock_depth = 1;
	return 0;
}

struct store_lock store_lock_acquire(struct store *store, struct error *err)
{
	return (struct store_lock){ .store = store, .result = acquire_lock_file(store, err) };
}

void store_lock_release(struct store_lock *lock)
{
	if (lock->result == 0 && --lock->store->lock_depth == 0)
		close_fd(&lock->store->lock_fd);
}

void store_add_message(struct store *store, const char *format, ...)
{
	char text[sizeof(((struct error *)nullptr)->message)];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	pool_intern_string(&store->messages, text);
}

int store_describe_write_error(const struct store *store, const char *name, int code,
			       struct error *err)
{
	if (code == ENOSPC)
		return error_set(err, code, "cannot write %s: the disk is full; free disk space",
				 name);
	if (code == ENOENT)
		return error_set(err, ESTALE, "cannot write %s: its directory was deleted", name);
	/* The recorder's root directory is the store. */
	return error_sys(err, code, "cannot write %s/%s", store->path[1] ? store->path : ".", name);
}
