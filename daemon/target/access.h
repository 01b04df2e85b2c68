/*
 * The interface through which the recorder reads the files and the memory of profiled processes.
 * The daemon uses the broker (broker_client.h); tests substitute captured data.
 */
#ifndef ACCESS_H
#define ACCESS_H
#include <sys/types.h>

#include "daemon/ipc/broker_protocol.h"

struct buffer;
struct procfs_stat;

/* An implementation embeds this as its first member. */
struct target_access {
	/*
	 * Execute @request for @path and return its result, or -errno. Unless @fd is NULL, *@fd
	 * receives a descriptor that the caller closes.
	 */
	int (*send_request)(struct target_access *access, struct broker_request *request,
			    const char *path, int *fd);
	/* Like pread(), for a @memory_fd that a BROKER_MEMORY request returned. */
	ssize_t (*read_memory)(struct target_access *access, int memory_fd, void *data, size_t size,
			       uint64_t address);
};

/* Open the /proc or /sys file that @kind selects, for @pid. Returns a descriptor or -errno. */
int access_open_file(struct target_access *access, enum broker_request_type kind, uint32_t pid);

/*
 * Replace the contents of @text with the file that access_open_file() opens. Returns 0 or -errno.
 */
int access_read_file(struct target_access *access, enum broker_request_type kind, uint32_t pid,
		     struct buffer *text);

/*
 * Replace the contents of @text with the file that BROKER_OWNED_FILE opens for @pid and @path.
 * Unless @change_ns is NULL, it receives the file's ctime. Returns 0 or -errno: -EFBIG for more
 * than
 * @size_limit bytes.
 */
int access_read_owned_file(struct target_access *access, uint32_t pid, const char *path,
			   size_t size_limit, int64_t *change_ns, struct buffer *text);

/* Read /proc/@pid/stat into @stat. Returns false if there is no such task. */
bool access_read_stat(struct target_access *access, uint32_t pid, struct procfs_stat *stat);

#endif
