#include "libutil/file.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "libutil/buffer.h"

#define NFTW_FDS_MAX 16

int file_read_at(int fd, void *data, size_t size, uint64_t offset)
{
	for (size_t transferred = 0; transferred < size;) {
		ssize_t read_size = TEMP_FAILURE_RETRY(pread(
			fd, (char *)data + transferred, size - transferred, offset + transferred));
		if (read_size <= 0)
			return read_size < 0 ? -errno : -ENODATA;
		transferred += read_size;
	}
	return 0;
}

int file_write_at(int fd, const void *data, size_t size, uint64_t offset)
{
	return lseek(fd, offset, SEEK_SET) < 0 ? -errno : file_write(fd, data, size);
}

int file_write(int fd, const void *data, size_t size)
{
	for (size_t transferred = 0; transferred < size;) {
		ssize_t written_size = TEMP_FAILURE_RETRY(
			write(fd, (const char *)data + transferred, size - transferred));
		if (written_size < 0)
			return -errno;
		transferred += written_size;
	}
	return 0;
}

int file_read_to_end(int fd, struct buffer *buffer, size_t limit)
{
	for (size_t start = buffer->size; buffer->size - start <= limit;) {
		uint8_t *output = buffer_reserve(buffer, 4096);
		if (!output)
			return -ENOMEM;
		ssize_t read_size =
			TEMP_FAILURE_RETRY(read(fd, output, buffer->capacity - buffer->size - 1));
		if (read_size <= 0)
			return read_size < 0 ? -errno : 0;
		buffer->size += read_size;
	}
	return -EFBIG;
}

int file_read_path(int dir, const char *path, struct buffer *buffer, size_t limit)
{
	autoclose int fd = openat(dir, path, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? -errno : file_read_to_end(fd, buffer, limit);
}

static int replace_file(int dir, const char *name, const void *data, size_t size, bool should_sync)
{
	char temp_name[PATH_MAX];
	snprintf(temp_name, sizeof(temp_name), "%s.%d.tmp", name, gettid());
	unlinkat(dir, temp_name, 0);
	autoclose int fd = openat(dir, temp_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0640);
	if (fd < 0)
		return -errno;
	int ret = file_write(fd, data, size);
	if (ret == 0 &&
	    ((should_sync && fdatasync(fd) < 0) || renameat(dir, temp_name, dir, name) < 0))
		ret = -errno;
	if (ret < 0)
		unlinkat(dir, temp_name, 0);
	return ret;
}

int file_replace(int dir, const char *name, const void *data, size_t size)
{
	return replace_file(dir, name, data, size, true);
}

int file_replace_unsynced(int dir, const char *name, const void *data, size_t size)
{
	return replace_file(dir, name, data, size, false);
}

int file_open_regular(int root, const char *path, uint64_t resolve)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = resolve };
	if (root != AT_FDCWD)
		how.resolve |= RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS;
	autoclose int path_fd = syscall(SYS_openat2, root, path, &how, sizeof(how));
	struct stat st;
	if (path_fd < 0 || fstat(path_fd, &st) < 0)
		return -errno;
	if (!S_ISREG(st.st_mode))
		return -EINVAL;

	/* O_NONBLOCK prevents a lease on the file from blocking the open. */
	char fd_path[64];
	snprintf(fd_path, sizeof(fd_path), "/proc/self/fd/%d", path_fd);
	int fd = open(fd_path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	return fd < 0 ? -errno : fd;
}

bool file_is_at_path(int fd, int dir, const char *path)
{
	struct stat fd_stat, path_stat;
	if (fstatat(dir, path, &path_stat, 0) < 0)
		return errno != ENOENT && errno != ENOTDIR;
	return fstat(fd, &fd_stat) == 0 && fd_stat.st_dev == path_stat.st_dev &&
	       fd_stat.st_ino == path_stat.st_ino;
}

