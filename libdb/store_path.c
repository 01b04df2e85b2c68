#include "libdb/store_path.h"

#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "libutil/cleanup.h"
#include "libutil/error.h"

#define SYSTEM_STORE_DIR "/var/lib/sysprofd"

const char *store_path_get_from_environment(void)
{
	const char *path = secure_getenv("SYSPROFD_SESSION_DIR");
	return path && *path ? path : NULL;
}

bool store_path_has_local_store(void)
{
	if (store_path_get_from_environment())
		return false;
	/*
	 * Another user's directory, for example in /tmp, must not be mistaken for the caller's
	 * store.
	 */
	struct stat st;
	return lstat(STORE_LOCAL_DIR, &st) == 0 && st.st_uid == geteuid() &&
	       stat(STORE_LOCAL_DIR, &st) == 0 && st.st_uid == geteuid() && S_ISDIR(st.st_mode);
}

char *store_path_get_user_default(void)
{
	if (store_path_get_from_environment())
		return strdup(store_path_get_from_environment());
	if (geteuid() == 0)
		return strdup(SYSTEM_STORE_DIR);
	const char *base = getenv("XDG_STATE_HOME"), *subdirectory = "";
	if (!base || *base != '/') {
		base = getenv("HOME");
		if (!base) {
			const struct passwd *user = getpwuid(geteuid());
			base = user ? user->pw_dir : NULL;
		}
		subdirectory = "/.local/state";
	}
	char *path;
	return base && asprintf(&path, "%s%s/sysprofd", base, subdirectory) >= 0 ? path : NULL;
}

char *store_path_get_system_default(void)
{
	autofree char *user_path = store_path_get_user_default();
	bool has_user_store =
		store_path_get_from_environment() || (user_path && access(user_path, F_OK) == 0);
	return !has_user_store && access(SYSTEM_STORE_DIR, F_OK) == 0 ? strdup(SYSTEM_STORE_DIR)
								      : take_ptr(&user_path);
}

char *store_path_get_report_default(void)
{
	return store_path_has_local_store() ? strdup(STORE_LOCAL_DIR)
					    : store_path_get_system_default();
}

int store_path_describe_open_error(const char *path, int code, struct error *err)
{
	return error_set(err, code, "cannot open %s: %s%s", path, strerror(code),
			 code == EACCES
				 ? "; only the store's owner and group have access, so use sudo"
				 : "");
}

int store_path_create_temporary(char path[static PATH_MAX], struct error *err)
{
	const char *parent = secure_getenv("TMPDIR");
	parent = parent && *parent == '/' ? parent : "/tmp";
	snprintf(path, PATH_MAX, "%s/sysprofd-XXXXXX", parent);
	return mkdtemp(path)
		       ? 0
		       : error_sys(err, errno, "cannot create a temporary store in %s", parent);
}
