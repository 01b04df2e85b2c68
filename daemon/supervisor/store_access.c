#include "daemon/supervisor/store_access.h"

#include <sys/stat.h>

#include "daemon/supervisor/log.h"
#include "libutil/error.h"

static int switch_to_store_owner(const char *path, struct error *err)
{
	struct stat status;
	if (geteuid() != 0 || stat(path, &status) < 0)
		return 0;
	if (getegid() == 0 && status.st_gid != 0 && setegid(status.st_gid) < 0)
		log_warning("new files in %s will not belong to its group: %m", path);
	if (status.st_uid != 0 && seteuid(status.st_uid) < 0)
		return error_sys(err, errno, "cannot set the effective uid to the owner of %s",
				 path);
	return 0;
}

int store_access_open(const char *path, enum store_mode mode, struct store **store,
		      struct error *err)
{
	int ret = switch_to_store_owner(path, err);
	if (ret == 0)
		ret = store_open(path, mode, store, err);
	if (ret == 0)
		store_access_log_messages(*store);
	return ret;
}

void store_access_log_messages(struct store *store)
{
	for (const char *text; (text = store_get_next_message(store));)
		log_notice("%s: %s", store_get_path(store), text);
}
