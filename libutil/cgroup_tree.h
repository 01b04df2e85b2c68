/* Traversal of a cgroup's directory and of those below it. */
#ifndef CGROUP_TREE_H
#define CGROUP_TREE_H

#define CGROUP_TREE_DEPTH_MAX 16

struct dirent;
struct pid_list;

/* Return whether @entry, of a cgroup's directory, is a child cgroup. */
bool cgroup_tree_is_child(const struct dirent *entry);

/*
 * Append to @pids the processes in the cgroup whose directory is @dir_fd, and in those below it. A
 * process outside the caller's pid namespace may be listed as 0.
 */
void cgroup_tree_list_members(int dir_fd, struct pid_list *pids);

#endif
