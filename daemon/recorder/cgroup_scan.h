/*
 * Finds the paths of the cgroups that exist when the recorder starts. The kernel writes a record
 * only for a new cgroup, and /proc has no cgroup for a process that has exited.
 */
#ifndef CGROUP_SCAN_H
#define CGROUP_SCAN_H

struct process_table;

/*
 * Set @table->has_cgroup_v1 from @membership_path, a /proc/PID/cgroup file. If samples have the
 * cgroup ids of v2, also add the paths of the v2 hierarchy at or below @mount_path to @table.
 */
void cgroup_scan_run(struct process_table *table, const char *membership_path,
		     const char *mount_path);

/* Return the cgroup in the /proc/PID/cgroup file @path, which the caller frees, or NULL. */
char *cgroup_scan_read_path(const char *path);

/*
 * If pid 1 is outside the caller's cgroup namespace, as in a container that shares the host's pid
 * namespace, try to join the namespace of pid 1. /proc then shows the same paths as perf records.
 */
void cgroup_scan_join_init_namespace(void);

#endif
