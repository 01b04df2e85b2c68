/*
 * stalling_fs DIRECTORY: mount a FUSE mirror of the root directory at DIRECTORY. While
 * /tmp/stall-getattr, -open or -read exists, requests of that type block, and even SIGKILL cannot
 * interrupt the caller.
 */
#define FUSE_USE_VERSION 31
#include <errno.h>
#include <fuse3/fuse.h>
#include <unistd.h>

static void stall_while(const char *flag)
{
	while (access(flag, F_OK) == 0)
		usleep(200000);
}

static int mirror_getattr(const char *path, struct stat *st, struct fuse_file_info *)
{
	stall_while("/tmp/stall-getattr");
	return stat(path, st) < 0 ? -errno : 0;
}

static int mirror_open(const char *path, struct fuse_file_info *file)
{
	stall_while("/tmp/stall-open");
	int fd = open(path, O_RDONLY);
	file->fh = fd;
	return fd < 0 ? -errno : 0;
}

static int mirror_read([[maybe_unused]] const char *path, char *data, size_t size, off_t offset,
		       struct fuse_file_info *file)
{
	stall_while("/tmp/stall-read");
	ssize_t byte_count = pread(file->fh, data, size, offset);
	return byte_count < 0 ? -errno : byte_count;
}

int main(int argc, char **argv)
{
	static const struct fuse_operations operations = { .getattr = mirror_getattr,
							   .open = mirror_open,
							   .read = mirror_read };
	return fuse_main(argc, argv, &operations, NULL);
}
