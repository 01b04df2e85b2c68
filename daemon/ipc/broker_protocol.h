/*
 * The requests that the recorder sends to the broker (supervisor/broker.h). Each response is an
 * int32_t, which is -errno on failure, and may carry a descriptor.
 */
#ifndef BROKER_PROTOCOL_H
#define BROKER_PROTOCOL_H
#include <limits.h>
#include <stdint.h>

#include "daemon/bpf/malloc_shared.h"

#define BROKER_MALLOC_FILES_MAX 64
#define BROKER_MALLOC_SITES_MAX (PATH_MAX / sizeof(struct malloc_site)) /* in one file */

/*
 * The kernel's identifier of a mapped file. It is only a hint, because inode numbers are reused and
 * file contents change.
 */
struct file_id {
	uint64_t device, inode;
};

/* The captures in tests/replay contain these values, so add new ones at the end. */
enum broker_request_type {
	/* Files in /proc/PID. */
	BROKER_STAT,
	BROKER_STATUS,
	BROKER_COMM,
	BROKER_CGROUP,
	BROKER_MAPS,
	BROKER_MEMORY,
	BROKER_EXECUTABLE,
	/* System-wide files in /proc and /sys. */
	BROKER_KALLSYMS,
	BROKER_MODULES,
	BROKER_UEVENT_COUNT,

	/* Open the file @file_id, which @pid mapped as @path from @start to @end. */
	BROKER_MAPPED_FILE,
	/* Open the perf map or jitdump file @path under the root directory of @pid. */
	BROKER_JIT_FILE,
	/* Run the runtime BPF program named @path with @setting at the samples of @pid. */
	BROKER_SET_RUNTIME_PROGRAM,
	/* Open the iterator that finds waiting threads (supervisor/hooks.h). */
	BROKER_SWEEP,

	BROKER_SCHEDSTAT, /* /proc/PID/schedstat */
	BROKER_CPU_TIMES, /* /proc/stat */
	BROKER_CMDLINE,
	BROKER_AUXV,
	/*
	 * Open @path as @pid would resolve it, if it is a regular file that belongs to the real
	 * user of @pid. A process can therefore name no file that its user cannot read.
	 */
	BROKER_OWNED_FILE,
	BROKER_PAGEMAP, /* /proc/PID/pagemap */
	/* Return 1 if @path, as @pid would resolve it, is its executable, and otherwise 0. */
	BROKER_COMPARE_EXECUTABLE,

	/*
	 * The requests of `--event malloc` (supervisor/malloc_probes.h). The first opens a file
	 * that is likely to hold an allocator, by the index @start; -ERANGE after the last.
	 */
	BROKER_MALLOC_CANDIDATE,
	/* Open a file with the pids of the processes in the target cgroup, as 32-bit integers. */
	BROKER_MALLOC_CGROUP_PIDS,
	/* Probe the attached file, at the @start items of struct malloc_site that @path holds. */
	BROKER_MALLOC_ADD_FILE,
	/*
	 * Probe @pid. The result is -ESRCH if it started after the time @start or is not in the
	 * target cgroup, and -ECHILD if it does not descend from the target process.
	 */
	BROKER_MALLOC_ATTACH,
	BROKER_MALLOC_DETACH,
};

struct broker_request {
	uint32_t kind, pid;
	uint32_t parent_pid; /* the process whose root directory is used if @pid has exited */
	uint64_t start, end;
	struct file_id file_id;
	struct program_setting setting;
	char path[PATH_MAX];
};

/* The result of BROKER_MAPPED_FILE is an enum mapped_file_match. */

#endif
