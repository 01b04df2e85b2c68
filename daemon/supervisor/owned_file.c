#include "daemon/supervisor/owned_file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "libutil/buffer.h"
#include "libutil/file.h"
#include "libutil/procfs.h"

static int read_link(int dir_fd, const char *name, char target[static PATH_MAX])
{
	ssize_t length = readlinkat(dir_fd, name, target, PATH_MAX - 1);
	if (length < 0)
		return -errno;
	target[length] = 0;
	return 0;
}

/* Append the working directory of the process @proc_fd, relative to its root, to @path. */
static int add_working_directory(int proc_fd, struct buffer *path)
{
	char root[PATH_MAX] = "", directory[PATH_MAX] = "";
	int ret = read_link(proc_fd, "root", root);
	if (ret == 0)
		ret = read_link(proc_fd, "cwd", directory);
	if (ret < 0)
		return ret;
	size_t root_length = strcmp(root, "/") == 0 ? 0 : strlen(root);
	if (strncmp(directory, root, root_length) != 0 ||
	    (directory[root_length] && directory[root_length] != '/'))
		return -EXDEV;
	buffer_printf(path, "%s/", directory + root_length);
	return 0;
}

/* A set-user-ID program changes the effective user, so only the real one is evidence. */
static bool is_real_user(int proc_fd, uid_t uid)
{
	cleanup(buffer_free) struct buffer status = {};
	uint64_t real_uid;
	return file_read_path(proc_fd, "status", &status, PROCFS_SIZE_MAX) == 0 &&
	       procfs_parse_status_number(buffer_get_text(&status), "Uid", 0, &real_uid) &&
	       real_uid == uid;
}

/* All reads go through the returned descriptor, so they cannot span a reuse of @pid. */
static int open_proc_directory(uint32_t pid)
{
	char proc_path[32];
	snprintf(proc_path, sizeof(proc_path), "/proc/%u", pid);
	int proc_fd = open(proc_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return proc_fd < 0 ? -errno : proc_fd;
}

/* Return an O_PATH descriptor of @path as the process @proc_fd would resolve it, or -errno. */
static int resolve_path(int proc_fd, const char *path)
{
	autoclose int root_fd = openat(proc_fd, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (root_fd < 0)
		return -errno;
	cleanup(buffer_free) struct buffer absolute_path = {};
	int ret = *path == '/' ? 0 : add_working_directory(proc_fd, &absolute_path);
	if (ret < 0)
		return ret;
	buffer_printf(&absolute_path, "%s", path);

	struct open_how how = { .flags = O_PATH | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
	int fd = syscall(SYS_openat2, root_fd, buffer_get_text(&absolute_path), &how, sizeof(how));
	return fd < 0 ? -errno : fd;
}

int owned_file_open(uint32_t pid, const char *path)
{
	autoclose int proc_fd = open_proc_directory(pid);
	if (proc_fd < 0)
		return proc_fd;
	/* Opening a file can have side effects, so its owner is checked first. */
	autoclose int path_fd = resolve_path(proc_fd, path);
	if (path_fd < 0)
		return path_fd;
	struct stat st;
	if (fstat(path_fd, &st) < 0)
		return -errno;
	if (!S_ISREG(st.st_mode))
		return -EINVAL;
	if (!is_real_user(proc_fd, st.st_uid))
		return -EPERM;
	char fd_path[32];
	snprintf(fd_path, sizeof(fd_path), "/proc/self/fd/%d", path_fd);
	return file_open_regular(AT_FDCWD, fd_path, 0);
}

int owned_file_compare_executable(uint32_t pid, const char *path)
{
	autoclose int proc_fd = open_proc_directory(pid);
	if (proc_fd < 0)
		return proc_fd;
	autoclose int path_fd = resolve_path(proc_fd, path);
	if (path_fd < 0)
		return path_fd;
	struct stat file, executable;
	if (fstat(path_fd, &file) < 0 || fstatat(proc_fd, "exe", &executable, 0) < 0)
		return -errno;
	if (file.st_dev == executable.st_dev && file.st_ino == executable.st_ino)
		return 1;

	/* After an upgrade, the executable's former path leads to a new file. */
	char fd_path[32], file_path[PATH_MAX] = "", executable_path[PATH_MAX] = "";
	snprintf(fd_path, sizeof(fd_path), "/proc/self/fd/%d", path_fd);
	int ret = read_link(AT_FDCWD, fd_path, file_path);
	if (ret == 0)
		ret = read_link(proc_fd, "exe", executable_path);
	if (ret < 0)
		return ret;
	size_t length = strlen(file_path);
	return strncmp(executable_path, file_path, length) == 0 &&
	       strcmp(executable_path + length, " (deleted)") == 0;
}
