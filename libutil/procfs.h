/* Reading and parsing of the files in /proc/PID. */
#ifndef PROCFS_H
#define PROCFS_H
#include <limits.h>
#include <stdint.h>

#include "libutil/array.h"

#define PROCFS_SIZE_MAX (64 << 20)

struct pid_list {
	ARRAY(int) entries;
};

/*
 * Append the thread ids of @pid to @list, oldest first, or all pids if @pid is 0. Returns 0 or
 * -errno.
 */
int procfs_list_tasks(int pid, struct pid_list *list);

struct procfs_stat {
	char comm[16];
	char state;
	uint32_t parent_pid, thread_count;
	bool is_kernel_thread, is_exiting;
	uint64_t cpu_ticks;	 /* user and system time */
	uint64_t children_ticks; /* CPU time of reaped descendants */
	uint64_t start_ticks;	 /* on CLOCK_BOOTTIME */
	uint64_t start_code, end_code, start_stack;
};

/* Parse @text, the contents of /proc/PID/stat, into @stat. Returns false if it is malformed. */
bool procfs_parse_stat(const char *text, struct procfs_stat *stat);

/* Read /proc/@pid/stat into @stat. Returns false if it is unreadable or malformed. */
bool procfs_read_stat(uint32_t pid, struct procfs_stat *stat);

struct procfs_schedstat {
	uint64_t run_delay_ns; /* the time spent waiting in a run queue */
	uint64_t timeslice_count;
};

/* Parse @text, the contents of /proc/PID/schedstat. Returns false if it is malformed. */
bool procfs_parse_schedstat(const char *text, struct procfs_schedstat *schedstat);

/* The totals of all CPUs since boot. @busy_ticks excludes idle, I/O wait and steal time. */
struct procfs_cpu_times {
	uint64_t busy_ticks, steal_ticks;
};

/* Parse the first line of @text, the contents of /proc/stat. Returns false if it is malformed. */
bool procfs_parse_cpu_times(const char *text, struct procfs_cpu_times *times);

/* Return the state letter of @pid in /proc/PID/stat, such as 'T' for stopped, or 0 on failure. */
char procfs_read_state(uint32_t pid);

/*
 * Set *@value to the zero-based @column of the line `@key:` in @text, the contents of
 * /proc/PID/status, or to the last column if there are fewer. Returns false if the line is missing.
 */
bool procfs_parse_status_number(const char *text, const char *key, int column, uint64_t *value);

/*
 * Return the most specific cgroup path in @text, the contents of /proc/PID/cgroup. The caller frees
 * it. Returns NULL when out of memory.
 */
char *procfs_parse_cgroup(const char *text);

struct procfs_mapping {
	uint64_t start, end, offset;
	uint64_t device, inode;
	const char *path;
};

/*
 * Parse the next line of *@text, the contents of /proc/PID/maps, into @mapping. Modifies the text
 * and advances *@text. Returns false at the end.
 */
bool procfs_parse_next_mapping(char **text, struct procfs_mapping *mapping);
/* Like procfs_parse_next_mapping(), but skip mappings that are not executable. */
bool procfs_parse_next_code_mapping(char **text, struct procfs_mapping *mapping);

/* Return whether a mapping with @path has no backing file. */
bool procfs_is_anonymous(const char *path);

/* Copy the path of @mapping without a " (deleted)" suffix to @path, and return @path. */
const char *procfs_get_mapped_path(const struct procfs_mapping *mapping,
				   char path[static PATH_MAX]);

/* Return an O_PATH descriptor of the root directory of @pid (0 for this process), or -errno. */
int procfs_open_root(uint32_t pid);

/* Convert @ticks, the unit of the times in /proc/PID/stat, to ns. */
int64_t procfs_convert_ticks_to_ns(uint64_t ticks);

/* Return the start time in @stat on CLOCK_MONOTONIC. It is up to one clock tick too early. */
int64_t procfs_get_start_time(const struct procfs_stat *stat);

/* Return the CPU time of the process @pid in ns, or 0 if it was reaped. */
int64_t procfs_read_cpu_clock(uint32_t pid);

#endif
