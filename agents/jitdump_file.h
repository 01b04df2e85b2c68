/* SPDX-License-Identifier: MIT */
/* Creation and removal of an agent's jitdump file. */
#ifndef JITDUMP_FILE_H
#define JITDUMP_FILE_H
#include <limits.h>
#include <sys/types.h>

struct jitdump_file {
	pid_t pid; /* the creating process; 0 until the file is created */
	int fd;
	dev_t device;
	ino_t inode;
	/* Temporary directory to remove at exit. Empty if there is none or JITDUMPDIR is set. */
	char directory[PATH_MAX];
};

/* Create an empty file and map it, so that a profiler sees an mmap event. Returns 0 or -errno. */
int jitdump_file_create(struct jitdump_file *file);

/*
 * Whether this process created @file and its descriptor still refers to it. False after a fork, and
 * after the host program has closed or reused the descriptor.
 */
bool jitdump_file_is_owned(const struct jitdump_file *file);

/*
 * Remove @file and any stale jitdump files at exit, except those recent enough that a recorder may
 * still need to open them.
 */
void jitdump_file_clean_up(const struct jitdump_file *file);

#endif
