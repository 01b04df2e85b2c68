/*
 * Opening the file that backs a mapping of another process.
 *
 * On most file systems, a mapping has the device and inode numbers that stat(2) returns. On
 * overlayfs they can differ: /proc/PID/maps before Linux 6.8, and perf records in later versions
 * too, report those of the file in its underlying layer. In addition, writing to a file of a lower
 * layer copies it up to the upper layer. Every path and descriptor then refers to the copy, while
 * the mapping keeps the old contents. That can be detected only by comparing the file with the
 * process's memory.
 */
#ifndef MAPPED_FILE_H
#define MAPPED_FILE_H
#include "libutil/procfs.h"

enum mapped_file_match {
	/* The file has the inode of the mapping, whose number may have been reused since. */
	MAPPED_FILE_SAME_INODE,
	/* The process also still has the mapping, so the file is certainly the mapped one. */
	MAPPED_FILE_STILL_MAPPED,
	/* The same inode on overlayfs. If it was modified later, its contents must be compared. */
	MAPPED_FILE_OVERLAY,
	/* A different inode at the path of a live mapping. Its contents must be compared. */
	MAPPED_FILE_COPIED_UP,
};

/*
 * Open the file of @mapping in process @pid. The mapping's path must not end in " (deleted)". The
 * root directory of @parent_pid is tried if @pid has exited. The file's contents are not read.
 * Returns a descriptor and sets *@match, or returns -ENOENT.
 */
int mapped_file_open(uint32_t pid, uint32_t parent_pid, const struct procfs_mapping *mapping,
		     enum mapped_file_match *match);

/*
 * Like mapped_file_open(), for a @mapping from /proc/PID/maps of the running process @pid. On
 * overlayfs, this also verifies the file against the process's memory.
 */
int mapped_file_open_verified(uint32_t pid, const struct procfs_mapping *mapping);

enum content_comparison {
	CONTENT_EQUAL,
	CONTENT_DIFFERENT,
	CONTENT_UNREADABLE, /* the memory could not be read */
};

struct memory_reader {
	bool (*read)(void *context, uint64_t address, void *data, size_t size);
	void *context;
};

/* The first page of an ELF file, which holds its headers and usually its build id. */
#define MAPPED_FILE_HEADER_SIZE 4096

/* Compare @size bytes at @offset in @fd, or up to the end of the file, with @memory at @address. */
enum content_comparison mapped_file_compare_with_memory(int fd, uint64_t offset, uint64_t size,
							const struct memory_reader *memory,
							uint64_t address);

#endif
