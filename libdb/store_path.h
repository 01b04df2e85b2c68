/* Default store paths, used when the user specifies none. The caller frees each returned path. */
#ifndef STORE_PATH_H
#define STORE_PATH_H
#include <limits.h>

struct error;

/* The default store for profiled commands, relative to the working directory. */
#define STORE_LOCAL_DIR "sysprofd_data"

/*
 * Return $SYSPROFD_SESSION_DIR, which the caller does not free, or NULL if it is unset or empty. It
 * replaces each default below.
 */
const char *store_path_get_from_environment(void);

/* Return whether STORE_LOCAL_DIR is the default: a directory owned by the effective user. */
bool store_path_has_local_store(void);

/*
 * Return the store for the effective user's system-wide recordings, or NULL if the user has no home
 * directory.
 */
char *store_path_get_user_default(void);

/*
 * Like store_path_get_user_default(), but return root's store if only that one exists, so that a
 * user without recordings reads those of the system service.
 */
char *store_path_get_system_default(void);

/*
 * Return the default store for reports: STORE_LOCAL_DIR if usable, otherwise
 * store_path_get_system_default().
 */
char *store_path_get_report_default(void);

/* Create an empty private directory in $TMPDIR or /tmp, and set @path. Returns 0 or -errno. */
[[nodiscard]] int store_path_create_temporary(char path[static PATH_MAX], struct error *err);

/* Describe in @err why opening the store at @path failed with errno @code. Returns -@code. */
int store_path_describe_open_error(const char *path, int code, struct error *err);

#endif
