/*
 * File and directory operations. Reads and writes are retried until complete. All functions return
 * 0 or -errno unless documented otherwise.
 */
#ifndef FILE_H
#define FILE_H
#include <dirent.h>
#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "libutil/cleanup.h"

struct buffer;

DEFINE_CLEANUP(DIR *, closedir)

/* Read or write exactly @size bytes at @offset. A read returns -ENODATA at the end of the file. */
int file_read_at(int fd, void *data, size_t size, uint64_t offset);
int file_write_at(int fd, const void *data, size_t size, uint64_t offset);
/* Write @size bytes at the current position of @fd, which may be a pipe. */
int file_write(int fd, const void *data, size_t size);

/* Append the remaining contents of @fd to @buffer. Returns -EFBIG if they exceed @limit bytes. */
int file_read_to_end(int fd, struct buffer *buffer, size_t limit);
/* Like file_read_to_end(), for the whole file at @path, relative to @dir. */
int file_read_path(int dir, const char *path, struct buffer *buffer, size_t limit);

/* Atomically create or replace @name in @dir with @data and mode 0640, syncing the data first. */
int file_replace(int dir, const char *name, const void *data, size_t size);
/* Like file_replace(), without the sync. Use it for caches that detect corruption after a crash. */
int file_replace_unsynced(int dir, const char *name, const void *data, size_t size);

/*
 * Open @path for reading if it is a regular file, and return the descriptor. FIFOs and devices are
 * never opened (-EINVAL). Unless @root is AT_FDCWD, @path and its symlinks are confined to that
 * directory. @resolve adds RESOLVE_* flags of openat2(2). Requires /proc.
 */
int file_open_regular(int root, const char *path, uint64_t resolve);

/*
 * Whether @path, relative to @dir, is still the open file @fd. True if that cannot be determined,
 * as when permission is denied.
 */
bool file_is_at_path(int fd, int dir, const char *path);

/* Create a memfd @name that contains @data, and return its descriptor, positioned at offset 0. */
int file_create_memfd(const char *name, const void *data, size_t size);

/* Redirect the descriptor @fd, which may be closed, to /dev/null. */
void file_replace_with_null(int fd);

/* Create @path and its missing parents, like `mkdir -p`. Only the last directory gets @mode. */
int file_make_directories(const char *path, mode_t mode);

/*
 * Open the directory @name in @dir without following a symlink. Returns NULL and sets errno on
 * failure.
 */
DIR *file_open_directory(int dir, const char *name);

/* Remove the directory @name in @dir and the files in it. A missing directory is not an error. */
int file_remove_directory(int dir, const char *name);

/*
 * Recursively remove the contents of @path, ignoring errors. Does not follow symlinks or cross
 * mounts.
 */
void file_remove_tree_contents(const char *path);

/* Return the disk usage, in bytes, of everything below @name in @dir. */
uint64_t file_get_tree_size(int dir, const char *name);

/*
 * Search *@search_path, a list like $PATH, for the next file @name for which access(2) with @mode
 * succeeds. Sets @path and advances *@search_path past that directory. Returns false if there is no
 * further match.
 */
bool file_find_next_in_path(const char **search_path, const char *name, int mode,
			    char path[PATH_MAX]);

/*
 * Return the path of the package's program @name, which the caller frees, or NULL when out of
 * memory. A program in the directory of the running executable, as in a build tree, takes
 * precedence over the one in @installed_dir. In libsysreport, the library's directory is used
 * instead of the executable's.
 */
char *file_find_program(const char *name, const char *installed_dir);

#endif
