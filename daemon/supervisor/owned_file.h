/* Opens the files that a process names, without lending it the daemon's privileges. */
#ifndef OWNED_FILE_H
#define OWNED_FILE_H
#include <stdint.h>

/*
 * Open @path for reading, relative to the root and the working directory of @pid. Returns a
 * descriptor that the caller closes, or -errno: -EPERM unless the file belongs to the real user of
 * @pid, and -EINVAL unless it is a regular file.
 */
int owned_file_open(uint32_t pid, const char *path);

/*
 * Return 1 if @path, resolved as by owned_file_open(), is the executable of @pid or the file that
 * has replaced it, 0 if it is another file, or -errno. The file is not read.
 */
int owned_file_compare_executable(uint32_t pid, const char *path);

#endif
