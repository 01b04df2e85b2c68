/* Path operations confined to a directory, for untrusted paths from profiled programs. */
#ifndef SAFE_PATH_H
#define SAFE_PATH_H
#include "libutil/buffer.h"

/*
 * Append @path to @out in normalized form: remove `.` components and repeated slashes, resolve each
 * `..` against the preceding component, and drop a `..` at the root directory.
 */
void safe_path_normalize(const char *path, struct buffer *out);

/*
 * Open the parent directory of @path, relative to the directory @root_fd, and set *@name to the
 * last component of @path. Missing directories are created with mode 0750. Symbolic links are not
 * followed, and a `..` component fails with -EINVAL. Returns a descriptor that the caller closes,
 * or -errno.
 */
int safe_path_open_parent(int root_fd, const char *path, const char **name);

#endif
