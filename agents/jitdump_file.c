/* SPDX-License-Identifier: MIT */
/*
 * The path of a jitdump file is /tmp/sysprofd-jit-UID/PID.XXXXXX/jit-PID.dump. The format fixes the
 * file name, but two agents in one process, or two pid namespaces, can share a pid, so each file
 * has its own directory. The writer holds a lock on the file, which lets a later agent detect stale
 * files.
 */
#include "agents/jitdump_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* A recorder may receive the events of a short-lived process only after that process exits. */
#define GRACE_PERIOD_SECONDS 10
#define CLEANUP_ENTRIES_MAX 1024
#define NAME_SIZE 64

static bool is_expired(int directory_fd)
{
	struct stat st;
	return fstat(directory_fd, &st) == 0 && time(NULL) - st.st_mtime > GRACE_PERIOD_SECONDS;
}

static void format_file_name(char name[static NAME_SIZE], long pid)
{
	snprintf(name, NAME_SIZE, "jit-%ld.dump", pid);
}

/*
 * Open the per-user jitdump directory and store its name in @path. Returns NULL on failure, or if
 * the directory is not private to the effective user.
 */
static DIR *open_user_directory(char path[static NAME_SIZE])
{
	snprintf(path, NAME_SIZE, "/tmp/sysprofd-jit-%u", geteuid());
	mkdir(path, 0700);
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return NULL;
	struct stat st;
	bool is_private = fstat(fd, &st) == 0 && st.st_uid == geteuid() && !(st.st_mode & 077);
	DIR *directory = is_private ? fdopendir(fd) : NULL;
	if (!directory)
		close(fd);
	return directory;
}

static void remove_file_if_stale(int parent_fd, const char *entry)
{
	char name[NAME_SIZE], *end;
	long pid = strtol(entry, &end, 10);
	if (pid <= 0 || *end != '.')
		return;
	int directory_fd =
		openat(parent_fd, entry, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (directory_fd < 0)
		return;
	if (is_expired(directory_fd)) {
		format_file_name(name, pid);
		int fd = openat(directory_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
		if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
			unlinkat(directory_fd, name, 0);
		if (fd >= 0)
			close(fd);
		unlinkat(parent_fd, entry, AT_REMOVEDIR);
	}
	close(directory_fd);
}

/* Clean up the per-user directory and store its name in @path. Returns false if it is unusable. */
static bool remove_stale_files(char path[static NAME_SIZE])
{
	DIR *directory = open_user_directory(path);
	if (!directory)
		return false;
	struct dirent *entry;
	for (int i = 0; i < CLEANUP_ENTRIES_MAX && (entry = readdir(directory)); i++)
		remove_file_if_stale(dirfd(directory), entry->d_name);
	closedir(directory);
	return true;
}

static void remove_file(const struct jitdump_file *file)
{
	char name[NAME_SIZE];
	format_file_name(name, file->pid);
	int directory_fd = open(file->directory, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (directory_fd < 0)
		return;
	unlinkat(directory_fd, name, 0);
	close(directory_fd);
	rmdir(file->directory);
}

/* Initialize @file from @source_fd, and close @source_fd. If it is negative, returns -errno. */
static int init_file_from_fd(struct jitdump_file *file, int source_fd)
{
	if (source_fd < 0)
		return -errno;
	/* Avoid descriptors 0 to 2: a host program that closed stdout would print into the file. */
	int fd = fcntl(source_fd, F_DUPFD_CLOEXEC, 3);
	close(source_fd);
	struct stat st;
	if (fd < 0 || fstat(fd, &st) < 0 ||
	    mmap(NULL, getpagesize(), PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) == MAP_FAILED) {
		int ret = -errno;
		if (fd >= 0)
			close(fd);
		return ret;
	}
	flock(fd, LOCK_SH | LOCK_NB);
	file->fd = fd;
	file->device = st.st_dev;
	file->inode = st.st_ino;
	return 0;
}

static int create_file_in_directory(struct jitdump_file *file, const char *parent, const char *name)
{
	if (snprintf(file->directory, PATH_MAX, "%s/%d.XXXXXX", parent, file->pid) >= PATH_MAX)
		return -ENAMETOOLONG;
	if (!mkdtemp(file->directory))
		return -errno;
	int directory_fd = open(file->directory, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	int ret = init_file_from_fd(
		file, openat(directory_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
	if (directory_fd >= 0)
		close(directory_fd);
	if (ret < 0)
		remove_file(file);
	return ret;
}

static bool has_valid_fd(const struct jitdump_file *file)
{
	struct stat st;
	return file->pid && fstat(file->fd, &st) == 0 && st.st_dev == file->device &&
	       st.st_ino == file->inode;
}

int jitdump_file_create(struct jitdump_file *file)
{
	if (has_valid_fd(file))
		close(file->fd);
	file->fd = -1;
	file->pid = getpid();
	char name[NAME_SIZE], user_directory[NAME_SIZE];
	format_file_name(name, file->pid);

	const char *custom_directory = secure_getenv("JITDUMPDIR");
	bool is_persistent = custom_directory && *custom_directory &&
			     create_file_in_directory(file, custom_directory, name) == 0;
	if (!is_persistent && remove_stale_files(user_directory) &&
	    create_file_in_directory(file, user_directory, name) == 0)
		return 0;
	file->directory[0] = '\0';
	/* In containers /tmp is often missing, read-only or noexec. */
	return is_persistent ? 0 : init_file_from_fd(file, memfd_create(name, MFD_CLOEXEC));
}

bool jitdump_file_is_owned(const struct jitdump_file *file)
{
	return file->pid == getpid() && has_valid_fd(file);
}

void jitdump_file_clean_up(const struct jitdump_file *file)
{
	if (file->pid != getpid() || !file->directory[0])
		return;
	int directory_fd = open(file->directory, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (directory_fd < 0)
		return;
	if (is_expired(directory_fd))
		remove_file(file);
	close(directory_fd);
	char user_directory[NAME_SIZE];
	remove_stale_files(user_directory);
}