int file_create_memfd(const char *name, const void *data, size_t size)
{
	autoclose int fd = memfd_create(name, MFD_CLOEXEC);
	int ret = fd < 0 ? -errno : file_write(fd, data, size);
	if (ret < 0)
		return ret;
	return lseek(fd, 0, SEEK_SET) < 0 ? -errno : take_fd(&fd);
}

void file_replace_with_null(int fd)
{
	int null_fd = open("/dev/null", O_RDWR);
	if (null_fd >= 0 && null_fd != fd) {
		dup2(null_fd, fd);
		close(null_fd);
	}
}

int file_make_directories(const char *path, mode_t mode)
{
	if (mkdir(path, mode) == 0 || errno == EEXIST)
		return 0;
	if (errno != ENOENT || !*path)
		return -errno;
	autofree char *copy = strdup(path);
	int ret = copy ? file_make_directories(dirname(copy), 0755) : -ENOMEM;
	if (ret < 0)
		return ret;
	return mkdir(path, mode) == 0 || errno == EEXIST ? 0 : -errno;
}

DIR *file_open_directory(int dir, const char *name)
{
	int fd = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);
	if (!stream)
		close_fd(&fd);
	return stream;
}

int file_remove_directory(int dir, const char *name)
{
	cleanup(closedir_p) DIR *stream = file_open_directory(dir, name);
	if (!stream)
		return errno == ENOENT ? 0 : -errno;
	for (struct dirent *entry; (entry = readdir(stream));)
		unlinkat(dirfd(stream), entry->d_name, 0);
	return unlinkat(dir, name, AT_REMOVEDIR) < 0 ? -errno : 0;
}

static int remove_entry(const char *path, const struct stat *, [[maybe_unused]] int type,
			struct FTW *walk)
{
	if (walk->level)
		remove(path);
	return 0;
}

void file_remove_tree_contents(const char *path)
{
	nftw(path, remove_entry, NFTW_FDS_MAX, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

uint64_t file_get_tree_size(int dir, const char *name)
{
	cleanup(closedir_p) DIR *stream = file_open_directory(dir, name);
	uint64_t size = 0;
	for (struct dirent *entry; stream && (entry = readdir(stream));) {
		struct stat st;
		if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0 ||
		    fstatat(dirfd(stream), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		size += MAX(st.st_size, st.st_blocks * 512);
		if (S_ISDIR(st.st_mode))
			size += file_get_tree_size(dirfd(stream), entry->d_name);
	}
	return size;
}

/* Return an allocated path whose dirname is the directory of this build's programs, or NULL. */
static char *find_own_program_path(void)
{
	Dl_info info;
	struct link_map *object;
	if (!dladdr1(find_own_program_path, &info, (void **)&object, RTLD_DL_LINKMAP) ||
	    !*object->l_name)
		return realpath("/proc/self/exe", NULL);
	/* libtool keeps an uninstalled library in the subdirectory .libs. */
	char origin[PATH_MAX];
	autofree char *path =
		dlinfo(object, RTLD_DI_ORIGIN, origin) ? NULL : realpath(origin, NULL);
	return path && strcmp(strrchr(path, '/'), "/.libs") == 0 ? take_ptr(&path) : NULL;
}

bool file_find_next_in_path(const char **search_path, const char *name, int mode,
			    char path[PATH_MAX])
{
	while (*search_path) {
		const char *directory = *search_path;
		int length = strcspn(directory, ":");
		*search_path = directory[length] ? directory + length + 1 : NULL;
		snprintf(path, PATH_MAX, "%.*s%s/%s", length, directory, length ? "" : ".", name);
		if (access(path, mode) == 0)
			return true;
	}
	return false;
}

char *file_find_program(const char *name, const char *installed_dir)
{
	autofree char *own_path = find_own_program_path();
	char *path;
	if (own_path && asprintf(&path, "%s/%s", dirname(own_path), name) >= 0) {
		if (access(path, X_OK) == 0)
			return path;
		free(path);
	}
	return asprintf(&path, "%s/%s", installed_dir, name) < 0 ? NULL : path;
}
