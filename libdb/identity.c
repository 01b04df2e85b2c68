#include "libdb/identity.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/random.h>

#include "libdb/settings_file.h"
#include "libdb/store_private.h"
#include "libutil/error.h"
#include "libutil/file.h"

static int acquire_push_lock(struct store *store, int fd, struct error *err)
{
	if (flock(fd, LOCK_EX | LOCK_NB) < 0)
		return error_set(err, EBUSY, "%s is being pushed by another process", store->path);
	return 0;
}

/* The file is created on first use. */
static int read_and_lock_format1_identity(struct store *store, uint64_t *identity,
					  struct error *err)
{
	int flags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
	autoclose int fd =
		openat(store->directory_fd, IDENTITY_FORMAT1_NAME, flags | O_RDWR | O_CREAT, 0640);
	int open_errno = errno;
	if (fd < 0 && (fd = openat(store->directory_fd, IDENTITY_FORMAT1_NAME, flags)) < 0)
		return error_sys(err, open_errno, "cannot create %s/" IDENTITY_FORMAT1_NAME,
				 store->path);
	int ret = acquire_push_lock(store, fd, err);
	if (ret < 0)
		return ret;

	uint64_t stored;
	ret = file_read_at(fd, &stored, sizeof(stored), 0);
	if (ret == -ENODATA)
		ret = getentropy(&stored, sizeof(stored)) < 0
			      ? -errno
			      : file_write_at(fd, &stored, sizeof(stored), 0);
	/*
	 * Sync even an existing file, because its creator may have been killed before syncing it.
	 */
	if (ret == 0 && (fsync(fd) < 0 || fsync(store->directory_fd) < 0) && errno != EINVAL)
		ret = -errno;
	if (ret < 0)
		return error_sys(err, -ret, "cannot read or write %s/" IDENTITY_FORMAT1_NAME,
				 store->path);
	*identity = le64toh(stored);
	return take_fd(&fd);
}

int identity_read_and_lock(struct store *store, uint64_t *identity, struct error *err)
{
	if (store->format1_database)
		return read_and_lock_format1_identity(store, identity, err);
	autoclose int fd = openat(store->directory_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return error_sys(err, errno, "cannot open %s", store->path);
	cleanup(array_free) struct segment_list segments = {};
	int ret = acquire_push_lock(store, fd, err);
	if (ret == 0)
		ret = store_list_segments(store, nullptr, INT64_MIN, INT64_MIN, &segments, err);
	if (ret < 0)
		return ret;
	const struct catalog_setting *setting =
		catalog_find_setting(&store->catalog, SETTING_IDENTITY);
	if (!setting)
		return error_set(
			err, EBADMSG,
			"%s has lost its identity (the store id), because both " SETTINGS_NAME
			" and " CATALOG_NAME " are damaged; run 'sysprofd --repair'",
			store->path);
	*identity = setting->value;
	return take_fd(&fd);
}
