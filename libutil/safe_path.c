#include "libutil/safe_path.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "libutil/cleanup.h"

void safe_path_normalize(const char *path, struct buffer *out)
{
	bool is_absolute = *path == '/';
	if (is_absolute)
		buffer_add_u8(out, '/');
	/* A `..` component cannot remove the first @min_size bytes of @out. */
	size_t start = out->size, min_size = start;
	for (size_t length; *path && !out->failed; path += length + (path[length] == '/')) {
		length = strcspn(path, "/");
		bool is_parent = length == 2 && memcmp(path, "..", 2) == 0;
		if (is_parent && out->size > min_size) {
			while (out->size > min_size && out->data[--out->size] != '/')
				;
		} else if (length && !(length == 1 && *path == '.') &&
			   !(is_parent && is_absolute)) {
			if (out->size > start)
				buffer_add_u8(out, '/');
			buffer_add(out, path, length);
			min_size = is_parent ? out->size : min_size;
		}
	}
}

int safe_path_open_parent(int root_fd, const char *path, const char **name)
{
	autofree char *copy = strdup(path);
	autoclose int dir_fd = fcntl(root_fd, F_DUPFD_CLOEXEC, 0);
	if (!copy || dir_fd < 0)
		return -errno;
	for (char *rest = copy, *component; (component = strsep(&rest, "/"));) {
		if (strcmp(component, "..") == 0 ||
		    (!rest && (!*component || strcmp(component, ".") == 0)))
			return -EINVAL;
		if (!rest || !*component)
			continue;
		if (mkdirat(dir_fd, component, 0750) < 0 && errno != EEXIST)
			return -errno;
		int child_fd =
			openat(dir_fd, component, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		if (child_fd < 0)
			return -errno;
		close(dir_fd);
		dir_fd = child_fd;
	}
	*name = basename(path);
	return take_fd(&dir_fd);
}
